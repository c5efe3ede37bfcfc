"""Any operator as a sum of parts that the fast paths can evaluate.

Varying coefficients are moved to the outside by Leibniz's rule, shifts next, and derivatives
through responses. What remains inside each part has constant coefficients.
"""

import functools
import itertools
import math
import operator as python
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gpjax_pde.operators import (
    Composed,
    Derivative,
    Field,
    Identity,
    Multiple,
    Multiply,
    NoExpansionError,
    Operator,
    Point,
    Response,
    Scalar,
    Shift,
    Sum,
    Terms,
    check_axis,
    collect,
)


class Part(NamedTuple):
    """The operator that maps u to weight(p) (operator u)(p + shift)."""

    operator: Operator
    shift: Mapping[int, Any]
    """By axis; an axis that is left out is not shifted."""
    weight: Field | None = None


def parts_of(operator: Operator, dimension: int) -> list[Part]:
    """Return parts that add up to `operator`. One that cannot be taken apart stays whole."""
    match operator:
        case _ if is_differential(operator):
            pass
        case Shift(axis=axis, by=by):
            check_axis(axis, dimension)
            return [Part(Identity(), {axis: by})]
        case Multiply(function=function):
            return [Part(Identity(), {}, function)]
        case Multiple(coefficient=c, operator=inner):
            return [p._replace(operator=p.operator * c) for p in parts_of(inner, dimension)]
        case Sum(first=first, second=second):
            return _merged(parts_of(first, dimension) + parts_of(second, dimension))
        case Composed(outer=outer, inner=inner):
            pairs = itertools.product(parts_of(outer, dimension), parts_of(inner, dimension))
            try:
                return _merged([p for a, b in pairs for p in _composed(a, b, dimension)])
            except NoExpansionError:
                pass
    return [Part(operator, {})]


def is_differential(operator: Operator) -> bool:
    """Return whether it is a sum of derivatives with constant coefficients, and so has `terms`."""
    match operator:
        case Multiple(operator=inner):
            return is_differential(inner)
        case Sum(first=first, second=second) | Composed(outer=first, inner=second):
            return is_differential(first) and is_differential(second)
    return type(operator).terms is not Operator.terms


def expand_custom_operators(operator: Operator, dimension: int) -> Operator | None:
    """Replace each part that has `terms` but no `orders` by the equivalent sum of `Derivative`s.

    Returns:
        The operator, whose `orders` are now exact for `dimension`; None if it has no such part.
    """

    def is_custom(node: Any) -> bool:
        inherits_orders = isinstance(node, Operator) and type(node).orders is Operator.orders
        return inherits_orders and is_differential(node)

    leaves, structure = jax.tree.flatten(operator, is_leaf=is_custom)
    if not any(map(is_custom, leaves)):
        return None
    expanded = [_from_terms(leaf.terms(dimension)) if is_custom(leaf) else leaf for leaf in leaves]
    return jax.tree.unflatten(structure, expanded)


def moved(points: Any, shift: Mapping[int, Any]) -> Any:
    """Return one point or many, shifted."""
    if not shift:
        return points
    offset = jnp.array([shift.get(axis, 0.0) for axis in range(points.shape[-1])])
    return points + jnp.broadcast_to(offset, points.shape)


def _merged(parts: list[Part]) -> list[Part]:
    plain, others = [], []
    for part in parts:
        if part.weight is None and not part.shift and is_differential(part.operator):
            plain.append(part.operator)
        else:
            others.append(part)
    return [Part(functools.reduce(Sum, plain), {}), *others] if plain else others


def _composed(outer: Part, inner: Part, dimension: int) -> list[Part]:
    shift = collect([*outer.shift.items(), *inner.shift.items()])
    if not is_differential(outer.operator):
        return [Part(_past(outer.operator, inner) @ inner.operator, shift, outer.weight)]
    if inner.weight is None:
        operators = _differentiated(outer.operator, inner.operator, dimension)
        return [Part(each, shift, outer.weight) for each in operators]
    # Leibniz's rule: for each derivative of u, the operator that is left for the weight.
    shares: dict[tuple[int, ...], Terms] = {}
    for orders, coefficient in outer.operator.terms(dimension).items():
        for kept in itertools.product(*(range(n + 1) for n in orders)):
            left = tuple(map(python.sub, orders, kept, strict=True))
            ways = math.prod(map(math.comb, orders, kept, strict=True))
            shares.setdefault(kept, {})[left] = ways * coefficient
    return [
        Part(each, shift, _weighted(outer, _from_terms(share)(inner.weight)))
        for kept, share in shares.items()
        for each in _differentiated(_from_terms({kept: 1.0}), inner.operator, dimension)
    ]


def _past(operator: Operator, inner: Part) -> Operator:
    """Return what `operator` becomes when the shift of `inner` is moved outside it."""
    if inner.weight is None and not inner.shift:
        return operator
    response, rest = operator.factored()
    if inner.weight is not None or response is None or not is_differential(rest):
        raise NoExpansionError
    start = response.start + inner.shift.get(response.axis, 0.0)
    return Response(response.decay, response.axis, start) @ rest


def _differentiated(outer: Operator, inner: Operator, dimension: int) -> list[Operator]:
    """Return operators that add up to `outer @ inner`, using d/dt R = 1 - decay R."""
    response, rest = inner.factored()
    if response is None:
        return [outer @ inner]
    check_axis(axis := response.axis, dimension)
    through, direct = [], []
    for orders, coefficient in outer.terms(dimension).items():
        for n in reversed(range(orders[axis])):
            direct.append(((*orders[:axis], n, *orders[axis + 1 :]), coefficient))
            coefficient = -response.decay * coefficient
        through.append(((*orders[:axis], 0, *orders[axis + 1 :]), coefficient))
    responding = response @ (_from_terms(collect(through)) @ rest)
    return [responding, _from_terms(collect(direct)) @ rest] if direct else [responding]


def _from_terms(terms: Terms) -> Operator:
    def mixed(orders: tuple[int, ...]) -> Operator:
        derivatives = (Derivative(axis, n) for axis, n in enumerate(orders) if n)
        return functools.reduce(python.matmul, derivatives, Identity())

    return functools.reduce(Sum, (mixed(orders) * c for orders, c in terms.items()))


def _weighted(outer: Part, weight: Field) -> Field:
    def combined(point: Point) -> Scalar:
        value = weight(moved(point, outer.shift))
        return value if outer.weight is None else value * outer.weight(point)

    return combined
