"""Integrals against a decaying exponential, by Gauss-Legendre rules that follow it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array
from numpy.polynomial.legendre import leggauss

Integrand = Callable[[Array], Array]

_FORGOTTEN = 40.0
"""After this many time constants the exponential is under the rounding error."""
_NODES_AT_ONCE = 4


def integrate(function: Integrand, low: Any, high: Any, split: Any, nodes: int) -> Array:
    """Return the integral from `low` to `high`, with `nodes` nodes on each side of `split`.

    Nodes crowd at `split`, so that is the place for a peak or a kink. They are summed a few at a
    time, which keeps a Gram matrix and its gradient within a few times the matrix's own memory.
    """
    split = _clip(split, low, high)
    widths = jnp.stack([split - low, high - split])[:, None]
    origins = jnp.stack([low, split])[:, None]

    @jax.checkpoint
    def add(total: Array, rule: tuple[Array, Array]) -> tuple[Array, None]:
        values = jax.vmap(function)((origins + widths * rule[0]).ravel())
        return total + jnp.sum((widths * rule[1]).ravel() * values), None

    x, w = (each.reshape(-1, _NODES_AT_ONCE) for each in leggauss(nodes))
    rule = jnp.asarray((x + 1) / 2), jnp.asarray(w / 2)
    return jax.lax.scan(add, jnp.zeros((), widths.dtype), rule)[0]


def remembered(decay: Any, elapsed: Array) -> Array:
    """Return how much of `elapsed` still counts under exp(-decay lag)."""
    forgets = decay * elapsed > _FORGOTTEN
    limit = _FORGOTTEN / jax.lax.stop_gradient(jnp.where(forgets, decay, 1.0))
    return jnp.where(forgets, limit, elapsed)


def respond_once(profile: Integrand, decay: Any, window: Array, peak: Array, reach: Array) -> Array:
    """Return ∫ exp(-decay r) profile(r) dr from 0 to `window`.

    The profile must be smooth on either side of `peak`, and negligible beyond `reach` of it.
    """
    return _near_peak(lambda r: jnp.exp(-decay * r) * profile(r), 0.0, window, peak, reach)


def respond_twice(
    profile: Integrand,
    decays: tuple[Any, Any],
    windows: tuple[Array, Array],
    peak: Array,
    reach: Array,
) -> Array:
    """Return ∫∫ exp(-a u - b v) profile(v - u) du dv over the two windows, for decays (a, b).

    The exponentials are integrated along each line v - u = r in closed form, which leaves one
    integral over r, in three pieces: the rectangle's two corners and the band between them.
    """
    (a, b), (A, B) = decays, windows
    # One branch for the whole piece keeps every derivative right where the windows are equal.
    wide = A <= B
    first, second = jnp.where(wide, 0.0, B - A), jnp.where(wide, B - A, 0.0)
    pieces = (
        jnp.stack([-A, first, second]),
        jnp.stack([first, second, B]),
        jnp.stack([a, jnp.where(wide, -b, a), -b]),
        jnp.stack([A, jnp.where(wide, A, B), B]),
        jnp.array([1.0, 0.0, -1.0]),
    )

    def piece(low: Array, high: Array, rate: Array, length: Array, growth: Array) -> Array:
        def integrand(r: Array) -> Array:
            line = length + growth * r
            return jnp.exp(rate * r) * line * _exprel(-(a + b) * line) * profile(r)

        return _near_peak(integrand, low, high, peak, reach)

    return jax.vmap(piece)(*pieces).sum()


def _near_peak(function: Integrand, low: Any, high: Any, peak: Array, reach: Array) -> Array:
    low, high = (_clip(end, peak - reach, peak + reach) for end in (low, high))
    # An interval out of reach has no width left, but the integrand may overflow where it now is.
    empty = (low == high) & ((low == peak - reach) | (low == peak + reach))
    low, high = (jnp.where(empty, 0.0, end) for end in (low, high))
    return integrate(function, low, high, peak, 24)


def _clip(value: Any, one: Any, other: Any) -> Array:
    return jnp.clip(value, jnp.minimum(one, other), jnp.maximum(one, other))


def _exprel(x: Array) -> Array:
    """Return (exp(x) - 1) / x, with derivatives that are accurate near zero too."""
    small = abs(x) < 1e-2
    safe = jnp.where(small, 1.0, x)
    series = 1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7)))))
    return jnp.where(small, series, jnp.expm1(safe) / safe)
