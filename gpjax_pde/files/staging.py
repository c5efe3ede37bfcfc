"""Replacing the files of an output directory as one transaction. Imports no JAX.

The new files are written to a staging directory inside the output directory. Writing its manifest
is the commit point: before it the old files are untouched, and after it any process can complete
the commit. All old files are removed before the first new one is moved, so two runs never mix.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from gpjax_pde.errors import InputError, SavingError
from gpjax_pde.files.writing import get_partial_path, locked, write_json

CHECKPOINT = "checkpoint"
RUN_RECORD = f"{CHECKPOINT}/run.json"
STAGED_RUN = ".staged-run"
"""Holds the checkpoint, and later the results, of a run that will replace the stored one."""
STAGED_RESULTS = ".staged-results"
"""Holds results that have no checkpoint of their own: an extension's, or those from `save`."""
_MANIFEST = ".commit.json"
_SUMMARY = "summary.json"


def commit(staging: Path, *, obsolete: Sequence[str], keep: Sequence[str] = ()) -> None:
    """Move the contents of `staging` to its parent, which the caller has locked.

    Args:
        staging: `STAGED_RUN` or `STAGED_RESULTS` in the output directory.
        obsolete: The old entries to remove, relative to the output directory.
        keep: Entries that must exist throughout. A staged version replaces them atomically.

    Raises:
        SavingError: If a file cannot be written, moved or removed.
    """
    staged = _list_staged_entries(staging)
    unreplaced = [name for name in obsolete if name not in staged]
    write_json(staging / _MANIFEST, {"remove": unreplaced, "keep": list(keep)})
    _apply_manifest(staging)


def complete_commit(output_directory: Path) -> None:
    """Complete an interrupted commit, if any, in a directory that the caller has locked."""
    for staging in _find_committed(output_directory):
        _apply_manifest(staging)


def recover_directory(output_directory: Path) -> None:
    """Lock the directory and complete an interrupted commit. Without one, nothing is written."""
    if _find_committed(output_directory):
        with locked(output_directory):
            complete_commit(output_directory)


def remove_path(path: Path) -> None:
    """Remove a file, a symbolic link or a directory tree, if it exists."""
    try:
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.exists():
            shutil.rmtree(path)
    except OSError as error:
        raise SavingError(
            f"{path}: cannot remove it ({error.strerror}). Check its permissions."
        ) from None


def _find_committed(output_directory: Path) -> list[Path]:
    candidates = (output_directory / name for name in (STAGED_RESULTS, STAGED_RUN))
    return [path for path in candidates if (path / _MANIFEST).exists() and not path.is_symlink()]


def _apply_manifest(staging: Path) -> None:
    """Apply a commit. This is idempotent, because a file that was moved is no longer staged."""
    output_directory = staging.parent
    staged = _list_staged_entries(staging)
    try:
        # Readers take summary.json as the sign of a whole run: it goes first and returns last.
        for name in sorted(_list_removals(staging, staged), key=lambda name: name != _SUMMARY):
            if name in (CHECKPOINT, STAGED_RUN):
                remove_path(output_directory / name)
            else:
                (output_directory / name).unlink(missing_ok=True)
        for name in sorted(staged, key=lambda name: name == _SUMMARY):
            destination = output_directory / name
            destination.parent.mkdir(exist_ok=True)
            get_partial_path(destination).unlink(missing_ok=True)
            shutil.move(staging / name, destination)
        (staging / _MANIFEST).unlink()
    except OSError as error:
        raise SavingError(
            f"{output_directory}: cannot move the new results from {staging.name} "
            f"({error.strerror}). Check the permissions and the free space."
        ) from None
    remove_path(staging)


def _list_removals(staging: Path, staged: Sequence[str]) -> set[str]:
    # A directory may come from someone else, so its manifest cannot name a path outside it.
    removable = {*_list_result_files(staging.parent), CHECKPOINT, STAGED_RUN}
    try:
        manifest = json.loads((staging / _MANIFEST).read_bytes())
        return (removable.intersection(manifest["remove"]) | set(staged)) - set(manifest["keep"])
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{staging / _MANIFEST}: cannot read it ({error!r}). Move the files in {staging} to "
            f"{staging.parent}, and delete {staging.name}."
        ) from None


def _list_staged_entries(staging: Path) -> list[str]:
    checkpoint_entry = CHECKPOINT if staging.name == STAGED_RUN else RUN_RECORD
    names = _list_result_files(staging)
    return [checkpoint_entry, *names] if (staging / checkpoint_entry).exists() else names


def _list_result_files(directory: Path) -> list[str]:
    paths = [*directory.glob("[!.]*"), *directory.glob("figures/*.png")]
    return [path.relative_to(directory).as_posix() for path in paths if path.is_file()]
