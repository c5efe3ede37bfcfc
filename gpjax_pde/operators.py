"""Linear operators on scalar fields, and the algebra that combines them."""

import abc
import contextlib
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gpjax_pde.limits import OPERATOR_ORDER
from gpjax_pde.quadrature import integrate, remembered

Point = Float[Array, " d"]
Scalar = Float[Array, ""]
Field = Callable[[Point], Scalar]
Orders = tuple[int, ...]
"""The order of differentiation along each axis."""
Terms = dict[Orders, Any]
"""The coefficient of each mixed derivative in an expanded operator."""

_PROBED_DIMENSIONS = range(1, 5)
_RESPONSE_NODES = 96
"""On each side of the split. Either side alone resolves 50 lengthscales."""


class NoExpansionError(TypeError):
    """The operator is not a sum of derivatives with constant coefficients."""


class Operator(eqx.Module):
    """A linear map from fields to fields.

    Operators combine as they do on paper: `A + B`, `A - B`, `c * A`, `A / c`, `A ** n`, and
    `A @ B`, which applies B and then A. A number in a sum is that multiple of the identity.
    """

    # Makes `numpy.float64(2) * operator` defer to `__rmul__`.
    __array_ufunc__ = None

    @abc.abstractmethod
    def __call__(self, field: Field) -> Field:
        """Apply the operator to a function of one point."""

    def terms(self, dimension: int) -> Terms:
        """Expand into a sum of mixed derivatives on a space with `dimension` axes.

        The fast paths need this. An operator that has no such form takes the general ones.
        """
        raise NoExpansionError(f"{type(self).__name__} is not a sum of derivatives")

    def orders(self) -> dict[int, int]:
        """Return the most derivatives that it takes along each axis.

        By default they follow from `terms`. Those may depend on the dimension, which is unknown
        until there are points, so this returns the orders that hold in every dimension.
        """
        candidates: list[Any] = []
        for dimension in _PROBED_DIMENSIONS:
            # A subclass may reject an unsupported dimension with any exception.
            with contextlib.suppress(Exception):
                highest = map(max, zip(*self.terms(dimension), strict=True))
                candidates.append(+Counter(dict(zip(range(dimension), highest, strict=True))))
        nonempty = [orders for orders in candidates if orders]
        return functools.reduce(lambda a, b: a & b, nonempty) if nonempty else {}

    def factored(self) -> tuple[Response | None, Operator]:
        """Return the `Response` that is applied last, if there is one, and what comes before it."""
        return None, self

    def split_at(self, point: Point) -> Operator:
        """Return the same operator, for a field that may have a peak or a kink at `point`."""
        return jax.tree.map(
            lambda part: part.split_at(point) if isinstance(part, Response) else part,
            self,
            is_leaf=lambda part: isinstance(part, Response),
        )

    def __add__(self, other: Operator | ArrayLike) -> Operator:
        return Sum(self, as_operator(other))

    def __radd__(self, other: ArrayLike) -> Operator:
        return as_operator(other) + self

    def __sub__(self, other: Operator | ArrayLike) -> Operator:
        return self + -as_operator(other)

    def __rsub__(self, other: ArrayLike) -> Operator:
        return as_operator(other) + -self

    def __neg__(self) -> Operator:
        return Negated(self)

    def __mul__(self, coefficient: ArrayLike) -> Operator:
        return Scaled(_coefficient(coefficient), self)

    __rmul__ = __mul__

    def __truediv__(self, coefficient: ArrayLike) -> Operator:
        return self * (1.0 / _coefficient(coefficient))

    def __matmul__(self, other: Operator) -> Operator:
        other = as_operator(other)
        if isinstance(other, Identity):
            return self
        return other if isinstance(self, Identity) else Composed(self, other)

    def __pow__(self, power: int) -> Operator:
        power = _whole_number("An operator's power", power, OPERATOR_ORDER)
        return functools.reduce(Composed, [self] * power) if power else Identity()


class Identity(Operator):
    """The operator that leaves a field as it is."""

    def __call__(self, field: Field) -> Field:
        return field

    def terms(self, dimension: int) -> Terms:
        return {(0,) * dimension: 1.0}

    def orders(self) -> dict[int, int]:
        return {}


