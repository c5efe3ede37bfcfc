"""The table that a config's `[data.simulate]` stands for.

The truth comes from closed forms and SciPy's ODE solver, never from the solvers that will fit it.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import expit

from gpjax_pde.equations.evaluation import evaluate_closed_form
from gpjax_pde.equations.parsing import Parser
from gpjax_pde.equations.tree import Node
from gpjax_pde.errors import InputError
from gpjax_pde.files.schema import (
    Config,
    EquationsConfig,
    FieldSimulation,
    GeneSimulation,
    SimulatedNoise,
    TranscriptionConfig,
)
from gpjax_pde.files.tables import Table
from gpjax_pde.noise import RockeDurbin
from gpjax_pde.process import Observations, grid
from gpjax_pde.regulation import EXPRESSION

Curves = Callable[[np.ndarray], np.ndarray]
"""Maps times of any shape to values with one more axis, which runs over the curves."""

_NIU_EQ_23 = {
    "protein": "cos(x) + sin(t)",
    "mRNA": "D * cos(x) + alpha * cos(t + delay) + beta * (cos(x) + sin(t + delay))",
}
"""With all coefficients 1 and no delay, it is the paper's."""


def simulate(config: Any) -> Table:
    """Return the table of a config that has `[data.simulate]`."""
    design = config.data.simulate
    if isinstance(config, TranscriptionConfig):
        return simulate_genes(config, design)
    if isinstance(config, EquationsConfig):
        box = np.array([config.model.domain[axis] for axis in config.model.axes])
        solutions = design.solutions(config.model.axes)
        return _simulate_fields(config, design, box, solutions, design.truth)
    parser = Parser(["x", "t"], (), {})
    solutions = {name: parser.expression(text) for name, text in _NIU_EQ_23.items()}
    truth = {name: getattr(design, name) for name in ("D", "alpha", "beta", "delay")}
    return _simulate_fields(config, design, np.array([design.x, design.t]), solutions, truth)


def _simulate_fields(
    config: Config,
    design: FieldSimulation,
    box: np.ndarray,
    solutions: Mapping[str, Node],
    truth: dict[str, float],
) -> Table:
    random, data = np.random.default_rng(design.seed), {}
    for name, node in solutions.items():
        if design.layout == "grid":
            points = grid(box, round(design.points ** (1 / len(box))))
        else:
            points = random.uniform(box[:, 0], box[:, 1], size=(design.points, len(box)))
        with np.errstate(all="ignore"):
            true = np.broadcast_to(evaluate_closed_form(node, truth, points), len(points))
        if not (finite := np.isfinite(true)).all():
            raise InputError(
                f"data.simulate.solution.{name} is not finite at {points[np.argmin(finite)]}. "
                "Correct it, or the domain."
            )
        data[name] = _measure(config, design, random, points, true)
    unknown = () if design.known_noise else tuple(data)
    return Table(data, unknown, "simulation", truth=truth | _noise_truth(config, design))


def simulate_genes(config: TranscriptionConfig, design: GeneSimulation) -> Table:
    """Return noisy measurements of genes that one random activity in each replicate drives."""
    model = config.model
    random = np.random.default_rng(design.seed)
    start = design.t[0] if model.start is None else min(model.start, design.t[0])
    times = np.linspace(design.t[0], design.t[1], design.times)
    free = _random_curves(random, design.replicates, design.lengthscale, start, design.t[1])

    def activity(t: np.ndarray) -> np.ndarray:
        if model.initial_activity is None:
            return design.amplitude * free(t)
        correlation = np.exp(-0.5 * ((t - start) / design.lengthscale) ** 2)[..., None]
        miss = model.initial_activity - design.amplitude * free(np.array(start))
        return design.amplitude * free(t) + correlation * miss

    rates = _random_rates(random, design.genes, model.response != "linear", times[-1] - start)
    rates |= {k: np.array(given) for k in rates if (given := getattr(design, k)) is not None}
    decoys = _decoys(random, design.decoys, design.replicates, times, design.lengthscale)
    true = np.concatenate([solve_genes(rates, activity, start, times), decoys], axis=-1)
    index = np.indices(true.shape).reshape(3, -1)
    points = np.column_stack([times[index[0]], *index[1:]])
    targets = [f"gene{at + 1}" for at in range(design.genes)]
    genes = (*targets, *(f"decoy{at + 1}" for at in range(design.decoys)))
    unknown = () if design.known_noise else genes
    truth = {f"{k}[{g}]": float(v) for k in rates for g, v in zip(targets, rates[k], strict=True)}
    truth |= {"amplitude": design.amplitude, "lengthscale": design.lengthscale}
    return Table(
        {EXPRESSION: _measure(config, design, random, points, true.ravel())},
        unknown,
        "simulation",
        genes=genes,
        replicates=tuple(str(at + 1) for at in range(design.replicates)),
        truth=truth | _noise_truth(config, design),
        true_activity=activity,
    )


