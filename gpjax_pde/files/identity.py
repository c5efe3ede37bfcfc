"""checkpoint/run.json: which config owns a run, and what determines its results. Imports no JAX."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpjax_pde.files.folder import FORMAT_VERSION, reading, require_known_format
from gpjax_pde.files.staging import RUN_RECORD
from gpjax_pde.files.writing import write_json

Facts = Mapping[str, Any]
"""All that decides a run's results, as nested tables of JSON's types."""
_NOT_SET = "not set"


@dataclasses.dataclass(frozen=True)
class RunIdentity:
    """The run that a command asks for.

    Attributes:
        command: `run`, `rank`, or the name of a study.
        config_paths: The config files that the command was given.
        facts: What must be unchanged for a stored run to resume.
        non_default_facts: `facts` without the keys that are at their schema default.
        growing_key: The dotted key of the one fact that may increase, such as the draw count.
    """

    command: str
    config_paths: Sequence[Path]
    facts: Facts
    non_default_facts: Facts
    growing_key: str


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The contents of run.json. `owner` is None for a run stored by release 0.5.0."""

    facts: Facts
    owner: dict[str, Any] | None


def read_record(directory: Path) -> RunRecord | None:
    """Return the record of the checkpoint in `directory`, or None if there is none."""
    path = directory / RUN_RECORD
    if not path.exists():
        return None
    with reading(path):
        content = json.loads(path.read_bytes())
        require_known_format(path, content["format_version"])
        return RunRecord(dict(content["facts"]), content.get("owner"))


def write_record(directory: Path, record: RunRecord) -> None:
    """Write the record of the checkpoint in `directory`."""
    content = {"format_version": FORMAT_VERSION, "facts": _flatten(record.facts)}
    if record.owner is not None:
        content["owner"] = record.owner
    write_json(directory / RUN_RECORD, content)


def list_changes(record: RunRecord, identity: RunIdentity) -> list[str]:
    """Describe each difference that prevents `identity` from resuming the run of `record`."""
    stored, given, non_default = (
        _flatten(facts, expand_lists=True)
        for facts in (record.facts, identity.facts, identity.non_default_facts)
    )
    if stored.get("data.sha256") != given.get("data.sha256"):
        # The default priors have then changed too.
        return ["the data have changed"]
    # A key that the run lacks and that is at its default was added by a later release.
    keys = stored | non_default
    changes = []
    # The default priors follow other keys, which are the cause.
    for key in sorted(keys, key=lambda key: key.startswith("parameters.")):
        old, new = stored.get(key, _NOT_SET), given.get(key, _NOT_SET)
        if not _is_compatible(old, new, may_increase=key == identity.growing_key):
            changes.append(f"{key} was {old}, and is now {new}")
    return changes


def describe_owner(identity: RunIdentity, output_directory: Path) -> dict[str, Any]:
    """Return the `owner` of a new run. Relative paths survive a move of the whole project."""
    paths = [_normalize_path(path) for path in identity.config_paths]
    return {
        "command": identity.command,
        "output_directory": str(output_directory.resolve()),
        "configs": [
            {"absolute": str(path), "relative": _get_relative_path(path, output_directory)}
            for path in paths
        ],
    }


def is_owner(identity: RunIdentity, record: RunRecord, output_directory: Path) -> bool:
    """Return whether the command and the configs of `identity` began the run of `record`."""
    if record.owner is None:
        return False
    with reading(output_directory / RUN_RECORD):
        has_moved = record.owner["output_directory"] != str(output_directory.resolve())
        paths = [
            _locate_config(config, output_directory, has_moved)
            for config in record.owner["configs"]
        ]
        is_same_command = record.owner["command"] == identity.command
    return is_same_command and paths == [_normalize_path(path) for path in identity.config_paths]


def _locate_config(
    config: Mapping[str, str], output_directory: Path, has_moved: bool
) -> Path | None:
    """Return the current path of a recorded config, or None if it no longer exists."""
    absolute = Path(config["absolute"])
    relative = Path(os.path.abspath(output_directory / config["relative"]))
    candidates = (relative, absolute) if has_moved else (absolute, relative)
    return next((_normalize_path(path) for path in candidates if os.path.exists(path)), None)


def _normalize_path(config_path: Path) -> Path:
    # Links to one config from two directories read different tables, so the name is not resolved.
    return config_path.parent.resolve() / config_path.name


def _get_relative_path(path: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        # Windows has no relative path between two drives.
        return path.as_posix()


def _is_compatible(old: Any, new: Any, may_increase: bool) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        # Another CPU may round the default priors differently.
        return math.isclose(old, new)
    if may_increase and isinstance(old, int) and isinstance(new, int):
        return new >= old
    return old == new


def _flatten(facts: Facts, prefix: str = "", *, expand_lists: bool = False) -> dict[str, Any]:
    """Return `facts` by dotted key, without None. `expand_lists` numbers lists of tables from 1."""
    flat: dict[str, Any] = {}
    for key, value in facts.items():
        if expand_lists and isinstance(value, list) and value and isinstance(value[0], Mapping):
            value = {str(number): table for number, table in enumerate(value, start=1)}
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.", expand_lists=expand_lists)
        elif value is not None:
            flat[prefix + key] = value
    return flat
