"""What every kernel can do: be evaluated, be combined, and take operators."""

import abc
import importlib
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gpjax_pde.limits import OPERATOR_ORDER
from gpjax_pde.normal_form import expand_custom_operators
from gpjax_pde.operators import Identity, Operator, Point, Scalar, as_operator, as_pytree

Points = Float[Array, "n d"]
KernelFunction = Callable[[Point, Point], Scalar]

_HOSTS = ("tinygp", "gpjax")


class SmoothnessError(ValueError):
    """An operator takes more derivatives than the field has."""

    def __init__(self, name: str, axis: int, order: int, most: float):
        remedy = f"Matern with nu = {order + 0.5} or more, or " * (order < 5)
        super().__init__(
            f"{name} takes {order} derivative(s) along axis {axis}, but the kernel's smoothness "
            f"there is {most}. Use a smoother kernel of gpjax_pde's: {remedy}RBF."
        )
        self.name, self.axis, self.order = name, axis, order


class Kernel(eqx.Module):
    """A covariance function of two points. Kernels add and multiply, and a number scales one."""

    __array_ufunc__ = None

    def __hash__(self) -> int:
        # `jax.jit(kernel)` and `jax.jit(kernel.gram)` need a hash, which arrays lack.
        return id(self)

    @abc.abstractmethod
    def evaluate(self, p: Point, q: Point) -> Scalar:
        """Return the covariance of two floating-point arrays of shape (d,)."""

    def __call__(self, p: ArrayLike, q: ArrayLike) -> Scalar:
        """Return the covariance of two points of shape (d,)."""
        return self.evaluate(*_matching(p, q, ndim=1, expected="(d,) and (d,)"))

    def gram(self, P: ArrayLike, Q: ArrayLike) -> Float[Array, "n m"]:
        """Return the covariance of each of the n rows of P with each of the m rows of Q."""
        rows = jax.vmap(jax.vmap(self.evaluate, (None, 0)), (0, None))
        return rows(*_matching(P, Q, ndim=2, expected="(n, d) and (m, d)"))

    def diagonal(self, P: ArrayLike) -> Float[Array, " n"]:
        """Return the diagonal of `gram(P, P)` without forming the matrix."""
        return jax.vmap(self.evaluate)(*_matching(P, P, ndim=2, expected="(n, d)"))

    def under(self, left: Operator, right: Operator, dimension: int) -> Kernel:
        """Return left_p right_q k(p, q) in the form that is cheapest to evaluate."""
        return NestedKernel(self, left, right)

    def smoothness(self, axis: int) -> float:
        """Return how many derivatives the field has along an axis."""
        return math.inf

    @property
    def self_contained(self) -> bool:
        """Whether all its numbers are leaves. A user's function may close over traced ones."""
        return False

    def summands(self) -> list[Kernel]:
        """Return kernels that add up to this one."""
        return [self]

    def times(self, other: Kernel) -> Kernel:
        """Return the product with another summand, in the form that is cheapest to evaluate."""
        return ProductKernel(self, other)

    def __add__(self, other: Kernel | KernelFunction) -> Kernel:
        # `sum` begins with 0.
        return self if isinstance(other, int) and not other else SumKernel((self, as_kernel(other)))

    def __mul__(self, other: Kernel | KernelFunction | ArrayLike) -> Kernel:
        if callable(other):
            return ProductKernel(self, as_kernel(other))
        if jnp.ndim(other):
            raise ValueError(f"One number scales a kernel, but this has shape {jnp.shape(other)}.")
        return ScaledKernel(other, self)

    __radd__, __rmul__ = __add__, __mul__


class FunctionKernel(Kernel):
    """Any JAX function `k(p, q)` as a kernel, whose field has `derivatives` along every axis."""

    function: KernelFunction
    derivatives: float = eqx.field(static=True)

    def __init__(self, function: KernelFunction, derivatives: float = math.inf):
        self.function, self.derivatives = as_pytree(function), derivatives

    def evaluate(self, p: Point, q: Point) -> Scalar:
        return self.function(p, q)

    def smoothness(self, axis: int) -> float:
        return self.derivatives


class SumKernel(Kernel):
    """The sum of any number of kernels; of none, zero."""

    parts: tuple[Kernel, ...]

    def evaluate(self, p: Point, q: Point) -> Scalar:
        return sum((part.evaluate(p, q) for part in self.parts), start=jnp.zeros((), p.dtype))

    def under(self, left: Operator, right: Operator, dimension: int) -> Kernel:
        return added([part.under(left, right, dimension) for part in self.parts])

    def smoothness(self, axis: int) -> float:
        return min((part.smoothness(axis) for part in self.parts), default=math.inf)

    @property
    def self_contained(self) -> bool:
        return bool(self.parts) and all(part.self_contained for part in self.parts)

    def summands(self) -> list[Kernel]:
        return [each for part in self.parts for each in part.summands()]


class ScaledKernel(Kernel):
    """A number times a kernel."""

    variance: Any
    base: Kernel

    def evaluate(self, p: Point, q: Point) -> Scalar:
        return self.variance * self.base.evaluate(p, q)

    def under(self, left: Operator, right: Operator, dimension: int) -> Kernel:
        return ScaledKernel(self.variance, self.base.under(left, right, dimension))

    def smoothness(self, axis: int) -> float:
        return self.base.smoothness(axis)

    @property
    def self_contained(self) -> bool:
        return self.base.self_contained