def solve_genes(
    rates: Mapping[str, np.ndarray], activity: Curves, start: float, times: np.ndarray
) -> np.ndarray:
    """Return the solution of Davies and Husmeier's eq. 1, by (time, replicate, gene)."""
    level = rates["basal"] / rates["decay"]
    shape = (len(activity(np.array(start))), len(level))

    def slope(elapsed: float, excess: np.ndarray) -> np.ndarray:
        drive = activity(np.array(start + elapsed))[:, None]
        if "gamma" in rates:
            drive = expit(drive - np.log(rates["gamma"]))
        return (drive / (times[-1] - start) - rates["decay"] * excess.reshape(shape)).ravel()

    elapsed, zero = times - start, np.zeros(math.prod(shape))
    options = {"rtol": 1e-9, "atol": 1e-12, "lband": 0, "uband": 0}
    excess = solve_ivp(slope, (0, elapsed[-1]), zero, "LSODA", elapsed, **options).y
    return level + rates["sensitivity"] * elapsed[-1] * excess.T.reshape(-1, *shape)


def _random_curves(
    random: np.random.Generator, count: int, lengthscale: float, start: float, end: float
) -> Curves:
    """Draw from the unit RBF process: white noise smoothed by a Gaussian, on a fine lattice."""
    centres = np.arange(-5, (end - start) / lengthscale + 5, 0.25)
    weights = random.normal(size=(len(centres), count)) * (0.25 * np.sqrt(2 / np.pi)) ** 0.5
    return lambda t: np.exp(-((((t - start) / lengthscale)[..., None] - centres) ** 2)) @ weights


def _random_rates(
    random: np.random.Generator, genes: int, saturating: bool, window: float
) -> dict[str, np.ndarray]:
    decay, level, swing, gamma = (
        np.exp(random.uniform(np.log(low), np.log(high), genes))
        for low, high in ((3 / window, 15 / window), (0.5, 5), (0.25, 0.5), (0.5, 2))
    )
    rates = {"basal": level * decay, "sensitivity": swing * level * decay, "decay": decay}
    return (
        rates | {"sensitivity": 8 * rates["sensitivity"], "gamma": gamma} if saturating else rates
    )


def _decoys(
    random: np.random.Generator, count: int, replicates: int, times: np.ndarray, lengthscale: float
) -> np.ndarray:
    """Return smooth profiles of the targets' size; every other one is alike in all replicates."""
    curves = _random_curves(random, replicates * count, lengthscale, times[0], times[-1])(times)
    curves = curves.reshape(len(times), replicates, count)
    curves[:, :, ::2] = curves[:, :1, ::2]
    rates = _random_rates(random, count, False, 1.0)
    return (rates["basal"] + 0.7 * rates["sensitivity"] * curves) / rates["decay"]


def _measure(
    config: Config,
    design: SimulatedNoise,
    random: np.random.Generator,
    points: np.ndarray,
    true: np.ndarray,
) -> Observations:
    if config.noise.kind == "gaussian":
        values = random.normal(true, design.noise)
    else:
        noise = RockeDurbin(design.sigma_mu, design.noise, design.c)
        values = noise.measure(true, *random.normal(size=(2, len(true))))
    return Observations(points, values, design.noise**2 if design.known_noise else 1.0)


def _noise_truth(config: Config, design: SimulatedNoise) -> dict[str, float]:
    if config.noise.kind == "gaussian":
        return {"noise": design.noise}
    return {"sigma_t": design.noise, "sigma_mu": design.sigma_mu, "c": design.c}
