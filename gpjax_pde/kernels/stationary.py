"""RBF, Matérn and periodic kernels: products of one factor for each axis."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gpjax_pde.kernels.base import Kernel, NestedKernel, added
from gpjax_pde.kernels.expanded import Factor, LagKernel, expanded, placed
from gpjax_pde.kernels.profiles import (
    GaussianProfile,
    MaternProfile,
    PeriodicProfile,
    Profile,
    prefactors,
)
from gpjax_pde.normal_form import is_differential, parts_of
from gpjax_pde.operators import Identity, Operator, Point, Scalar, check_axis

Numbers = ArrayLike | Sequence[ArrayLike]
_NUS = (0.5, 1.5, 2.5, 3.5, 4.5)


class SeparableKernel(Kernel):
    """A variance times one-dimensional stationary factors.

    Every derivative of such a kernel is a product of one-dimensional derivatives, which costs
    far less than differentiating the whole kernel.
    """

    @abc.abstractmethod
    def factors(self, dimension: int) -> tuple[Scalar, list[Factor]]:
        """Return the variance and the factors, on a space with `dimension` axes."""

    def evaluate(self, p: Point, q: Point) -> Scalar:
        return self._between(Identity(), Identity(), len(p)).evaluate(p, q)

    def under(self, left: Operator, right: Operator, dimension: int) -> Kernel:
        lefts = parts_of(left, dimension)
        rights = lefts if right is left else parts_of(right, dimension)
        return added(
            [
                placed(self._between(a.operator, b.operator, dimension), a, b)
                for a in lefts
                for b in rights
            ]
        )

    def times(self, other: Kernel) -> Kernel:
        return _Joined(self, other) if isinstance(other, SeparableKernel) else super().times(other)

    def _between(self, left: Operator, right: Operator, dimension: int) -> Kernel:
        variance, factors = self.factors(dimension)
        if is_differential(left) and is_differential(right):
            return expanded(variance, factors, left, right, dimension)
        (first, left_rest), (second, right_rest) = left.factored(), right.factored()
        axes = {response.axis for response in (first, second) if response is not None}
        along = [factor for factor in factors if factor.axis in axes]
        # The integral over the lag resolves one peak.
        peaked = len(axes) == len(along) == 1 and along[0].profile.reach < math.inf
        if not (peaked and is_differential(left_rest) and is_differential(right_rest)):
            return NestedKernel(self, left, right)
        inner = expanded(variance, factors, left_rest, right_rest, dimension)
        axis, lengthscale, profile = along[0]
        return LagKernel(inner, first, second, axis, profile.reach * lengthscale)


class StationaryKernel(SeparableKernel):
    """amplitude² times a profile of (p - q) / lengthscale on each of `axes`, by default all."""

    lengthscale: eqx.AbstractVar[Array]
    amplitude: eqx.AbstractVar[Array]
    axes: eqx.AbstractVar[tuple[int, ...] | None]

    def __check_init__(self) -> None:
        if self.amplitude.ndim:
            raise ValueError(
                f"`amplitude` must be one number, but has shape {self.amplitude.shape}."
            )
        if self.axes is not None and min(self.axes, default=-1) < 0:
            raise ValueError(f"`axes` is {self.axes}. Give one or more, counted from 0.")

    @abc.abstractmethod
    def profiles(self, count: int) -> list[Profile]:
        """Return the profile along each of its axes."""

    def lengthscales(self, count: int) -> Float[Array, " count"]:
        """Return one lengthscale for each of its axes."""
        return _for_each("lengthscale", self.lengthscale, count)

    def factors(self, dimension: int) -> tuple[Scalar, list[Factor]]:
        axes = self.axes or range(dimension)
        check_axis(max(axes), dimension)
        each = axes, self.lengthscales(len(axes)), self.profiles(len(axes))
        return self.amplitude**2, list(map(Factor, *each, strict=True))


class RBF(StationaryKernel):
    """amplitude² exp(-Σ ((p - q) / lengthscale)² / 2) (Niu et al., eq. 5).

    Args:
        lengthscale: One number, or one for each axis.
        amplitude: The field's prior standard deviation.
        axes: The axes that it varies along; by default all.
    """

    lengthscale: Array
    amplitude: Array
    axes: tuple[int, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        lengthscale: Numbers = 1.0,
        amplitude: ArrayLike = 1.0,
        *,
        axes: Sequence[int] | None = None,
    ):
        self.lengthscale, self.amplitude, self.axes = _settings(lengthscale, amplitude, axes)

    def profiles(self, count: int) -> list[Profile]:
        return [GaussianProfile()] * count

    @staticmethod
    def factor(lengthscale: Scalar, gap: Array, order: int = 0) -> Array:
        """Return one axis's factor at `gap` = p - q, differentiated `order` times in p."""
        distance, profile = gap / lengthscale, GaussianProfile()
        ratio = jnp.vectorize(lambda at: prefactors(profile, order, at)[-1])(distance)
        return ratio * jnp.exp(profile.exponent(distance)) / lengthscale**order


