"""Guessing each parameter's size by dimensional analysis, for its default prior.

The terms of a sum are taken to be of one size, which for a measured output is that of its data.
A derivative divides by its axis's scale, and a function's argument is about 1. These are linear
equations in the sizes' logarithms, solved by substitution with the surest first.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from gpjax_pde.equations.system import System
from gpjax_pde.equations.tree import Node

_Size = dict[Node | None, float]
"""A log size: the multiple of each unknown's logarithm, and under None a constant."""


def guess_sizes(
    system: System,
    measured: Mapping[str, float],
    known: Mapping[str, float],
    amplitudes: Mapping[str, float],
    scales: Sequence[float],
    coordinates: Sequence[float],
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the size of each coefficient, and of each field. What nothing determines is 1.

    Args:
        system: The equations.
        measured: The size of each measured output.
        known: Typical values of some coefficients.
        amplitudes: Typical amplitudes of some fields, for those that are not measured directly.
        scales: The distance along each axis over which the fields change.
        coordinates: The size of each coordinate.
    """
    balance, outputs = _Balance(known, scales, coordinates), dict(system.outputs)
    order = sorted(measured, key=lambda name: len(outputs[name].names("parameter")))
    for name in order:
        if outputs[name].kind == "field":
            balance.size(outputs[name], _constant(measured[name]))
    for field, amplitude in amplitudes.items():
        balance.size(Node("field", field), _constant(amplitude))
    for name in order:
        balance.size(outputs[name], _constant(measured[name]))
    for node in (*(each.residual for each in system.constraints), *outputs.values()):
        balance.size(node)
    # A field that nothing else determines is as large as the data.
    for field in system.fields if order else ():
        balance.size(Node("field", field), _constant(measured[order[0]]))
    return (
        {name: balance.value(Node("parameter", name)) for name in system.coefficients},
        {name: balance.value(Node("field", name)) for name in system.fields},
    )


def uncertainty(system: System, name: str) -> float:
    """Return the standard deviation of a guess's logarithm. Derivatives make it less sure."""
    sigma = 2.0
    for node in system.expressions.values():
        shifts = [each.arguments[1] for each in node.walk() if each.kind == "shift"]
        if any(name in each.names("parameter") for each in shifts):
            return 1.0
    for _, node in system.outputs:
        terms = [term for term in _terms(node) if name in term.names("parameter")]
        sigma = max([sigma, *(1.0 + term.order for term in terms)])
    for constraint in system.constraints:
        if name in constraint.residual.names("parameter"):
            sigma = max(sigma, 1.0 + constraint.residual.order)
    return min(sigma, 4.0)


class _Balance:
    def __init__(
        self, known: Mapping[str, float], scales: Sequence[float], coordinates: Sequence[float]
    ):
        self.known, self.scales, self.coordinates = known, scales, coordinates
        self.solved: dict[Node, _Size] = {}

    def value(self, unknown: Node) -> float:
        return math.exp(max(-600, min(self._reduced({unknown: 1.0}).get(None, 0.0), 600)))

    def size(self, node: Node, target: _Size | None = None) -> _Size | None:
        """Return a node's size, or None for zero, having made its terms agree with `target`."""
        sizes = [size for term in _terms(node, self) if (size := self._of_term(term)) is not None]
        # Terms with the same unknowns add up, so a small one that is known says nothing.
        groups: dict[frozenset, list[float]] = {}
        for size in map(self._reduced, sizes):
            constant = size.pop(None, 0.0)
            groups.setdefault(frozenset(size.items()), []).append(constant)
        for unknowns in sorted(groups, key=len):
            top = max(groups[unknowns])
            total = top + math.log(sum(math.exp(each - top) for each in groups[unknowns]))
            size = {**dict(unknowns), None: total}
            self._equate(size, target := size if target is None else target)
        return target if groups else None

    def _of_term(self, node: Node) -> _Size | None:
        match node.kind, node.detail:
            case "number", value:
                return _constant(value)
            case "parameter", name if name in self.known:
                return _constant(self.known[name])
            case "parameter" | "field", _:
                return {node: 1.0}
            case "axis", axis:
                return _constant(self.coordinates[axis])
            case "diff", (axis, order):
                return _combined(self.size(node.arguments[0]), _constant(self.scales[axis]), -order)
            case "response", axis:
                operand, decay, *start = node.arguments
                self.size(decay, _constant(1 / self.scales[axis]))
                for each in start:
                    self.size(each, _constant(self.coordinates[axis]))
                return _combined(self.size(operand), _constant(self.scales[axis]), 1)
            case "product" | "quotient", _:
                first, second = map(self.size, node.arguments)
                return _combined(first, second, 1 if node.kind == "product" else -1)
            case "power", _ if node.arguments[1].kind == "number":
                return _combined({}, self.size(node.arguments[0]), node.arguments[1].detail)
            case "call", "sqrt" | "abs":
                return _combined({}, self.size(node.arguments[0]), 1 - (node.detail == "sqrt") / 2)
        self.size(node.arguments[-1], {})
        return self.size(node.arguments[0]) if node.kind == "power" else {}

    def _equate(self, first: _Size, second: _Size) -> None:
        gap = self._reduced(_combined(first, second, -1) or {})
        if unknowns := sorted(filter(None, gap), key=lambda node: (node.kind == "field", node)):
            weight = gap.pop(unknowns[0])
            self.solved[unknowns[0]] = {key: -value / weight for key, value in gap.items()}

    def _reduced(self, size: _Size) -> _Size:
        total: _Size = {}
        for key, value in size.items():
            own = self._reduced(self.solved[key]) if key in self.solved else {key: 1.0}
            total = _combined(total, own, value) or {}
        return total


def _terms(node: Node, balance: _Balance | None = None) -> Iterator[Node]:
    """Yield the terms of a sum, without their signs and shifts, which `balance` is told of."""
    if node.kind not in ("sum", "negative", "shift"):
        yield node
        return
    if node.kind == "shift" and balance is not None:
        balance.size(node.arguments[1], _constant(balance.scales[node.detail] / 4))
    for argument in node.arguments[: 1 + (node.kind == "sum")]:
        yield from _terms(argument, balance)


def _constant(value: float) -> _Size | None:
    return {None: math.log(abs(value))} if value else None


def _combined(first: _Size | None, second: _Size | None, power: float) -> _Size | None:
    """Return the size of first * second**power."""
    if first is None or second is None:
        return None
    total = {key: first.get(key, 0.0) + power * second.get(key, 0.0) for key in first | second}
    return {key: value for key, value in total.items() if key is None or abs(value) > 1e-9}
