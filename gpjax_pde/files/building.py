"""From a config to the table, the model and the priors that it describes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from gpjax_pde.equations.presets import reaction_diffusion
from gpjax_pde.equations.system import System
from gpjax_pde.errors import InputError, suggest
from gpjax_pde.files.entries import (
    InverseGammaPrior,
    LogNormalPrior,
    NormalPrior,
    PooledPrior,
    SinhNormalPrior,
    UniformPrior,
)
from gpjax_pde.files.folder import ARRAYS
from gpjax_pde.files.schema import Config, EquationsConfig, TranscriptionConfig
from gpjax_pde.files.tables import Table, read_genes, read_table
from gpjax_pde.kernels.base import SmoothnessError
from gpjax_pde.models import priors
from gpjax_pde.models.base import Model, Pairs, Scale, family_of, far_from_zero
from gpjax_pde.models.equations import Equations
from gpjax_pde.models.transcription import Transcription
from gpjax_pde.process import bounding_box
from gpjax_pde.regulation import EXPRESSION, TIME

_PRIORS: dict[str, Callable[..., priors.Prior]] = {
    "lognormal": priors.LogNormal,
    "pooled": priors.Pooled,
    "normal": priors.Normal,
    "half_normal": priors.PositiveNormal,
    "gamma": priors.Gamma,
    "inverse_gamma": priors.InverseGamma,
    "uniform": priors.Uniform,
}
_HINTS = {
    "noise": "It is one only under Gaussian noise, where the data give no variances. ",
    "sigma_t": "It is one only under Rocke-Durbin noise, where the data give no variances. ",
    "sigma_mu": 'It needs [noise] kind = "rocke_durbin". ',
    "c": 'It needs [noise] kind = "rocke_durbin". ',
    "gamma": 'It needs [model] response = "michaelis_menten". ',
}


def build_table(config: Config, frame: pd.DataFrame | None = None) -> Table:
    """Read or simulate the measurements, or take them from `frame` in place of a file."""
    if config.data is None:
        return Table({}, (), "none")
    if config.data.simulate is not None:
        # Imported here, so that a table from a file never waits for SciPy's integrators.
        from gpjax_pde.files.simulation import simulate

        return simulate(config)
    source = Path(str(config.data.path)) if frame is None else frame
    if isinstance(config, TranscriptionConfig):
        return read_genes(source, config.data)
    system = system_of(config)
    return read_table(source, system.axes, [*dict(system.outputs)], config.data)


def table_argument(data: Any) -> tuple[Path | None, pd.DataFrame | None]:
    """Return `load`'s `data` as a path for the config, and as a DataFrame if it is one."""
    if isinstance(data, pd.DataFrame):
        return Path(ARRAYS), data
    return None if data is None else Path(data), None


def system_of(config: Config) -> System:
    """Return the equations of a model of fields."""
    if isinstance(config, EquationsConfig):
        return config.model.system()
    return reaction_diffusion(delayed="delay" in config.parameters)


def with_means(config: Config, table: Table) -> Config:
    """Give a field its data's mean if they are far from zero, unless the config scales it itself.

    About zero, such a field needs an amplitude that drowns its changes in rounding and slack.
    """
    if isinstance(config, TranscriptionConfig):
        return config
    system, means = system_of(config), {}
    for output, rows in table.data.items():
        node = system.expressions[output]
        if node.kind == "field" and far_from_zero(rows.values):
            mean = system.of_field("mean", node.detail)
            own = [mean, *(term.amplitude for term in system.kernels if term.field == node.detail)]
            if not spread(config.parameters, own):
                means[mean] = float(rows.values.mean())
    return config.model_copy(update={"parameters": config.parameters | means})


def build_model(config: Config, table: Table, source: Path) -> Model:
    """Return the model for a table, with its noise's parameters."""
    if not isinstance(config, TranscriptionConfig):
        return _equations(config, table, source)
    start, section = start_of(config, table, source), config.model
    saturating = section.response == "michaelis_menten"
    noise = _noise(config, table, source)
    return Transcription(
        table.genes, table.replicates, start, section.initial_activity, saturating, **noise
    )


def start_of(config: TranscriptionConfig, table: Table, source: Path) -> float:
    """Return the time at which every gene is at basal / decay."""
    times, section = table.data[EXPRESSION].points[:, TIME], config.model
    start = float(times.min()) if section.start is None else section.start
    if start > times.min():
        raise InputError(
            f"{source}: model.start is {start:g}, but {table.source} begins at t = "
            f"{times.min():g}. Give that time or an earlier one, or remove the earlier rows."
        )
    if start == times.max():
        raise InputError(f"{table.source}: every row is at t = {start:g}. Add rows at later times.")
    return start


