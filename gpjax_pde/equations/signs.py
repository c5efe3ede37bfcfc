"""The coefficients that the form of the equations requires to be positive."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gpjax_pde.equations.system import System
from gpjax_pde.equations.tree import Node


class _Term(NamedTuple):
    """One term of a linear expression, with its brackets expanded."""

    sign: int
    """The term's sign when all its factors are positive."""
    factors: tuple[str, ...]
    """The parameters that multiply or divide the whole term."""
    field: str
    derivative_axes: tuple[int, ...]
    """The axis of each derivative: (0, 0) for the second derivative along axis 0."""


def find_positive_coefficients(system: System) -> set[str]:
    """Return the diffusivities, delays, decays of a response, and arguments of roots and logs."""
    names: set[str] = set()
    for expression in system.expressions.values():
        names.update(_find_diffusivities(expression))
        for node in expression.walk():
            if (argument := _get_positive_argument(node)) is not None:
                sign, factors = _factorize(argument)
                names.update(factors if sign > 0 else ())
    return names


def _get_positive_argument(node: Node) -> Node | None:
    match node:
        case Node("call", "log" | "sqrt", (argument,)) | Node("response", _, (_, argument, *_)):
            return argument
        case Node("power", _, (base, exponent)) if exponent.kind != "number" or exponent.detail % 1:
            return base
        case Node("shift", _, (_, Node("negative", _, (delay,)))):
            return delay
    return None


def _find_diffusivities(expression: Node) -> Iterator[str]:
    """Yield D in `u_t = D u_xx` or `u_tt = D u_xx`, which is ill-posed for a negative D."""
    terms = list(_expand_terms(expression))
    for diffusion, evolution in itertools.permutations(terms, 2):
        space, time = diffusion.derivative_axes, evolution.derivative_axes
        is_diffusion = len(space) == 2 and space[0] == space[1]
        is_evolution = len(set(time)) == 1 and time[0] not in space and not evolution.factors
        is_well_posed = diffusion.sign != evolution.sign
        if is_diffusion and is_evolution and is_well_posed and diffusion.field == evolution.field:
            yield from diffusion.factors


def _expand_terms(node: Node) -> Iterator[_Term]:
    if node.kind == "field":
        yield _Term(1, (), node.detail, ())
        return
    sign, factors = _factorize(node)
    axes = (node.detail[0],) * node.detail[1] if node.kind == "diff" else ()
    for operand in (argument for argument in node.arguments if argument.has("field")):
        for term in _expand_terms(operand):
            yield _Term(
                sign * term.sign, factors + term.factors, term.field, axes + term.derivative_axes
            )


def _factorize(node: Node) -> tuple[int, tuple[str, ...]]:
    """Return a product's sign and its parameters, without descending into operands with fields."""
    if node.kind == "parameter":
        return 1, (node.detail,)
    if node.kind == "number":
        return (-1 if node.detail < 0 else 1), ()
    sign = -1 if node.kind == "negative" else 1
    factors: tuple[str, ...] = ()
    if node.kind in ("negative", "product", "quotient"):
        for argument in node.arguments:
            if not argument.has("field"):
                argument_sign, argument_factors = _factorize(argument)
                sign *= argument_sign
                factors += argument_factors
    return sign, factors