class Matern(StationaryKernel):
    """A product of one-dimensional Matérn kernels. The field has nu - 1/2 derivatives on each axis.

    Args:
        nu: 0.5, 1.5, 2.5, 3.5 or 4.5. The other arguments are those of `RBF`.
    """

    nu: float = eqx.field(static=True)
    lengthscale: Array
    amplitude: Array
    axes: tuple[int, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        nu: float = 2.5,
        lengthscale: Numbers = 1.0,
        amplitude: ArrayLike = 1.0,
        *,
        axes: Sequence[int] | None = None,
    ):
        if nu not in _NUS:
            raise ValueError(f"`nu` is {nu!r}. Use one of {_NUS}, or RBF for a smoother field.")
        self.nu = float(nu)
        self.lengthscale, self.amplitude, self.axes = _settings(lengthscale, amplitude, axes)

    def profiles(self, count: int) -> list[Profile]:
        return [MaternProfile(int(self.nu))] * count

    def smoothness(self, axis: int) -> float:
        return int(self.nu) if self.axes is None or axis in self.axes else math.inf


class Periodic(StationaryKernel):
    """`RBF` with each p - q replaced by (period / π) sin(π (p - q) / period).

    The lengthscale is thus in the axis's own units, and means what RBF's does at short distances.

    Args:
        period: One number, or one for each axis. The other arguments are those of `RBF`.
    """

    period: Array
    lengthscale: Array
    amplitude: Array
    axes: tuple[int, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        period: Numbers = 1.0,
        lengthscale: Numbers = 1.0,
        amplitude: ArrayLike = 1.0,
        *,
        axes: Sequence[int] | None = None,
    ):
        self.period = jnp.asarray(period, dtype=float)
        self.lengthscale, self.amplitude, self.axes = _settings(lengthscale, amplitude, axes)

    def profiles(self, count: int) -> list[Profile]:
        diameters = _for_each("period", self.period, count) / (math.pi * self.lengthscales(count))
        return list(map(PeriodicProfile, diameters))


class _Joined(SeparableKernel):
    first: SeparableKernel
    second: SeparableKernel

    def factors(self, dimension: int) -> tuple[Scalar, list[Factor]]:
        (a, first), (b, second) = self.first.factors(dimension), self.second.factors(dimension)
        return a * b, first + second


def _settings(lengthscale: Any, amplitude: Any, axes: Any) -> tuple[Array, Array, Any]:
    axes = None if axes is None else tuple(map(int, axes))
    return jnp.asarray(lengthscale, dtype=float), jnp.asarray(amplitude, dtype=float), axes


def _for_each(name: str, numbers: Array, count: int) -> Array:
    if numbers.shape not in ((), (1,), (count,)):
        raise ValueError(
            f"`{name}` has shape {numbers.shape}, but the kernel acts on {count} coordinate(s). "
            f"Give one {name}, or one for each axis."
        )
    return jnp.broadcast_to(numbers, (count,))
