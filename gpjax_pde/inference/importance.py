"""Pareto-smoothed importance sampling (PSIS) of the posteriors that each leave out one row.

The method is that of Vehtari, Gelman and Gabry (2017). Where the posterior's draws are a poor
proposal, the row is refitted: the mode without it is found, and new draws are made around that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.special import logsumexp

from gpjax_pde.compiling import jit_unoptimized
from gpjax_pde.inference.modes import Mode

MAX_PARETO_K = 0.7
MIN_DRAW_COUNT = 25
"""With fewer draws, the tail is too short to estimate k."""
_MIN_EFFECTIVE_COUNT = 20
_DRAWS_PER_MODE = 200
_DEGREES_OF_FREEDOM = 7.0


class Weights(NamedTuple):
    """Normalised importance weights of the same draws, for each row."""

    log_weights: Float[np.ndarray, "draws rows"]
    pareto_k: Float[np.ndarray, " rows"]
    """The shape of the weights' tail; NaN if there are too few draws."""

    @property
    def is_unreliable(self) -> np.ndarray:
        """For each row, whether a few draws hold too much of the weight.

        The limit on k rises with the draws. From a hundred draws k is noisy, so the
        effective sample size overrules it at both extremes.
        """
        draw_count = len(self.log_weights)
        if draw_count < MIN_DRAW_COUNT:
            return np.zeros(len(self.pareto_k), bool)
        effective_count = np.exp(-logsumexp(2 * self.log_weights, axis=0))
        is_heavy_tailed = self.pareto_k > min(1 - 1 / np.log10(draw_count), MAX_PARETO_K)
        is_degenerate = effective_count < _MIN_EFFECTIVE_COUNT
        return is_degenerate | (is_heavy_tailed & (effective_count < draw_count / 2))


def smooth_weights(log_ratios: Float[np.ndarray, "draws rows"]) -> Weights:
    """Return the Pareto-smoothed weights for each column of log importance ratios."""
    unsmoothed = log_ratios - logsumexp(log_ratios, axis=0)
    if len(log_ratios) < MIN_DRAW_COUNT:
        return Weights(unsmoothed, np.full(log_ratios.shape[1], np.nan))
    log_weights, pareto_k = jax.device_get(_compute_psis_weights(log_ratios))
    # The fit of the tail underflows if one draw outweighs the others by hundreds of digits.
    is_fitted = np.isfinite(pareto_k) & ~np.isnan(log_weights).any(0)
    return Weights(
        np.where(is_fitted, log_weights, unsmoothed), np.where(is_fitted, pareto_k, np.inf)
    )


def sample_proposal(modes: Sequence[Mode]) -> tuple[np.ndarray, np.ndarray]:
    """Return draws from an equal mixture of Student's t around `modes`, and their log densities.

    The densities lack a constant, which self-normalised weights do not need.
    """
    random, dimension = np.random.default_rng(0), len(modes[0].position)
    factors = [np.linalg.cholesky(mode.covariance) for mode in modes]
    parts = []
    for mode, factor in zip(modes, factors, strict=True):
        scales = random.chisquare(_DEGREES_OF_FREEDOM, (_DRAWS_PER_MODE, 1)) / _DEGREES_OF_FREEDOM
        normals = random.normal(size=(_DRAWS_PER_MODE, dimension))
        parts.append(mode.position + normals @ factor.T / np.sqrt(scales))
    draws = np.concatenate(parts)
    log_densities = []
    for mode, factor in zip(modes, factors, strict=True):
        distances = (np.linalg.solve(factor, (draws - mode.position).T) ** 2).sum(0)
        log_kernel = np.log1p(distances / _DEGREES_OF_FREEDOM) * (_DEGREES_OF_FREEDOM + dimension)
        log_densities.append(-log_kernel / 2 - np.log(np.diag(factor)).sum())
    return draws, logsumexp(log_densities, axis=0)


@jit_unoptimized
def _compute_psis_weights(log_ratios: Array) -> tuple[Array, Array]:
    # Imported here, so that a point estimate never waits for BlackJAX.
    from blackjax.diagnostics import psis_weights

    return jax.vmap(psis_weights, in_axes=1, out_axes=(1, 0))(log_ratios)
