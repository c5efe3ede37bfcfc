"""Our kernels in GPJax, and GPJax's as our base kernels."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import paramax
from gpjax import kernels
from gpjax.parameters import PositiveReal, Real

from gpjax_pde.interop.shared import OneAxisKernel, for_host, is_users_own, map_numbers, on_axes
from gpjax_pde.kernels import RBF, Kernel, Matern
from gpjax_pde.kernels.base import FunctionKernel, ScaledKernel
from gpjax_pde.operators import Point, Scalar

_MATERNS = {kernels.Matern12: 0.5, kernels.Matern32: 1.5, kernels.Matern52: 2.5}
_SMOOTH = (
    kernels.Constant,
    kernels.Linear,
    kernels.Periodic,
    kernels.Polynomial,
    kernels.RationalQuadratic,
)


class GPJaxKernel(kernels.AbstractKernel):
    """What `as_gpjax` returns. `values` and `kernel` give its present numbers and our kernel."""

    parameters: Any
    build: Callable[[Any], Any] = eqx.field(static=True)

    def __init__(self, parameters: Any, build: Callable[[Any], Any]):
        super().__init__()
        self.parameters, self.build = parameters, build

    @property
    def values(self) -> Any:
        """The parameters in natural units."""
        return paramax.unwrap(self.parameters)

    @property
    def kernel(self) -> Kernel:
        """Our kernel at those values."""
        return for_host(self.build(self.values))

    def __call__(self, x: Point, y: Point) -> Scalar:
        return self.kernel(jnp.atleast_1d(x), jnp.atleast_1d(y))


def as_gpjax(source: Any, parameters: Mapping[str, Any] | None = None) -> GPJaxKernel:
    """Return a kernel, or all the outputs of a `MultiOutputGP`, as a GPJax kernel.

    For several outputs, the last column of GPJax's `X` counts them from 0, in the order given.

    Args:
        source: Each of its numbers becomes a parameter: positive in the base kernel, and real in
            the operators.
        parameters: If given, `source` is a function from a dictionary of their values to the
            kernel or process, and these alone are trained. A plain number becomes a positive one.
    """
    if parameters is None:
        wrapped = map_numbers(
            lambda x, positive: (Real, PositiveReal)[positive](x), for_host(source)
        )
        return GPJaxKernel(wrapped, _itself)
    return GPJaxKernel({name: _parameter(name, each) for name, each in parameters.items()}, source)


def as_base(kernel: Any) -> Kernel:
    """Return a GPJax kernel as one of ours. One not known to be right has no derivatives."""
    if (kind := type(kernel)) is GPJaxKernel:
        return kernel.kernel
    if kind in (kernels.SumKernel, kernels.ProductKernel):
        combine = operator.add if kind is kernels.SumKernel else operator.mul
        return functools.reduce(combine, map(as_base, kernel.kernels))
    if kind is not kernels.RBF and kind not in _MATERNS:
        trusted = kind in _SMOOTH or is_users_own(kernel, kernels.AbstractKernel)
        return FunctionKernel(kernel, jnp.inf if trusted else 0)
    lengthscale, variance = paramax.unwrap((kernel.lengthscale, kernel.variance))
    base: Kernel = RBF(lengthscale)
    if kind in _MATERNS:
        base = OneAxisKernel(Matern(_MATERNS[kind], lengthscale), f"GPJax's {kind.__name__}")
    return ScaledKernel(jnp.squeeze(variance), on_axes(base, kernel.active_dims))


def _parameter(name: str, value: Any) -> Any:
    if isinstance(value, paramax.AbstractUnwrappable):
        return value
    if not (jnp.asarray(value) > 0).all():
        raise ValueError(f"{name} is {value}. To let it be zero or less, pass Real({value}).")
    return PositiveReal(jnp.asarray(value, float))


def _itself(kernel: Kernel) -> Kernel:
    return kernel
