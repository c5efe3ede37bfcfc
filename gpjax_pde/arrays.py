"""An experiment from arrays, with no config or file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from gpjax_pde.conversion import to_point_array
from gpjax_pde.errors import InputError, suggest
from gpjax_pde.experiment import Experiment
from gpjax_pde.files.building import build_table, system_of
from gpjax_pde.files.config import as_config, to_toml_types
from gpjax_pde.files.folder import ARRAYS
from gpjax_pde.files.schema import Config
from gpjax_pde.files.tables import Table
from gpjax_pde.limits import require_rows
from gpjax_pde.process import Observations, count_rows

_SOURCE = Path("from_arrays")


def from_arrays(
    model: Mapping[str, Any],
    data: Mapping[str, Sequence[Any]] | pd.DataFrame | None = None,
    **sections: Any,
) -> Experiment:
    """Return the experiment that a config with these sections would give.

    Args:
        model: As `[model]`, for a model of fields. `kind` is `"equations"` unless it is given.
        data: For each measured output, `(points, values)`, which infers its noise, or
            `(points, values, variances)`. The points have one column for each axis; a
            DataFrame's are read by name. Masked rows are skipped. Or one DataFrame with the axes
            and either `value` (and `output`, for several) or a column for each output.
        sections: `parameters`, `noise`, `inference` and `predictions`, as dictionaries.

    Raises:
        InputError: Naming the key and the remedy.
    """
    raw = {"model": {"kind": "equations", **model}, **sections}
    if raw["model"]["kind"] == "transcription":
        raise InputError("`from_arrays` is for models of fields. Give genes to `load`, as a table.")
    if data is not None and not isinstance(data, Mapping | pd.DataFrame):
        raise InputError(
            f"data is of type {type(data).__name__}. Give a DataFrame, or a mapping from outputs "
            "to (points, values)."
        )
    if isinstance(data, pd.DataFrame) or data:
        raw["data"] = {"path": ARRAYS}
    config = as_config(to_toml_types(raw), _SOURCE)
    if isinstance(data, pd.DataFrame):
        return Experiment(config, _SOURCE, _read_frame(config, data))
    system, data = system_of(config), data or {}
    outputs = list(dict(system.outputs))
    for name in set(data) - set(outputs):
        raise InputError(f"data: the model has no output {name!r}. {suggest(name, outputs)}")
    rows = {k: _observations(k, data[k], system.axes) for k in outputs if k in data}
    require_rows(count_rows(rows), "data")
    unknown = tuple(name for name in rows if len(data[name]) == 2)
    return Experiment(config, _SOURCE, Table(rows, unknown, ARRAYS if data else "none"))


def _read_frame(config: Config, frame: pd.DataFrame) -> Table:
    names = {str(name).strip().lower() for name in frame.columns}
    outputs = {name.lower() for name in dict(system_of(config).outputs)}
    if "value" not in names and names & outputs:
        config = config.model_copy(
            update={"data": config.data.model_copy(update={"wide": "outputs"})}
        )
    try:
        return build_table(config, frame)
    except InputError as error:
        if "[data" not in str(error):
            raise
        raise InputError(f"{error} To set [data] keys, use `load(sections, data=frame)`.") from None


def _observations(name: str, arrays: Sequence[Any], axes: Sequence[str]) -> Observations:
    if not isinstance(arrays, tuple | list) or len(arrays) not in (2, 3):
        raise InputError(f"data[{name!r}]: give (points, values) or (points, values, variances).")
    try:
        return Observations(to_point_array(arrays[0], axes), *arrays[1:])
    except ValueError as error:
        raise InputError(f"data[{name!r}]: {error}") from None
