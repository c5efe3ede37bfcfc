"""Choosing the output directory of a command that was not given one. Imports no JAX."""

import contextlib
import os
import re
from pathlib import Path

from gpjax_pde.errors import InputError, SavingError
from gpjax_pde.files.folder import new_folder
from gpjax_pde.files.identity import RunIdentity, is_owner, list_changes, read_record
from gpjax_pde.files.staging import RUN_RECORD, STAGED_RUN, recover_directory


class DefaultOutput(os.PathLike[str]):
    """An `out` argument that asks for `select_output_directory`, once the run's facts are known.

    Attributes:
        stem: The first of the numbered directories, such as `results/rod`.
        selected: The directory that the run took, or None before the run begins.
    """

    def __init__(self, stem: Path):
        self.stem = stem
        self.selected: Path | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.selected or self.stem)


def select_output_directory(stem: Path, identity: RunIdentity, resume: bool) -> Path:
    """Return a directory among `stem`, `stem-2`, `stem-3`... that holds no other config's run.

    With `resume`, that is the newest run that `identity` can resume, or else the newest that it
    owns. Otherwise, or if there is neither, a new directory is created.
    """
    pattern = re.compile(re.escape(stem.name) + r"(-\d+)?")
    priorities = {}
    for directory in sorted(stem.parent.glob("*/")) if resume else ():
        # A directory whose record is unreadable has no known owner.
        with contextlib.suppress(InputError, SavingError, OSError):
            if pattern.fullmatch(directory.name):
                priorities[directory] = _get_priority(directory, identity)
    eligible = {directory: priority for directory, priority in priorities.items() if priority}
    return max(eligible, key=eligible.__getitem__) if eligible else new_folder(stem)


def _get_priority(directory: Path, identity: RunIdentity) -> tuple[bool, bool, int] | None:
    """Return a sort key, or None if `identity` may not use `directory`."""
    recover_directory(directory)
    stored, staged = read_record(directory), read_record(directory / STAGED_RUN)
    if stored is None:
        return None
    is_resumable = not list_changes(stored, identity)
    is_owned = is_owner(identity, stored, directory)
    timestamp = (directory / RUN_RECORD).stat().st_mtime_ns
    if staged is not None:
        is_staged_resumable = not list_changes(staged, identity)
        if is_owned and is_owner(identity, staged, directory):
            is_resumable |= is_staged_resumable
            timestamp = max(timestamp, (directory / STAGED_RUN / RUN_RECORD).stat().st_mtime_ns)
        elif is_staged_resumable or not is_resumable:
            # Only an explicit `out` may complete or discard a replacement across owners.
            return None
    if is_owned:
        return is_resumable, True, timestamp
    if stored.owner is None and is_resumable:
        # Without an owner, `results/rod-2024` more likely belongs to rod-2024.toml than rod.toml.
        is_named_after_sibling = any(
            path.stem != directory.name and path.with_stem(directory.name).exists()
            for path in identity.config_paths
        )
        return True, not is_named_after_sibling, timestamp
    return None
