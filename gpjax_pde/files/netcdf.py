"""posterior.nc: the draws and the data, in ArviZ's layout. docs/results.md describes it."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gpjax_pde.files.folder import FORMAT_VERSION
from gpjax_pde.files.rows import rows_of
from gpjax_pde.files.tables import Table
from gpjax_pde.inference.fit import Fit
from gpjax_pde.models.base import Model, family_of, label_of


def posterior_bytes(fit: Fit, table: Table) -> bytes:
    """Return posterior.nc in ArviZ's layout, with the data that were fitted."""
    chains, draws, _ = fit.positions.shape
    coordinates = {"chain": np.arange(chains), "draw": np.arange(draws)}
    attributes = {
        "format_version": FORMAT_VERSION,
        "inference_library": "gpjax_pde",
        "method": fit.settings.method,
    }
    groups = {
        "/": xr.Dataset(attrs=attributes),
        "posterior": xr.Dataset(_variables(fit.draws), coordinates, attributes),
        **_data_groups(table, fit.target.model),
    }
    if fit.statistics:
        groups["sample_stats"] = xr.Dataset(_variables(fit.statistics), coordinates)
    # In memory, because HDF5 does not recover from a full disk.
    xr.DataTree.from_dict(groups).to_netcdf(buffer := io.BytesIO(), engine="h5netcdf")
    return buffer.getvalue()


def read_posterior(folder: Path) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """Return the draws by parameter, and the data as `rows_of` gives them."""
    with xr.open_datatree(folder / "posterior.nc", engine="h5netcdf") as stored:
        draws: dict[str, np.ndarray] = {}
        for name, values in stored["posterior"].data_vars.items():
            labels = values[f"{name}_of"].values if values.ndim == 3 else ()
            own = {f"{name}[{label}]": values.values[..., at] for at, label in enumerate(labels)}
            draws |= own or {str(name): values.values}
        if "constant_data" not in stored.children:
            return draws, pd.DataFrame()
        constants = stored["constant_data"]
        columns = {str(name): values.values for name, values in constants.data_vars.items()}
        for name in map(str, constants.coords):
            columns[name] = np.asarray(constants[name])[columns.pop(f"{name}_index")]
        return draws, pd.DataFrame({**columns, "value": stored["observed_data/value"].values})


def _variables(draws: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Gather `name[label]` into one variable, as ArviZ has it; labels are then data, not names."""
    variables: dict[str, Any] = {}
    labelled: dict[str, dict[str, np.ndarray]] = {}
    for name, values in draws.items():
        if label := label_of(name):
            labelled.setdefault(family_of(name), {})[label] = values
        else:
            variables[name] = (("chain", "draw"), values)
    for name, members in labelled.items():
        variables[name] = xr.DataArray(
            np.stack(list(members.values()), axis=-1),
            dims=("chain", "draw", f"{name}_of"),
            coords={f"{name}_of": list(members)},
        )
    return variables


def _data_groups(table: Table, model: Model) -> dict[str, xr.Dataset]:
    if not table.data:
        return {}
    rows = rows_of(table, model)
    constants = {name: ("row", rows[name].to_numpy()) for name in (*model.axes, "variance")}
    names = {}
    for column in rows.columns.intersection(["output", "replicate"]):
        index, labels = rows[column].factorize()
        constants[f"{column}_index"], names[column] = ("row", index), list(labels)
    return {
        "observed_data": xr.Dataset({"value": ("row", rows["value"].to_numpy())}),
        "constant_data": xr.Dataset(constants, names),
    }
