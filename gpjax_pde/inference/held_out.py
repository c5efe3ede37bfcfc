"""Leave-one-out cross-validation: each row is predicted from all the others.

That is exact at one value of the parameters. The posterior without the row is then reached by
importance sampling.
"""

import functools
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp

from gpjax_pde.inference.importance import MAX_PARETO_K, Weights, sample_proposal, smooth_weights
from gpjax_pde.inference.modes import find_modes
from gpjax_pde.inference.parallel import map_compiled, workers
from gpjax_pde.inference.planning import objective
from gpjax_pde.inference.prediction import thin
from gpjax_pde.inference.target import Target
from gpjax_pde.operators import Scalar
from gpjax_pde.process import Data, Observations
from gpjax_pde.solvers.base import HeldOut

MAX_ROWS = 2000
"""Of each output. Beyond that, a sample stands for all."""
_DRAWS_AT_ONCE = 8
_EXTENDED_DRAW_COUNTS = (400, 1600)
_MAX_REFITTED_ROWS = 8
_MAX_REFITTED_DIMENSION = 12
"""With more parameters, a Laplace approximation is no better a proposal than the draws."""
_REFIT_ITERATIONS = 100


class Checked(NamedTuple):
    """Some rows of an output in a random order, and how well the other rows predict each."""

    rows: Observations
    prediction: HeldOut
    weight: float
    """How many rows each stands for."""
    pareto_k: np.ndarray
    """Of the weights of the posterior's own draws, also for a row that was then refitted."""
    status: np.ndarray
    """For each row: "ok", "refitted" or "unreliable"."""

    @property
    def residuals(self) -> np.ndarray:
        """The errors in standard deviations."""
        return self.prediction.error / np.sqrt(self.prediction.variance)


class _Selection(NamedTuple):
    """The rows to leave out, and their indices among all rows, as `Solver.held_out` takes them."""

    rows: Data
    index: Any


def hold_out(target: Target, data: Data, chains: np.ndarray, draw_count: int) -> dict[str, Checked]:
    """Return each measured output's leave-one-out predictions.

    Args:
        target: The posterior.
        data: The rows that it was fitted to.
        chains: Its draws, with shape (chain, draw, position).
        draw_count: How many to average over, unless some row's Pareto k then calls for more.
    """
    chains = chains[..., : len(target.space.names)]
    selection = _select_rows(data)
    rows, names = jax.device_get(selection.rows), sorted(data)
    with workers(_DRAWS_AT_ONCE) as pool:
        for count in (
            draw_count,
            *(count for count in _EXTENDED_DRAW_COUNTS if count > draw_count),
        ):
            positions = thin(chains, count)
            # Compiles the smoothing on another core, while this thread makes the predictions.
            pool.submit(smooth_weights, np.zeros((len(positions), len(selection.index))))
            predictions = _predict_rows(target, selection, positions, pool)
            weights = smooth_weights(-predictions[2])
            is_doubtful = weights.is_unreliable | (weights.pareto_k > MAX_PARETO_K)
            if len(positions) < count or not is_doubtful.any():
                break
        averages = _average_predictions(predictions, weights)
        status = np.where(weights.is_unreliable, "unreliable", "ok")
        unreliable = np.flatnonzero(weights.is_unreliable)
        if len(unreliable) and positions.shape[1] <= _MAX_REFITTED_DIMENSION:
            worst = unreliable[np.argsort(-weights.pareto_k[unreliable])[:_MAX_REFITTED_ROWS]]
            heaviest = positions[weights.log_weights[:, worst].argmax(0)]
            refitted, is_reliable = _refit_rows(target, selection, worst, heaviest, positions, pool)
            averages[:, worst[is_reliable]] = refitted[:, is_reliable]
            status[worst[is_reliable]] = "refitted"
    ends = np.cumsum([len(rows[name]) for name in names])
    parts = {k: slice(end - len(rows[k]), end) for k, end in zip(names, ends, strict=True)}
    return {
        name: Checked(
            rows[name],
            HeldOut(*averages[:, parts[name]]),
            len(data[name]) / len(rows[name]),
            weights.pareto_k[parts[name]],
            status[parts[name]],
        )
        for name in data
    }


