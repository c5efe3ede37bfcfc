"""Our kernels in tinygp, and tinygp's as our base kernels."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from tinygp import kernels, transforms
from tinygp.kernels import quasisep

from gpjax_pde.interop.shared import OneAxisKernel, for_host, is_users_own, map_numbers, on_axes
from gpjax_pde.kernels import RBF, Kernel, Matern
from gpjax_pde.kernels.base import FunctionKernel, ScaledKernel
from gpjax_pde.operators import Point, Scalar

_MATERNS = {kernels.Exp: 0.5, kernels.Matern32: 1.5, kernels.Matern52: 2.5}
_EVEN = (kernels.ExpSquared, kernels.RationalQuadratic, kernels.Cosine, kernels.ExpSineSquared)
_SMOOTH = (kernels.Constant, kernels.DotProduct, kernels.Polynomial, kernels.Custom)
_QUASISEP_MATERNS = {quasisep.Exp: 0.5, quasisep.Matern32: 1.5, quasisep.Matern52: 2.5}
_QUASISEP_SMOOTHNESS: dict[type, float] = {
    quasisep.Cosine: jnp.inf,
    quasisep.SHO: 1,
    quasisep.Celerite: 0,
    quasisep.CARMA: 0,
}


class TinygpKernel(kernels.Kernel):
    """What `as_tinygp` returns. Its numbers are array leaves, under `kernel`."""

    kernel: Kernel

    def evaluate(self, X1: Any, X2: Any) -> Scalar:
        return self.kernel(_point(X1), _point(X2))


def as_tinygp(source: Any) -> TinygpKernel:
    """Return a kernel, or all the outputs of a `MultiOutputGP`, as a `tinygp.kernels.Kernel`.

    For several outputs, tinygp's coordinates are `(points, index)`, or an array whose last column
    is the index. It counts the outputs from 0, in the order that they were given.
    """
    return TinygpKernel(map_numbers(lambda number, _: number, for_host(source)))


def as_base(kernel: Any) -> Kernel:
    """Return a tinygp kernel as one of ours. One not known to be right has no derivatives."""
    kind = type(kernel)
    if kind is TinygpKernel:
        return kernel.kernel
    if kind in (kernels.Sum, quasisep.Sum):
        return as_base(kernel.kernel1) + as_base(kernel.kernel2)
    if kind in (kernels.Product, quasisep.Product):
        first, second = sorted(
            (kernel.kernel1, kernel.kernel2), key=lambda k: type(k) is not kernels.Constant
        )
        if type(first) is kernels.Constant:
            return ScaledKernel(first.value, as_base(second))
        return as_base(first) * as_base(second)
    if kind is quasisep.Scale:
        return ScaledKernel(kernel.scale, as_base(kernel.kernel))
    if isinstance(kernel, quasisep.Quasisep):
        return _convert_quasiseparable(kernel)
    if kind is transforms.Subspace:
        return on_axes(as_base(kernel.kernel), kernel.axis)
    if kind in (transforms.Linear, transforms.Cholesky):
        return _Transformed(
            dataclasses.replace(kernel, kernel=TinygpKernel(as_base(kernel.kernel)))
        )
    if kind in (*_MATERNS, *_EVEN) and type(kernel.distance) in _DISTANCES:
        return _stationary(kernel)
    trusted = kind in _SMOOTH or is_users_own(kernel, kernels.Kernel)
    return FunctionKernel(_Call(kernel), jnp.inf if trusted else 0)


def _stationary(kernel: Any) -> Kernel:
    kind, name = type(kernel), f"tinygp's {type(kernel).__name__}"
    if kind in _MATERNS:
        return OneAxisKernel(Matern(_MATERNS[kind], kernel.scale), name)
    if type(kernel.distance) is kernels.L2Distance and kind in _EVEN[:2]:
        return RBF(kernel.scale) if kind is kernels.ExpSquared else FunctionKernel(_Call(kernel))
    # These are even in the distance, so on one axis it may keep its sign, which is smooth.
    signed = dataclasses.replace(kernel, distance=_SignedDistance())
    return OneAxisKernel(FunctionKernel(_Call(signed)), name)


def _convert_quasiseparable(kernel: Any) -> Kernel:
    kind, name = type(kernel), f"tinygp's quasiseparable {type(kernel).__name__}"
    base: Kernel
    if kind in _QUASISEP_MATERNS:
        base = Matern(_QUASISEP_MATERNS[kind], kernel.scale, kernel.sigma)
    elif kind in _QUASISEP_SMOOTHNESS:
        base = _StateSpaceKernel(kernel, _QUASISEP_SMOOTHNESS[kind])
    else:
        raise ValueError(
            f"The quasiseparable kernel {kind.__name__} is not supported as a base kernel. Use "
            "one of tinygp's own, or pass a function such as "
            "`lambda p, q: kernel.evaluate(p[0], q[0])`, whose derivatives are not validated."
        )
    return OneAxisKernel(base, name, "is not defined")


class _StateSpaceKernel(Kernel):
    """A stationary quasiseparable kernel, hᵀ P A(|p - q|) h, on one axis."""

    kernel: Any
    derivatives: float = eqx.field(static=True)

    def evaluate(self, p: Point, q: Point) -> Scalar:
        # At p = q this gives one-sided derivatives, which are exact up to twice `derivatives`.
        # tinygp's `evaluate` also computes the negative lag, whose overflow makes gradients NaN.
        lag = jnp.where(p[0] < q[0], q[0] - p[0], p[0] - q[0])
        observation = self.kernel.observation_model(lag)
        transition = self.kernel.transition_matrix(jnp.zeros_like(lag), lag)
        return observation @ self.kernel.stationary_covariance() @ transition @ observation

    def smoothness(self, axis: int) -> float:
        return self.derivatives


class _SignedDistance(kernels.Distance):
    def distance(self, X1: Point, X2: Point) -> Scalar:
        return (X1 - X2).sum()


_DISTANCES = (kernels.L1Distance, kernels.L2Distance)


class _Call(Kernel):
    kernel: Any

    def evaluate(self, p: Point, q: Point) -> Scalar:
        return self.kernel.evaluate(p, q)


class _Transformed(_Call):
    def smoothness(self, axis: int) -> float:
        inner = self.kernel.kernel.kernel
        matrix = self.kernel.scale if hasattr(self.kernel, "scale") else self.kernel.factor
        if jnp.ndim(matrix) < 2:
            return inner.smoothness(axis)
        # A matrix mixes the axes, so that derivatives along several add up along one.
        return jnp.inf if min(map(inner.smoothness, range(len(matrix)))) == jnp.inf else 0


def _point(X: Any) -> Point:
    parts = X if isinstance(X, tuple | list) else [X]
    return jnp.concatenate([jnp.ravel(jnp.asarray(part, float)) for part in parts])