class ProductKernel(Kernel):
    """The product of two kernels."""

    first: Kernel
    second: Kernel

    def evaluate(self, p: Point, q: Point) -> Scalar:
        return self.first.evaluate(p, q) * self.second.evaluate(p, q)

    def under(self, left: Operator, right: Operator, dimension: int) -> Kernel:
        return added(
            [
                NestedKernel(each, left, right)
                if isinstance(each, ProductKernel)
                else each.under(left, right, dimension)
                for each in self.summands()
            ]
        )

    def smoothness(self, axis: int) -> float:
        return min(self.first.smoothness(axis), self.second.smoothness(axis))

    def summands(self) -> list[Kernel]:
        return [a.times(b) for a in self.first.summands() for b in self.second.summands()]


class OperatorKernel(Kernel):
    """left_p right_q k(p, q), as `apply_operators` returns it."""

    base: Kernel
    left: Operator
    right: Operator

    def evaluate(self, p: Point, q: Point) -> Scalar:
        return apply_operator_pair(self.base, self.left, self.right, len(p)).evaluate(p, q)

    def under(self, left: Operator, right: Operator, dimension: int) -> Kernel:
        return apply_operator_pair(self.base, left @ self.left, right @ self.right, dimension)

    def smoothness(self, axis: int) -> float:
        taken = max(side.orders().get(axis, 0) for side in (self.left, self.right))
        return self.base.smoothness(axis) - taken


class NestedKernel(Kernel):
    """The general path: nested `jax.grad` and nested quadrature of the whole kernel."""

    base: Kernel
    left: Operator
    right: Operator

    def evaluate(self, p: Point, q: Point) -> Scalar:
        def at_q(p: Point) -> Scalar:
            return self.right.split_at(p)(lambda q: self.base.evaluate(p, q))(q)

        return self.left.split_at(q)(at_q)(p)


def added(kernels: list[Kernel]) -> Kernel:
    """Return the kernels' sum."""
    return kernels[0] if len(kernels) == 1 else SumKernel(tuple(kernels))


def as_kernel(kernel: Any) -> Kernel:
    """Return a kernel unchanged, and a function `k(p, q)` or another library's kernel as one."""
    if isinstance(kernel, Kernel):
        return kernel
    bound = getattr(kernel, "__name__", None) in ("evaluate", "__call__")
    owner = getattr(kernel, "__self__", kernel) if bound else kernel
    for library in _HOSTS:
        if any(each.__module__.startswith(f"{library}.") for each in type(owner).__mro__):
            # Autodiff gets some of their derivatives wrong, so the adapter must vet them.
            return importlib.import_module(f"gpjax_pde.interop.{library}").as_base(owner)
    return FunctionKernel(kernel)


def require_smoothness(kernel: Kernel, operator: Operator, name: str) -> None:
    """Refuse an operator that takes derivatives which the field lacks, or more than the limit."""
    for axis, order in operator.orders().items():
        if order > OPERATOR_ORDER:
            raise ValueError(
                f"{name} takes {order} derivatives along axis {axis}, and the limit is "
                f"{OPERATOR_ORDER}. Take fewer."
            )
        if order > (most := kernel.smoothness(axis)):
            raise SmoothnessError(name, axis, order, most)


def apply_operator_pair(
    kernel: Kernel,
    left: Operator,
    right: Operator,
    dimension: int,
    names: tuple[str, str] = ("`left`", "`right`"),
) -> Kernel:
    """Return `kernel.under(left, right, dimension)`, after validating any custom operators.

    A custom operator's orders may depend on `dimension`, so `require_smoothness` can miss them
    when the kernel is constructed. `names` are the two operators' names in the error message.
    """
    for operator, name in zip((left, right), names, strict=True):
        if (expanded := expand_custom_operators(operator, dimension)) is not None:
            require_smoothness(kernel, expanded, name)
    return kernel.under(left, right, dimension)


def apply_operators(
    kernel: Kernel | KernelFunction,
    *,
    left: Operator | None = None,
    right: Operator | None = None,
) -> Kernel:
    """Return the covariance of `left u` at p with `right u` at q, for u ~ GP(0, kernel).

    A side left out is the identity. The result is a valid prior covariance when both operators
    are the same; otherwise it need not be symmetric.

    Args:
        kernel: A kernel of this package, tinygp or GPJax, or any JAX function `k(p, q)` that
            `jax.grad` can differentiate as often as the operators ask, at p = q too.
        left: The operator that acts on the first point.
        right: The operator that acts on the second point.

    Raises:
        ValueError: If an operator needs more derivatives than `kernel` has.
    """
    base = as_kernel(kernel)
    left, right = (Identity() if side is None else as_operator(side) for side in (left, right))
    require_smoothness(base, left, "`left`")
    require_smoothness(base, right, "`right`")
    return OperatorKernel(base, left, right)


def _matching(p: ArrayLike, q: ArrayLike, *, ndim: int, expected: str) -> tuple[Array, Array]:
    p, q = jnp.asarray(p, dtype=float), jnp.asarray(q, dtype=float)
    if p.ndim != ndim or q.ndim != ndim or p.shape[-1] != q.shape[-1]:
        raise ValueError(f"Expected points of shape {expected}, but got {p.shape} and {q.shape}.")
    return p, q