def precompile_hold_out(target: Target, data: Data, position: np.ndarray, draw_count: int) -> None:
    """Compile the programs that `hold_out` usually needs, by running them at one position."""
    selection = _select_rows(data)
    _held_out(target, position, selection)
    for count in (draw_count, _EXTENDED_DRAW_COUNTS[0]):
        smooth_weights(np.zeros((count, len(selection.index))))


def _select_rows(data: Data) -> _Selection:
    names = sorted(data)
    chosen = {name: _sample(data[name]) for name in names}
    starts = np.cumsum([0, *(len(data[name]) for name in names)])
    index = np.concatenate(
        [start + chosen[name] for name, start in zip(names, starts, strict=False)]
    )
    return jax.device_put(_Selection({k: data[k].take(chosen[k]) for k in names}, index))


def _predict_rows(
    target: Target, selection: _Selection, positions: np.ndarray, pool: Executor
) -> np.ndarray:
    """Return the fields of `HeldOut` at each position, with shape (3, positions, rows)."""

    def predict(position: np.ndarray) -> np.ndarray:
        return np.array(_held_out(target, position, selection))

    return np.stack(map_compiled(pool, predict, list(positions)), axis=1)


def _average_predictions(predictions: np.ndarray, weights: Weights) -> np.ndarray:
    """Return the fields of `HeldOut` of each row's weighted mixture, with shape (3, rows)."""
    errors, variances, log_densities = predictions
    error = (np.exp(weights.log_weights) * errors).sum(0)
    variance = (np.exp(weights.log_weights) * (variances + (errors - error) ** 2)).sum(0)
    return np.stack([error, variance, logsumexp(weights.log_weights + log_densities, axis=0)])


def _refit_rows(
    target: Target,
    selection: _Selection,
    rows: np.ndarray,
    starts: np.ndarray,
    positions: np.ndarray,
    pool: Executor,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the averaged predictions of `rows`, and whether each is reliable.

    One proposal covers the mode without each row, and the modes with all rows. An outlier's
    predictive density is an integral whose mass lies at the latter.

    Args:
        target: The posterior of all rows.
        selection: The rows that are left out in turn.
        rows: The indices in `selection` to refit.
        starts: For each of `rows`, a position from which to search for its mode.
        positions: Draws of the posterior.
        pool: Evaluates the proposal's draws.
    """
    evaluate = objective(target)

    def evaluate_without(row: int, position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = evaluate(position)
        row_value, row_gradient = _differentiate_row(position, target, selection, row)
        return value - float(row_value), gradient - np.asarray(row_gradient)

    modes = find_modes(evaluate, positions[:: len(positions) // 4], _REFIT_ITERATIONS)
    for row, start in zip(rows, starts, strict=True):
        modes += find_modes(functools.partial(evaluate_without, row), [start], _REFIT_ITERATIONS)
    draws, log_proposal = sample_proposal(modes)
    log_posterior = np.array([value for value, _ in pool.map(evaluate, draws)])
    predictions = _predict_rows(target, selection, draws, pool)[:, :, rows]
    is_finite = np.isfinite(log_posterior) & np.isfinite(predictions).all((0, 2))
    predictions = predictions[:, is_finite]
    weights = smooth_weights((log_posterior - log_proposal)[is_finite, None] - predictions[2])
    return _average_predictions(predictions, weights), ~weights.is_unreliable


def _sample(rows: Observations) -> np.ndarray:
    """Return the same rows whatever their order in the table, so that two runs can be paired."""
    order = np.lexsort([*rows.points.T, rows.values])
    return order[np.random.default_rng(0).permutation(len(rows))[:MAX_ROWS]]


@jax.jit
def _held_out(target: Target, position: np.ndarray, selection: _Selection) -> HeldOut:
    return target.solver.held_out(target.process(position), *selection)


@jax.jit
@jax.value_and_grad
def _differentiate_row(
    position: np.ndarray, target: Target, selection: _Selection, row: int
) -> Scalar:
    """Return one row's leave-one-out log density, and its gradient in `position`."""
    return _held_out(target, position, selection).log_density[row]
