"""Reading a config, with messages that name the key and the remedy. Imports no JAX."""

import os
import re
import tomllib
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from gpjax_pde.errors import InputError, suggest
from gpjax_pde.files.entries import PRIORS
from gpjax_pde.files.schema import (
    CONFIGS,
    Config,
    ModelSection,
    TranscriptionConfig,
    data_path,
)


class _Kind(BaseModel):
    model: ModelSection


def read_config(
    path: Path, data: Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Config:
    """Read an experiment's config. The data's path comes back absolute.

    Args:
        path: The TOML file. A data path in it is relative to it.
        data: A table to fit in place of the config's.
        overrides: Values by dotted key. A data path here is relative to the working directory.
    """
    raw = read_toml(path)
    if isinstance(section := raw.get("data"), dict) and isinstance(section.get("path"), str):
        section["path"] = str(path.parent / Path(section["path"]).expanduser())
    return build_config(raw, path, data, overrides)


def build_config(
    sections: Mapping[str, Any],
    source: Path,
    data: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Config:
    """Validate a config's sections, which are not modified. The data's path comes back absolute.

    Args:
        sections: As parsed from TOML. A data path is relative to the working directory.
        source: The config's name in messages.
        data: As for `read_config`.
        overrides: As for `read_config`.
    """
    raw = to_toml_types(sections)
    for key, value in (overrides or {}).items():
        _override(raw, key, to_toml_types(value))
    if data is not None:
        _override(raw, "data.path", str(data))
        raw["data"].pop("simulate", None)
    config = as_config(raw, source)
    if (table := data_path(config)) is None:
        return config
    absolute = str(Path(table).expanduser().resolve())
    return config.model_copy(update={"data": config.data.model_copy(update={"path": absolute})})


def to_toml_types(value: Any) -> Any:
    """Return a deep copy of settings in TOML's types, which have no tuples, arrays or paths."""
    if isinstance(value, Mapping):
        return {key: to_toml_types(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(to_toml_types, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def as_config(raw: dict[str, Any], source: Path) -> Config:
    """Check parsed TOML against the schema of its kind of model."""
    kind = model.get("kind") if isinstance(model := raw.get("model"), dict) else None
    if kind is not None:
        # Under a misspelt kind, that kind's own keys would all be unknown.
        validate(_Kind, {"model": {"kind": kind}}, source)
    return validate(CONFIGS.get(str(kind), Config), raw, source)


def read_ranking_config(
    path: Path,
    targets: Sequence[str] | None,
    data: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> TranscriptionConfig:
    """Read a config as `read_config` does, and check that genes can be ranked under it."""
    given = {} if targets is None else {"rank.targets": list(targets)}
    model = read_toml(path).get("model")
    if isinstance(model, dict) and model.get("kind") != "transcription":
        raise InputError(f'{path}: ranking is for genes. Set [model] kind = "transcription".')
    config = typing.cast(
        TranscriptionConfig, read_config(path, data, {**(overrides or {}), **given})
    )
    if getattr(config, "rank", None) is None:
        raise InputError(
            f"{path}: no known targets are given. Pass --targets A,B,C, or list them as "
            "[rank] targets."
        )
    if (config.model.response, config.noise.kind) != ("linear", "gaussian"):
        raise InputError(
            f'{path}: ranking needs model.response = "linear" and noise.kind = "gaussian". Rank '
            "with those, and then fit the best candidates under your model with `run`."
        )
    return config


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the config ({error.strerror}). Check the path."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the config is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}. Correct that line.") from None


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Parse `section.key=VALUE` strings. VALUE is TOML, and a bare word is a string."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or "." not in key:
            raise InputError(f"--set {assignment}: write it as section.key=VALUE.")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError as error:
            if text.startswith(("{", "[", '"', "'")):
                raise InputError(f"--set {assignment}: the value is not TOML: {error}.") from None
            overrides[key] = text
    return overrides


def validate[Schema: BaseModel](schema: type[Schema], raw: dict[str, Any], source: Path) -> Schema:
    """Check parsed TOML against a schema, and report all that is wrong with it at once."""
    try:
        return schema.model_validate(raw)
    except ValidationError as error:
        # A misspelt key is also a missing one; the misspelling is the more useful to read first.
        problems = sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        lines = [f"{source}: {_explain(schema, problem)}" for problem in problems]
        raise InputError("\n".join(lines)) from None


def _override(raw: dict[str, Any], key: str, value: Any) -> None:
    # A gene's name, in brackets, may have dots in it.
    *tables, last = (part.strip("\"'") for part in re.split(r"\.(?![^\[]*\])", key))
    for name in tables:
        raw = raw.setdefault(name, {})
        if not isinstance(raw, dict):
            raise InputError(f"Cannot set {key}: {name} is not a table. Set all of {name} instead.")
    raw[last] = value


def _explain(schema: type[BaseModel], problem: Any) -> str:
    location, given = list(problem["loc"]), problem["input"]
    owner = _owner(schema, location)
    if location[:1] == ["parameters"]:
        # Pydantic puts the prior's kind between the parameter and its key.
        del location[2:3]
    key = ".".join(str(at + 1) if isinstance(at, int) else at for at in location)
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key {key}. {suggest(location[-1], owner.model_fields)}"
        case "missing":
            return f"{key} is missing. Add it."
        case "literal_error":
            choices = typing.get_args(owner.model_fields[location[-1]].annotation)
            return f"{key} cannot be {given!r}. {suggest(str(given), filter(None, choices))}"
        case "union_tag_invalid":
            kind = problem["ctx"]["tag"]
            fault = f"cannot be {kind!r}" if kind else "is missing"
            return f"{key}.prior {fault}. {suggest(kind, PRIORS)}"
        case "value_error":
            reason = f"{key}: " * bool(key) + str(problem["ctx"]["error"])
            return reason + "." * (reason[-1] not in ".?")
        case "model_type" | "dict_type":
            return f"{key} is {given!r}, but should be a table: [{key}]."
    return f"{key} is {given!r}, but {problem['msg'].removeprefix('Input ')}."


def _owner(schema: type[BaseModel], location: list[Any]) -> type[BaseModel]:
    """Return the schema of the table that holds the key at `location`."""
    if location[:1] == ["parameters"] and len(location) > 3:
        return PRIORS[location[2]]
    for name in location[:-1]:
        annotation = schema.model_fields[name].annotation if name in schema.model_fields else None
        for option in (annotation, *typing.get_args(annotation)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                schema = option
    return schema