class Derivative(Operator):
    """The `order`-th partial derivative along `axis`, by nested `jax.grad`."""

    axis: int = eqx.field(static=True)
    order: int = eqx.field(static=True)

    def __init__(self, axis: int = 0, order: int = 1):
        self.axis = _whole_number("`axis`", axis)
        self.order = _whole_number("`order`", order, OPERATOR_ORDER)

    def __call__(self, field: Field) -> Field:
        def derivative(point: Point) -> Scalar:
            point = jnp.asarray(point, dtype=float)
            along = along_axis(field, point, self.axis)
            for _ in range(self.order):
                along = jax.grad(along)
            return along(point[self.axis])

        return derivative

    def terms(self, dimension: int) -> Terms:
        check_axis(self.axis, dimension)
        return {tuple(self.order * (axis == self.axis) for axis in range(dimension)): 1.0}

    def orders(self) -> dict[int, int]:
        return {self.axis: self.order}


class Shift(Operator):
    """u(p) to u(p + by), along `axis`. A negative `by` is a delay."""

    axis: int = eqx.field(static=True)
    by: Any

    def __init__(self, axis: int = 0, by: ArrayLike = 0.0):
        self.axis, self.by = _whole_number("`axis`", axis), _coefficient(by)

    def __call__(self, field: Field) -> Field:
        def shifted(point: Point) -> Scalar:
            point = jnp.asarray(point, dtype=float)
            return along_axis(field, point, self.axis)(point[self.axis] + self.by)

        return shifted


class Multiply(Operator):
    """u(p) to function(p) u(p): a coefficient that varies. `function` maps a point to a number."""

    function: Field

    def __init__(self, function: Field):
        self.function = as_pytree(function)

    def __call__(self, field: Field) -> Field:
        return lambda point: self.function(jnp.asarray(point, dtype=float)) * field(point)


class Response(Operator):
    """The solution of (d/dt + decay) x = u that is zero at `start` (Davies and Husmeier, eq. 2).

    It maps u to the integral from `start` to t of exp(-decay (t - s)) u(s) ds, along `axis`. The
    quadrature is accurate to 1e-8 for any decay, over windows of up to 50 lengthscales.
    """

    decay: Any
    axis: int = eqx.field(static=True)
    start: Any
    split: Any
    """Where the quadrature's two panels meet; None for the middle of the window."""

    def __init__(self, decay: ArrayLike, axis: int = 0, start: ArrayLike = 0.0):
        self.decay = _coefficient(decay)
        self.axis = _whole_number("`axis`", axis)
        self.start = _coefficient(start)
        self.split = None

    def __call__(self, field: Field) -> Field:
        def response(point: Point) -> Scalar:
            point = jnp.asarray(point, dtype=float)
            along, time = along_axis(field, point, self.axis), point[self.axis]
            window = self.window(point)
            return integrate(
                lambda lag: jnp.exp(-self.decay * lag) * along(time - lag),
                jnp.zeros_like(window),
                window,
                window / 2 if self.split is None else time - self.split,
                _RESPONSE_NODES,
            )

        return response

    def window(self, point: Point) -> Scalar:
        """Return how far back from `point` the input still counts."""
        return remembered(self.decay, point[self.axis] - self.start)

    def factored(self) -> tuple[Response | None, Operator]:
        return self, Identity()

    def split_at(self, point: Point) -> Operator:
        check_axis(self.axis, len(point))
        return eqx.tree_at(lambda r: r.split, self, point[self.axis], is_leaf=lambda x: x is None)


class Multiple(Operator):
    """A number times an operator."""

    coefficient: eqx.AbstractVar[Any]
    operator: eqx.AbstractVar[Operator]

    def __call__(self, field: Field) -> Field:
        applied = self.operator(field)
        return lambda point: self.coefficient * applied(point)

    def terms(self, dimension: int) -> Terms:
        terms = self.operator.terms(dimension)
        return {orders: self.coefficient * value for orders, value in terms.items()}

    def orders(self) -> dict[int, int]:
        return self.operator.orders()

    def factored(self) -> tuple[Response | None, Operator]:
        response, rest = self.operator.factored()
        return response, Scaled(self.coefficient, rest)


