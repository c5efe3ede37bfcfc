"""Opening a stored run, to predict from it."""

import dataclasses
import os
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from gpjax_pde.experiment import Experiment
from gpjax_pde.files.building import system_of
from gpjax_pde.files.config import read_config
from gpjax_pde.files.folder import read_summary, reading
from gpjax_pde.files.netcdf import read_posterior
from gpjax_pde.files.schema import Config, TranscriptionConfig
from gpjax_pde.files.tables import Table, with_fields, with_genes
from gpjax_pde.inference.prediction import thin
from gpjax_pde.models.equations import Equations
from gpjax_pde.predictor import Predictor

_REDRAWN = 400


def open_run(folder: str | os.PathLike) -> Predictor:
    """Return the posterior in a run's folder. The original table is not needed.

    Where the model is not Gaussian, the field is drawn again for 400 of the stored draws.

    Raises:
        InputError: If the folder holds no whole run.
    """
    folder = Path(folder)
    summary, config = read_summary(folder), read_config(source := folder / "config.toml")
    with reading(folder / "posterior.nc"):
        draws, rows = read_posterior(folder)
        table = _table(config, rows, summary["data"]["source"])
    experiment = Experiment(config, source, table)
    with reading(folder / "posterior.nc"):
        draws = {name: draws[name] for name in experiment.parameters}
    # A draw may have rounded to the very edge of its prior's support.
    columns = [
        np.vectorize(prior.unconstrain)(np.nextafter(draws[name], prior.typical()))
        for name, prior in experiment.space.priors.items()
    ]
    positions = np.stack(columns, axis=-1) if columns else np.zeros((1, 1, 0))
    if constraints := summary["solver"].get("constraints"):
        model = cast(Equations, experiment.model)
        experiment.model = model.collocated([constraints["collocation"][k] for k in model.axes])
    # As for an estimate, the solver is neither trimmed nor tuned for a sampler.
    settings: Any = config.inference.model_copy(update={"method": "map"})
    experiment.config = experiment.config.model_copy(update={"inference": settings})
    with threadpool_limits(1):
        dense = summary["solver"]["name"] == "dense"
        target = experiment.planner().serving(np.concatenate(positions), dense)
    if target.solver.latent_size and positions.shape[1] > 1:
        # Imported here, so that a Gaussian model never waits for BlackJAX.
        from gpjax_pde.inference.redrawing import with_latent

        positions = with_latent(target, thin(positions, _REDRAWN))[None]
    return Predictor(config, table, target, positions, draws)


def _table(config: Config, rows: pd.DataFrame, source: str) -> Table:
    table = Table({}, (), source)
    if rows.empty:
        return table
    unknown = tuple(rows["output"][rows["variance"].isna()].unique())
    table, rows = dataclasses.replace(table, unknown_noise=unknown), rows.fillna({"variance": 1.0})
    if isinstance(config, TranscriptionConfig):
        return with_genes(table, rows.rename(columns={"output": "gene"}))
    system = system_of(config)
    return with_fields(table, rows, system.axes, list(dict(system.outputs)))
