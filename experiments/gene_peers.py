"""The transcription model's peers: the closed-form erf kernel, in JAX and under SciPy.

Neither uses gpjax_pde. The formulas are those of Lawrence, Sanguinetti and Rattray (2007), for an
activity of amplitude 1. Both take a complete grid of genes and times, and gain from it: the erf
terms are broadcast, and all replicates share one covariance.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.special


class Grid(NamedTuple):
    """Values and variances by (replicate, gene, time), with times since the start."""

    times: np.ndarray
    values: np.ndarray
    variances: np.ndarray


def _with_activity(decay: Any, t: Any, s: Any, lengthscale: Any, xp: Any, erfc: Any) -> Any:
    """Return cov(x(t), f(s)) for sensitivity 1."""
    width = 2**0.5 * lengthscale
    g = decay * width / 2
    tails = erfc(g - (t - s) / width) - erfc(g + s / width)
    return np.pi**0.5 / 2 * width * xp.exp(g**2 - decay * (t - s)) * tails


def covariance(left: Any, right: Any, times: Any, lengthscale: Any, xp: Any, erfc: Any) -> Any:
    """Return the covariance of two sets of genes with these decays, for sensitivity 1."""
    a, t = left[:, None, None, None], times[None, :, None, None]
    b, s = right[None, None, :, None], times[None, None, None, :]

    def half(a: Any, t: Any, b: Any, s: Any) -> Any:
        at_start = _with_activity(a, t, 0.0, lengthscale, xp, erfc)
        return _with_activity(a, t, s, lengthscale, xp, erfc) - xp.exp(-b * s) * at_start

    return ((half(a, t, b, s) + half(b, s, a, t)) / (a + b)).reshape(len(left) * len(times), -1)


def erf_kernel(grid: Grid, starts_at_zero: bool) -> Callable[[Mapping[str, Any]], jax.Array]:
    """Return the log likelihood of arrays of rates, with JAX's own gradient of the Cholesky."""
    times, maths = grid.times, (jnp, jax.scipy.special.erfc)
    values, variances = (each.reshape(len(each), -1) for each in grid[1:])

    def log_likelihood(p: Mapping[str, Any]) -> jax.Array:
        decay, lengthscale = p["decay"], p["lengthscale"]
        K = covariance(decay, decay, times, lengthscale, *maths)
        if starts_at_zero:
            first = _with_activity(decay[:, None], times[None], 0.0, lengthscale, *maths).ravel()
            K -= jnp.outer(first, first)
        gain, mean = (jnp.repeat(x, len(times)) for x in (p["sensitivity"], p["basal"] / decay))

        def replicate(y: jax.Array, noise: jax.Array) -> jax.Array:
            factor = jnp.linalg.cholesky(jnp.outer(gain, gain) * K + jnp.diag(noise))
            white = jax.scipy.linalg.solve_triangular(factor, y - mean, lower=True)
            return -0.5 * white @ white - jnp.log(jnp.diag(factor)).sum()

        return jax.vmap(replicate)(values, variances).sum() - 0.5 * values.size * np.log(2 * np.pi)

    return log_likelihood


def one_by_one(known: Grid, p: Mapping[str, Any]) -> Callable[[np.ndarray], float]:
    """Return a function that scores one candidate's (replicate, time) values with SciPy.

    The model and the priors are those in docs/transcription.md, with the noise inferred. The known
    targets are factorised once, and each fit has one start.
    """
    times, count = known.times, len(known.times)

    def between(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return covariance(left, right, times, p["lengthscale"], np, scipy.special.erfc)

    gain, mean = (np.repeat(x, count) for x in (p["sensitivity"], p["basal"] / p["decay"]))
    K = np.outer(gain, gain) * between(p["decay"], p["decay"])
    whiteners = np.linalg.inv([np.linalg.cholesky(K + np.diag(v.ravel())) for v in known.variances])
    whitened = whiteners @ (known.values.reshape(len(whiteners), -1) - mean)[..., None]
    typical = np.exp(np.log(p["decay"]).mean())
    centre, spread = np.array([0, 0, 0, np.log(0.3)]), np.array([10, 2, 1.5, 1])
    # Beyond this decay, the formula's exponential overflows.
    bounds = [(None, None), (-15, 10), (-12, np.log(30 / p["lengthscale"] / typical)), (-10, 3)]

    def loss(numbers: np.ndarray, y: np.ndarray, regulated: bool) -> float:
        decay = typical * np.exp(numbers[2:3])
        sensitivity = np.exp(numbers[1]) * np.hypot(decay, 1 / p["lengthscale"])
        residual, own = (y - numbers[0])[..., None], between(decay, decay)[None]
        if regulated:
            explained = whiteners @ (gain[:, None] * between(p["decay"], decay))
            residual = residual - sensitivity * explained.mT @ whitened
            own = own - explained.mT @ explained
        noise = np.exp(2 * numbers[3]) + 1e-6
        try:
            factor = np.linalg.cholesky(sensitivity**2 * own + noise * np.eye(count))
        except np.linalg.LinAlgError:
            return 1e10
        squares = np.sum(np.linalg.solve(factor, residual) ** 2)
        logs = np.log(np.diagonal(factor, 0, 1, 2)).sum() * len(y) / len(factor)
        return 0.5 * squares + logs + 0.5 * np.sum(((numbers - centre) / spread) ** 2)

    def score(values: np.ndarray) -> float:
        y = (values - values.mean()) / values.std()
        regulated, null = (
            scipy.optimize.minimize(loss, centre, (y, each), "L-BFGS-B", bounds=bounds).fun
            for each in (True, False)
        )
        return null - regulated

    return score
