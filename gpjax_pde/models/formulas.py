"""From an expression's tree to the operators, functions and kernels that it stands for."""

import functools
import operator as python
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from gpjax_pde.equations.parsing import ARITHMETIC
from gpjax_pde.equations.system import KernelFactor, KernelTerm
from gpjax_pde.equations.tree import Node
from gpjax_pde.kernels import RBF, Kernel, Matern, Periodic
from gpjax_pde.models.base import Values
from gpjax_pde.operators import (
    Derivative,
    Identity,
    Multiply,
    Operator,
    Point,
    Response,
    Scalar,
    Shift,
    collect,
)


class Scope(eqx.Module):
    """The numbers that expressions refer to: parameters, and where each axis's responses start."""

    values: Values
    starts: Any

    def known(self, node: Node) -> Any:
        """Return an expression without fields as a number, or if it varies, as a function."""
        if not node.varies:
            return self.evaluate(node, None)
        own = {name: self.values[name] for name in node.names("parameter")}
        return _Formula(node, Scope(own, self.starts))

    def operators(self, node: Node) -> dict[str, Operator]:
        """Return the operator that a linear expression applies to each field."""
        if node.kind == "field":
            return {node.detail: Identity()}
        if not node.has("field"):
            return {}
        if node.kind == "sum":
            return collect(item for each in node.arguments for item in self.operators(each).items())
        operand = next(each for each in node.arguments if each.has("field"))
        apply: Any = python.neg
        if node.kind in ("product", "quotient"):
            factor = node.arguments[operand is node.arguments[0]]
            if node.kind == "quotient":
                factor = Node("quotient", None, (Node("number", 1.0), factor))
            known = self.known(factor)
            apply = Multiply(known).__matmul__ if factor.varies else lambda each: each * known
        elif node.kind != "negative":
            apply = self._operator(node).__matmul__
        return {field: apply(each) for field, each in self.operators(operand).items()}

    def evaluate(self, node: Node, point: Any) -> Any:
        """Return the value at a point of an expression without fields."""
        match node.kind:
            case "number":
                return node.detail
            case "parameter":
                return self.values[node.detail]
            case "axis":
                return point[node.detail]
            case "diff" | "shift" | "response":
                return self._operator(node)(_Formula(node.arguments[0], self))(point)
        arguments = [self.evaluate(each, point) for each in node.arguments]
        if node.kind == "call":
            library = jax.scipy.special if node.detail == "erf" else jnp
            return getattr(library, node.detail)(*arguments)
        if node.kind == "power" and node.arguments[1].kind == "number" and not arguments[1] % 1:
            # As a float, the power of a negative number or of zero has no derivative.
            arguments[1] = int(arguments[1])
        return ARITHMETIC[node.kind](*arguments)

    def _operator(self, node: Node) -> Operator:
        if node.kind == "diff":
            return Derivative(*node.detail)
        amount, *start = (self.evaluate(each, None) for each in node.arguments[1:])
        if node.kind == "shift":
            return Shift(node.detail, amount)
        return Response(amount, node.detail, start[0] if start else self.starts[node.detail])


class _Formula(eqx.Module):
    node: Node = eqx.field(static=True)
    scope: Scope

    def __call__(self, point: Point) -> Scalar:
        return jnp.asarray(self.scope.evaluate(self.node, point), point.dtype)


def kernels_of(terms: Sequence[KernelTerm], dimension: int, values: Values) -> dict[str, Kernel]:
    """Return each field's kernel."""

    def factor(spec: KernelFactor, amplitude: Any) -> Kernel:
        lengthscales = [values[name] for name in spec.lengthscales]
        axes = None if spec.axes == tuple(range(dimension)) else spec.axes
        if spec.kind == "rbf":
            return RBF(lengthscales, amplitude, axes=axes)
        if spec.kind == "periodic":
            return Periodic([values[k] for k in spec.periods], lengthscales, amplitude, axes=axes)
        return Matern(int(spec.kind[-2]) / 2, lengthscales, amplitude, axes=axes)

    def product(term: KernelTerm) -> Kernel:
        amplitudes = [values[term.amplitude], *[1.0] * (len(term.factors) - 1)]
        return functools.reduce(python.mul, map(factor, term.factors, amplitudes, strict=True))

    return collect((term.field, product(term)) for term in terms)
