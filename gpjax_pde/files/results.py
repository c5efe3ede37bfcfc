"""The stored forms of a run. docs/results.md describes them."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import tomli_w

from gpjax_pde.errors import escape_control_characters
from gpjax_pde.files.folder import ARRAYS
from gpjax_pde.files.rows import as_table, rows_of
from gpjax_pde.files.schema import Config
from gpjax_pde.files.tables import Table
from gpjax_pde.files.writing import replacing, write_text
from gpjax_pde.models.base import Model
from gpjax_pde.process import Observations


class Field(NamedTuple):
    """One output on the prediction grid, and beside some of its measurements if it has any."""

    points: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    rows: Observations | None
    residuals: np.ndarray | None
    """The leave-one-out residual of each of `rows`, in standard deviations."""


def config_text(config: Config) -> str:
    """Return a config as TOML that gives the same run again."""
    return tomli_w.dumps(config.model_dump(exclude_none=True))


def write_config(folder: Path, config: Config, model: Model, tables: Sequence[Table]) -> Config:
    """Write config.toml and return it. Data that came from no file are written beside it."""
    if tables[0].source == ARRAYS:
        rows = pd.concat(rows_of(table, model) for table in tables)
        write_csv(folder / ARRAYS, as_table(rows, model))
        config = config.model_copy(update={"data": type(config.data)(path=ARRAYS)})
    write_text(folder / "config.toml", config_text(config))
    return config


def write_csv(path: Path | IO, table: pd.DataFrame) -> None:
    """Write a table, with an apostrophe before any name that a spreadsheet would run."""
    names = table.select_dtypes(exclude=["number", "bool"])
    safe = {
        str(name): column.str.replace(r"^(?=[=+\-@])", "'", regex=True)
        for name, column in names.items()
    }
    with replacing(path) if isinstance(path, Path) else contextlib.nullcontext(path) as file:
        table = table.assign(**safe)
        if file.isatty():
            escaped = {name: column.map(escape_control_characters) for name, column in safe.items()}
            table = table.assign(**escaped)
        # A text stream translates "\n" itself, so the default, os.linesep, would be doubled.
        table.to_csv(file, index=False, lineterminator="\n")


def write_predictions(folder: Path, model: Model, fields: Mapping[str, Field]) -> None:
    """Write predictions.csv."""
    frames = [
        pd.DataFrame({**model.columns(name, field.points), "mean": field.mean, "sd": field.sd})
        for name, field in fields.items()
    ]
    write_csv(folder / "predictions.csv", pd.concat(frames, ignore_index=True))
