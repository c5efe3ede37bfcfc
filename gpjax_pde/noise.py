"""Measurement noise: additive, or growing with the level (Rocke and Durbin, 2001)."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

_NODES = 48
_NEGLIGIBLE = 18.0
"""The integrand is cut off where its logarithm has fallen by this much."""


class Gaussian(eqx.Module):
    """y = x + ε, with ε ~ N(0, variances). The methods are those of `RockeDurbin`."""

    variances: Any

    def log_density(self, y: Any, x: Any) -> Array:
        return -0.5 * ((y - x) ** 2 / self.variances + jnp.log(2 * math.pi * self.variances))

    def level(self, y: Any) -> Any:
        return y

    def variance(self, x: Any) -> Any:
        return self.variances


class RockeDurbin(eqx.Module):
    """y = c + x exp(η) + ε, with η ~ N(0, sigma_mu²) and ε ~ N(0, sigma_t²) (Davies eq. 5).

    The three numbers broadcast against x and y. Both standard deviations must be positive.
    """

    sigma_mu: Any
    sigma_t: Any
    c: Any = 0.0

    def sample(self, key: PRNGKeyArray, x: ArrayLike) -> Array:
        """Return one measurement of each true level in `x`."""
        return self.measure(x, *jax.random.normal(key, (2, *jnp.shape(x))))

    def measure(self, x: Any, first: Any, second: Any) -> Any:
        """Return the measurement of `x` that two standard normal numbers give, for η and for ε."""
        return self.c + x * math.e ** (self.sigma_mu * first) + self.sigma_t * second

    def log_density(self, y: ArrayLike, x: ArrayLike) -> Array:
        """Return log p(y | x), by quadrature over η. The level x may have either sign."""
        y, x, sigma_mu, sigma_t = (
            each[..., None]
            for each in jnp.broadcast_arrays(
                jnp.subtract(y, self.c), x, self.sigma_mu, self.sigma_t
            )
        )
        # In units of sigma_t, and mirrored so that the level is positive.
        sign = jnp.where(x < 0, -1.0, 1.0)
        y, x = sign * y / sigma_t, sign * x / sigma_t
        # The integral does not depend on where its nodes are.
        eta, weights, least = _rule(*jax.lax.stop_gradient((y, x, sigma_mu)))
        total = (weights * jnp.exp(least - _energy(eta, y, x, sigma_mu))).sum(-1, keepdims=True)
        return (jnp.log(total / (2 * math.pi * sigma_mu * sigma_t)) - least)[..., 0]

    def level(self, y: Any) -> Any:
        """Return the unbiased estimate of x from one measurement."""
        return (y - self.c) * jnp.exp(-(self.sigma_mu**2) / 2)

    def variance(self, x: Any) -> Any:
        """Return the variance of `level(y)` where the true level is `x`."""
        return x**2 * jnp.expm1(self.sigma_mu**2) + self.sigma_t**2 * jnp.exp(-(self.sigma_mu**2))


Noise = Gaussian | RockeDurbin


def _energy(eta: Array, y: Array, x: Array, sigma_mu: Array) -> Array:
    return 0.5 * ((eta / sigma_mu) ** 2 + (y - x * jnp.exp(eta)) ** 2)


def _rule(y: Array, x: Array, sigma_mu: Array) -> tuple[Array, Array, Array]:
    """Return nodes and weights for η, and nearly the least energy.

    It is the trapezoid rule in asinh of the distance from the integrand's peak, so it resolves
    a narrow peak and still reaches a long tail, or a second peak at η = 0.
    """
    x = jnp.maximum(x, jnp.finfo(x.dtype).eps ** 2)

    def curvature(level: Array) -> Array:
        return sigma_mu**-2 + level * jnp.maximum(level, 2 * level - y)

    def descend(_: Any, eta: Array) -> Array:
        level = x * jnp.exp(eta)
        return eta + (level * (y - level) - eta / sigma_mu**2) / curvature(level)

    # Newton's method, from where the multiplicative noise alone would explain y.
    peak = jax.lax.fori_loop(0, 6, descend, jnp.log(jnp.maximum(y, jnp.minimum(x, 1.0)) / x))
    least = jnp.fmin(_energy(peak, y, x, sigma_mu), 0.5 * (y - x) ** 2)
    # Neither term of the energy can exceed the whole, so each bounds η.
    reach = sigma_mu * jnp.sqrt(2 * (least + _NEGLIGIBLE) - jnp.minimum(y, 0.0) ** 2)
    misfit = jnp.sqrt(2 * (least + _NEGLIGIBLE))
    low = jnp.maximum(-reach, jnp.log(jnp.maximum(y - misfit, 0.0) / x))
    high = jnp.minimum(reach, jnp.log((y + misfit) / x))
    width = 2 / jnp.sqrt(curvature(x * jnp.exp(peak)))
    first, last = (jnp.arcsinh((end - peak) / width) for end in (low, high))
    step = (last - first) / (_NODES - 1)
    grown = jnp.exp(first + step * np.arange(_NODES).reshape((1,) * (y.ndim - 1) + (-1,)))
    return peak + width * (grown - 1 / grown) / 2, step * width * (grown + 1 / grown) / 2, least
