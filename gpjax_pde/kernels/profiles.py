"""Correlation along one axis, as a function of the signed distance in lengthscales.

A profile is a prefactor times an exponential. Nested `jax.grad` differentiates the prefactor and
the exponent, and Leibniz's rule gives the rest. The code then grows with the order's square, not
exponentially, and all of a kernel's terms and axes share one exponential.
"""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from gpjax_pde.operators import Scalar


class Profile(eqx.Module):
    """An even function that is 1 at zero."""

    @property
    def smoothness(self) -> float:
        """How many derivatives the field has."""
        return math.inf

    @property
    def reach(self) -> float:
        """Beyond this distance, the profile and its derivatives are negligible."""
        return math.inf

    @abc.abstractmethod
    def exponent(self, distance: Any) -> Any:
        """Return the logarithm of the exponential."""

    def prefactors(self, order: int, distance: Scalar) -> list[Scalar]:
        """Return the derivatives up to `order`, each divided by the exponential."""
        slopes, ratios = _derivatives(self.exponent, order, distance), [jnp.ones_like(distance)]
        for n in range(order):
            products = (math.comb(n, k) * slopes[k] * ratios[n - k] for k in range(n + 1))
            ratios.append(functools.reduce(jnp.add, products))
        return ratios


class GaussianProfile(Profile):
    """exp(-distance² / 2)."""

    @property
    def reach(self) -> float:
        return 9.0

    def exponent(self, distance: Any) -> Any:
        return -0.5 * distance**2


class PeriodicProfile(Profile):
    """The Gaussian of the chord across a circle whose circumference is the period."""

    diameter: Scalar

    def exponent(self, distance: Any) -> Any:
        return -0.5 * (self.diameter * jnp.sin(distance / self.diameter)) ** 2


class MaternProfile(Profile):
    """Matérn with nu = `degree` + 1/2 (Rasmussen and Williams, 2006, eq. 4.16).

    On each side of zero it is a polynomial times an exponential. The two sides' derivatives agree
    at zero up to twice the degree, so either side's are right there, and no square root is taken.
    """

    degree: int = eqx.field(static=True)

    @property
    def smoothness(self) -> float:
        return self.degree

    @property
    def reach(self) -> float:
        return (36 + 3 * self.degree) / math.sqrt(2 * self.degree + 1)

    def exponent(self, distance: Any) -> Any:
        return -self._rate(distance) * distance

    def prefactors(self, order: int, distance: Scalar) -> list[Scalar]:
        rate = self._rate(distance)
        r = rate * distance
        own = [self._polynomial(r), *_derivatives(self._polynomial, min(order, self.degree), r)]
        return [
            rate**n * sum(math.comb(n, k) * (-1) ** (n - k) * v for k, v in enumerate(own[: n + 1]))
            for n in range(order + 1)
        ]

    def _rate(self, distance: Scalar) -> Scalar:
        return jnp.where(distance < 0, -1, 1) * math.sqrt(2 * self.degree + 1)

    def _polynomial(self, r: Scalar) -> Scalar:
        p = self.degree
        weights = [2**k * math.comb(p, k) / math.perm(2 * p, k) for k in range(p + 1)]
        return functools.reduce(lambda total, w: total * r + w, weights[::-1], jnp.zeros_like(r))


@functools.partial(jax.jit, static_argnums=1)
def prefactors(profile: Profile, order: int, distance: Scalar) -> list[Scalar]:
    """Return `profile.prefactors`, traced once for each order however many blocks need it."""
    return profile.prefactors(order, distance)


def _derivatives(function: Callable[[Scalar], Scalar], order: int, at: Scalar) -> list[Scalar]:
    found = []
    for _ in range(order):
        function = jax.grad(function)
        found.append(function(at))
    return found
