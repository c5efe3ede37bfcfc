"""The fast paths: operators on a kernel that is a product of one-dimensional factors."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp

from gpjax_pde.kernels.base import Kernel, SumKernel
from gpjax_pde.kernels.profiles import Profile, prefactors
from gpjax_pde.normal_form import Part, moved
from gpjax_pde.operators import (
    Field,
    Operator,
    Orders,
    Point,
    Response,
    Scalar,
    Terms,
    along_axis,
    multiply_terms,
)
from gpjax_pde.quadrature import respond_once, respond_twice


class Factor(NamedTuple):
    """profile((p - q) / lengthscale), along one axis."""

    axis: int
    lengthscale: Scalar
    profile: Profile


class ExpandedKernel(Kernel):
    """A weighted sum of products of the factors' derivatives."""

    terms: Terms
    """By the order of each factor's derivative."""
    rates: tuple[Scalar, ...]
    profiles: tuple[Profile, ...]
    axes: tuple[int, ...] = eqx.field(static=True)

    def evaluate(self, p: Point, q: Point) -> Scalar:
        distances = [(p[a] - q[a]) * rate for a, rate in zip(self.axes, self.rates, strict=True)]
        highest = map(max, zip(*self.terms, strict=True))
        ratios = list(map(prefactors, self.profiles, highest, distances, strict=True))
        weight = sum(
            math.prod((each[n] for each, n in zip(ratios, orders, strict=True)), start=coefficient)
            for orders, coefficient in self.terms.items()
        )
        exponents = (each.exponent(d) for each, d in zip(self.profiles, distances, strict=True))
        return weight * jnp.exp(sum(exponents))

    @property
    def self_contained(self) -> bool:
        return True


class LagKernel(Kernel):
    """A stationary kernel under a response on one side or both: one integral over the lag."""

    base: Kernel
    left: Response | None
    right: Response | None
    axis: int = eqx.field(static=True)
    reach: Scalar

    def evaluate(self, p: Point, q: Point) -> Scalar:
        gap, reach = p - q, self.reach
        along = along_axis(lambda gap: self.base.evaluate(gap, jnp.zeros_like(gap)), gap, self.axis)
        left, right, lag = self.left, self.right, gap[self.axis]
        if left is not None and right is not None:
            decays, windows = (left.decay, right.decay), (left.window(p), right.window(q))
            return respond_twice(lambda r: along(lag + r), decays, windows, -lag, reach)
        response, point, sign = (right, q, 1) if left is None else (left, p, -1)
        response = cast(Response, response)
        return respond_once(
            lambda r: along(lag + sign * r),
            response.decay,
            response.window(point),
            -sign * lag,
            reach,
        )


class _PlacedKernel(Kernel):
    """A kernel between two shifted points, times a weight at each."""

    base: Kernel
    shifts: tuple[Mapping[int, Any], Mapping[int, Any]]
    weights: tuple[Field | None, Field | None]

    def evaluate(self, p: Point, q: Point) -> Scalar:
        value = self.base.evaluate(*map(moved, (p, q), self.shifts, strict=True))
        for weight, point in zip(self.weights, (p, q), strict=True):
            value = value if weight is None else value * weight(point)
        return value

    @property
    def self_contained(self) -> bool:
        return self.base.self_contained and all(weight is None for weight in self.weights)


def placed(kernel: Kernel, left: Part, right: Part) -> Kernel:
    """Add two parts' shifts and weights to the covariance of their operators."""
    if left.shift or right.shift or left.weight is not None or right.weight is not None:
        return _PlacedKernel(kernel, (left.shift, right.shift), (left.weight, right.weight))
    return kernel


def expanded(
    variance: Scalar, factors: Sequence[Factor], left: Operator, right: Operator, dimension: int
) -> Kernel:
    """Return the product of `factors` under two sums of derivatives."""
    axes, lengthscales, profiles = zip(*factors, strict=True)
    rates = tuple(1 / each for each in lengthscales)
    # The kernel depends on p - q alone, so each derivative in q is minus that in p.
    mirrored = {n: (-1) ** sum(n) * c for n, c in right.terms(dimension).items()}
    terms = {
        shares: ways * variance * coefficient * math.prod(map(pow, rates, shares, strict=True))
        for orders, coefficient in multiply_terms(left.terms(dimension), mirrored).items()
        # With one operator on both sides, the terms of odd order cancel in pairs.
        if left is not right or sum(orders) % 2 == 0
        for shares, ways in _shared(orders, axes)
    }
    return ExpandedKernel(terms, rates, profiles, axes) if terms else SumKernel(())


def _shared(orders: Orders, axes: Sequence[int]) -> list[tuple[Orders, int]]:
    """Return each way of sharing the derivatives among the factors on their axes, and its count."""
    return [
        (shares, math.prod(map(math.factorial, orders)) // math.prod(map(math.factorial, shares)))
        for shares in itertools.product(*(range(orders[axis] + 1) for axis in axes))
        if all(
            sum(n for n, own in zip(shares, axes, strict=True) if own == axis) == order
            for axis, order in enumerate(orders)
        )
    ]