def require_smooth(model: Equations, values: Mapping[str, float], source: Path) -> None:
    """Refuse equations that take more derivatives than their kernels have."""
    try:
        jax.eval_shape(model.process, values)
    except SmoothnessError as error:
        enough = f'"matern{2 * error.order + 1}2" or ' * (error.order < 5)
        raise InputError(
            f"{source}: {error.name} takes {error.order} derivative(s) along "
            f"{model.axes[error.axis]}, which needs more smoothness than the kernel has. Set "
            f'[model] kernel = {enough}"rbf".'
        ) from None


def listed_entries(config: Config, model: Model, names: list[str], source: Path) -> dict[str, Any]:
    """Return the entries that `[parameters]` gives, or that the model pins, by parameter."""
    known = {*names, *map(family_of, names)}
    for name, entry in config.parameters.items():
        place = f"{source}: parameters.{name}"
        if name not in known:
            hint = "" if family_of(name) in known else _HINTS.get(family_of(name), "")
            choices = sorted(each for each in known if ("[" in each) == ("[" in name))
            raise InputError(
                f"{place}: the model has no such parameter. {hint}{suggest(name, choices or names)}"
            )
        if model.signed(name):
            continue
        if isinstance(entry, float) and entry <= 0:
            raise InputError(f"{place} is {entry}, but must be positive.")
        if isinstance(entry, UniformPrior) and entry.low < 0:
            raise InputError(f"{place}.low is {entry.low}, but {name} is positive. Give 0 or more.")
        if isinstance(entry, SinhNormalPrior):
            raise InputError(
                f'{place} has a signed prior, but {name} is positive. Use "lognormal".'
            )
    given = spread(config.parameters, names)
    return model.pinned(given) | given


def spread(entries: Mapping[str, Any], names: list[str] | tuple[str, ...]) -> dict[str, Any]:
    """Return each name's own entry, or else that of the name without its brackets."""
    found = {name: entries.get(name, entries.get(family_of(name))) for name in names}
    return {name: entry for name, entry in found.items() if entry is not None}


def default_entry(scale: Scale) -> Any:
    """Return the prior of a parameter that the config does not list."""
    if scale.signed:
        return NormalPrior(mean=scale.median, sigma=scale.sigma)
    if scale.shape is not None:
        return InverseGammaPrior(shape=scale.shape, scale=scale.shape * scale.median)
    if scale.common is None:
        return LogNormalPrior(median=scale.median, sigma=scale.sigma)
    return PooledPrior(
        median=scale.median, sigma=scale.sigma, common=scale.common, freedom=scale.freedom
    )


def as_setting(model: Model, name: str, entry: Any) -> priors.Prior | float:
    """Return the prior, or the fixed value, that an entry of `[parameters]` stands for."""
    if isinstance(entry, float):
        return entry
    if isinstance(entry, SinhNormalPrior):
        return priors.LogNormal(entry.to_positive().median, entry.sigma, signed=1.0)
    truncated = isinstance(entry, NormalPrior) and not model.signed(name)
    family = priors.PositiveNormal if truncated else _PRIORS[entry.prior]
    return family(**entry.model_dump(exclude={"prior"}))


def _equations(config: Config, table: Table, source: Path) -> Equations:
    system, stated = system_of(config), getattr(config.model, "domain", {})
    box = bounding_box(table.data) if table.data else np.zeros((len(system.axes), 2))
    for axis, value in (pair for each in system.constraints for pair in each.at):
        box[axis] = min(box[axis, 0], value), max(box[axis, 1], value)
    domain = np.array([stated.get(name, box[axis]) for axis, name in enumerate(system.axes)])
    noise: dict[str, Any] = _noise(config, table, source)
    if noise["background"] and "c" in system.coefficients:
        raise InputError(f"{source}: c is the Rocke-Durbin background. Rename the equations' own.")
    return Equations(system, domain, "mean" in map(family_of, config.parameters), **noise)


def _noise(config: Config, table: Table, source: Path) -> dict[str, Pairs]:
    measured, rocke_durbin = table.genes or tuple(table.data), config.noise.kind == "rocke_durbin"
    if config.noise.shared and len(table.unknown_noise) < len(measured):
        raise InputError(
            f"{source}: noise.shared asks for one inferred noise level, but the data "
            f"({table.source}) give variances. Remove the one or the other."
        )
    if rocke_durbin and table.exact_rows:
        raise InputError(
            f"{table.source}, {table.exact_rows}: the variance is zero, but Rocke-Durbin noise "
            "needs an additive part. Give these rows a positive variance."
        )
    # Genes share their units and their array, and so its background.
    shared = config.noise.shared or (rocke_durbin and bool(table.genes))

    def pairs(name: str, outputs: tuple[str, ...]) -> Pairs:
        return tuple((output, name if shared else f"{name}[{output}]") for output in outputs)

    return {
        "noise": pairs("sigma_t" if rocke_durbin else "noise", table.unknown_noise),
        "background": pairs("c", measured) if rocke_durbin else (),
    }
