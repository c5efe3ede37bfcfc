"""Predictions that average over the posterior draws, in bounded memory."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from gpjax_pde.inference.parallel import workers
from gpjax_pde.inference.target import Target
from gpjax_pde.solvers.base import Conditional, Readout

_DRAWS_AT_ONCE = 8


class Prediction(NamedTuple):
    """An output's posterior mean and variance, without measurement noise."""

    mean: Float[np.ndarray, " m"]
    variance: Float[np.ndarray, " m"]


def thin(positions: np.ndarray, count: int | None) -> np.ndarray:
    """Return `count` of the (chain, draw) positions, evenly spaced; all of them for None."""
    flat = np.concatenate(positions)
    if count is None or count >= len(flat):
        return flat
    return flat[((np.arange(count) + 0.5) * len(flat) / count).astype(int)]


def predict(
    target: Target,
    positions: np.ndarray,
    points: Mapping[str, np.ndarray],
    on_progress: Callable[[int], None] = lambda done: None,
) -> dict[str, Prediction]:
    """Return each output's moments at its points, under the mixture of `positions`.

    The variance is the mean of the conditional variances plus the variance of the means.
    """
    readout = _readout(target, positions, points)

    def moments(position: np.ndarray) -> np.ndarray:
        parts = _moments(target, position, readout)
        return np.concatenate([parts[name] for name in points], axis=1)

    # Means are summed as distances from the first, so that large values lose no precision.
    origin, variances = moments(positions[0])
    shifts, squares = np.zeros_like(origin), np.zeros_like(origin)
    with workers(_DRAWS_AT_ONCE) as pool:
        for start in range(1, len(positions), _DRAWS_AT_ONCE):
            for mean, variance in pool.map(moments, positions[start : start + _DRAWS_AT_ONCE]):
                shifts += mean - origin
                squares += (mean - origin) ** 2
                variances += variance
            on_progress(min(start + _DRAWS_AT_ONCE, len(positions)))
    shift = shifts / len(positions)
    variance = variances / len(positions) + (squares / len(positions) - shift**2).clip(min=0)
    edges = np.cumsum([len(P) for P in points.values()])[:-1]
    parts = map(Prediction, np.split(origin + shift, edges), np.split(variance, edges), strict=True)
    return dict(zip(points, parts, strict=True))


def draw(
    target: Target,
    positions: np.ndarray,
    points: Mapping[str, np.ndarray],
    key: PRNGKeyArray,
    count: int,
) -> dict[str, Float[np.ndarray, "count m"]]:
    """Draw the outputs jointly `count` times, each time at a random one of `positions`."""
    choice_key, key = jax.random.split(key)
    chosen = np.asarray(jax.random.randint(choice_key, (count,), 0, len(positions)))
    result = {name: np.empty((count, len(P))) for name, P in points.items()}
    readout = _readout(target, positions, points)
    for at in np.unique(chosen):
        rows = np.flatnonzero(chosen == at)
        own_key = jax.random.fold_in(key, at)
        for name, values in _draw(target, positions[at], readout, own_key, len(rows)).items():
            result[name][rows] = values
    return result


def _readout(target: Target, positions: np.ndarray, points: Mapping[str, np.ndarray]) -> Readout:
    return jax.device_put(target.solver.readout(dict(points), target.typical(positions)))


def _condition(target: Target, position: Array) -> Conditional:
    return target.solver_at(position).condition(target.process(position))


@jax.jit
def _moments(target: Target, position: Array, readout: Readout) -> dict[str, Array]:
    return readout.moments(_condition(target, position))


@jax.jit(static_argnames="count")
def _draw(
    target: Target, position: Array, readout: Readout, key: PRNGKeyArray, count: int
) -> dict[str, Array]:
    return readout.sample(_condition(target, position), key, count)
