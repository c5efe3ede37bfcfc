"""A simulated table for any experiment."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import cast

import jax
import numpy as np
import pandas as pd

from gpjax_pde.errors import InputError
from gpjax_pde.experiment import Experiment
from gpjax_pde.files.rows import as_table, located, rows_of
from gpjax_pde.files.tables import Table
from gpjax_pde.inference.collocation import MAX_ROWS, affordable, counts_for
from gpjax_pde.inference.fit import require_float64
from gpjax_pde.inference.generation import draw_outputs
from gpjax_pde.models.base import Model
from gpjax_pde.models.collocation import extend_box
from gpjax_pde.models.equations import Equations
from gpjax_pde.noise import RockeDurbin
from gpjax_pde.process import Observations, Process


def simulate(
    experiment: Experiment,
    *,
    seed: int = 0,
    at: pd.DataFrame | None = None,
    noise: float | None = None,
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Draw a table from the model, with each free parameter at its prior's centre.

    Args:
        experiment: Gives the model, and by default the rows and their noise.
        seed: Decides all that is random.
        at: Rows to simulate in place of the data's, as for `predict_table`. With no data either,
            they are the predictions' grid.
        noise: The standard deviation of Gaussian noise, in place of the model's. Rows that are
            not the data's have none by default.

    Returns:
        A table that `load` reads, and the value of every parameter.
    """
    require_float64()
    if not 0 <= seed < 2**63 or not 0 <= (noise or 0) < np.inf:
        raise InputError(
            f"The seed is {seed} and the noise {noise}. Give zero or more, and a seed under 2**63."
        )
    space, table, model = experiment.space, experiment.table, experiment.model
    values = {name: float(prior.typical()) for name, prior in space.priors.items()} | space.fixed
    if at is None and table.data and noise is None:
        return as_table(rows_of(measured_again(experiment, values, seed), model), model), values
    if at is None:
        at = rows_of(table, model) if table.data else _grid(experiment)
    rows, points, places = located(model, at)
    true = draw_outputs(_process(model, values, points.values()), points, seed)
    true_rows = np.concatenate([true[k] for k in points])[places]
    rows["value"] = np.random.default_rng(seed).normal(true_rows, noise or 0)
    return as_table(rows.assign(variance=noise**2 if noise else np.nan), model), values


def measured_again(experiment: Experiment, values: dict[str, float], seed: int) -> Table:
    """Return the experiment's rows with new values, drawn at these values of all parameters."""
    gp, table = _process(experiment.model, values), experiment.table
    true = draw_outputs(gp, {name: rows.points for name, rows in table.data.items()}, seed)
    random = np.random.default_rng(seed)
    data = {k: _measured(gp, k, rows, true[k], random) for k, rows in table.data.items()}
    return dataclasses.replace(table, data=data)


def _process(model: Model, values: dict[str, float], points: Iterable[np.ndarray] = ()) -> Process:
    """Return the process, with its constraints imposed over the domain and out to `points`."""
    if model.is_constrained:
        model = cast(Equations, model)
        box = functools.reduce(extend_box, points, model.domain)
        extended = dataclasses.replace(model, domain=box)
        counts = affordable(extended, 2 * counts_for(extended, values), {}, MAX_ROWS)
        # The model keeps its own domain, where its responses start.
        model = dataclasses.replace(model, collocation=extended.collocated(counts).collocation)
    return jax.device_get(_traced_process(model, values))


@jax.jit
def _traced_process(model: Model, values: dict[str, float]) -> Process:
    return model.process(values)


def _grid(experiment: Experiment) -> pd.DataFrame:
    meshes = experiment.model.meshes({}, experiment.config.predictions.grid)
    return pd.DataFrame(next(iter(meshes.values())), columns=list(experiment.model.axes))


def _measured(
    gp: Process, name: str, rows: Observations, true: np.ndarray, random: np.random.Generator
) -> Observations:
    noise, normals = gp.noise_of(name, rows), random.normal(size=(2, len(rows)))
    if not isinstance(noise, RockeDurbin):
        noise = RockeDurbin(0.0, noise.variances**0.5)
    return Observations(rows.points, noise.measure(true, *normals), rows.variances)