class Scaled(Multiple):
    """`coefficient * operator`."""

    coefficient: Any
    operator: Operator


class Negated(Multiple):
    """`-operator`. The sign is no leaf, so an optimiser cannot train it."""

    coefficient: ClassVar[float] = -1.0  # type: ignore[misc]
    operator: Operator

    def __init__(self, operator: Operator):
        self.operator = operator


class Sum(Operator):
    """`first + second`."""

    first: Operator
    second: Operator

    def __call__(self, field: Field) -> Field:
        first, second = self.first(field), self.second(field)
        return lambda point: first(point) + second(point)

    def terms(self, dimension: int) -> Terms:
        first, second = self.first.terms(dimension), self.second.terms(dimension)
        return collect([*first.items(), *second.items()])

    def orders(self) -> dict[int, int]:
        return Counter(self.first.orders()) | Counter(self.second.orders())


class Composed(Operator):
    """`outer @ inner`."""

    outer: Operator
    inner: Operator

    def __call__(self, field: Field) -> Field:
        return self.outer(self.inner(field))

    def terms(self, dimension: int) -> Terms:
        return multiply_terms(self.outer.terms(dimension), self.inner.terms(dimension))

    def orders(self) -> dict[int, int]:
        return Counter(self.outer.orders()) + Counter(self.inner.orders())

    def factored(self) -> tuple[Response | None, Operator]:
        response, rest = self.outer.factored()
        return response, Composed(rest, self.inner)


def along_axis(field: Field, point: Point, axis: int) -> Callable[[Scalar], Scalar]:
    """Return the field on the line through `point`, as a function of that axis's coordinate."""
    check_axis(axis, len(point))
    return lambda coordinate: field(jnp.where(jnp.arange(len(point)) == axis, coordinate, point))


def as_operator(value: Operator | ArrayLike) -> Operator:
    """Return an operator unchanged, and a number as that multiple of the identity."""
    return value if isinstance(value, Operator) else Identity() * value


def as_pytree(function: Any) -> Any:
    """Return a function that `jit` takes as an argument. A pytree keeps its own leaves."""
    if not callable(function):
        raise TypeError(f"Expected a function of points, but got {function!r}.")
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function


def multiply_terms(first: Terms, second: Terms) -> Terms:
    """Expand the composition of two expanded operators."""
    return collect(
        (tuple(m + n for m, n in zip(left, right, strict=True)), a * b)
        for left, a in first.items()
        for right, b in second.items()
    )


def check_axis(axis: int, dimension: int) -> None:
    """Refuse an axis that the points lack; JAX would clamp the index and pick another."""
    if axis >= dimension:
        raise ValueError(
            f"The operator acts along axis {axis}, but the points have {dimension} "
            f"coordinate(s). Use an axis from 0 to {dimension - 1}."
        )


def collect(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Sum the values that share a key."""
    terms: dict[Any, Any] = {}
    for orders, value in items:
        terms[orders] = terms[orders] + value if orders in terms else value
    return terms


def _coefficient(value: Any) -> Any:
    if isinstance(value, Operator):
        raise TypeError("`*` scales an operator by a number. Compose two operators with `A @ B`.")
    if callable(value):
        raise TypeError("For a coefficient that varies, write `Multiply(function) @ A`.")
    if isinstance(value, int | float):
        return float(value)
    value = jnp.asarray(value, dtype=float)
    if value.ndim:
        raise ValueError(f"A coefficient must be one number, but this one has shape {value.shape}.")
    return value


def _whole_number(name: str, value: Any, most: float = math.inf) -> int:
    if not isinstance(value, Integral) or int(value) < 0:
        raise ValueError(f"{name} must be a whole number, 0 or more, but is {value!r}.")
    if int(value) > most:
        raise ValueError(f"{name} is {value}, and the limit is {most}. Take fewer derivatives.")
    return int(value)
