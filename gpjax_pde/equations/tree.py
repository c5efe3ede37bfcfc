"""The tree that an expression is parsed into, and questions about it."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Node(NamedTuple):
    """One operation. It can be hashed, so compiled code is shared between equal equations.

    | `kind` | `detail` | `arguments` |
    |---|---|---|
    | number, parameter, axis, field | The number, the name, or the axis's index | |
    | negative | | One |
    | sum, product, quotient, power | | Two |
    | call | The function's name | One |
    | diff | The axis's index, and the order | The operand |
    | shift | The axis's index | The operand, the amount |
    | response | The axis's index | The operand, the decay, and perhaps the start |
    """

    kind: str
    detail: Any = None
    arguments: tuple[Node, ...] = ()

    def walk(self) -> Iterator[Node]:
        """Yield this node and all below it, from left to right."""
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    def names(self, kind: str) -> tuple[Any, ...]:
        """Return the parameters or the fields, in the order of their first use."""
        return tuple(dict.fromkeys(node.detail for node in self.walk() if node.kind == kind))

    def has(self, *kinds: str) -> bool:
        """Return whether any node is of one of these kinds."""
        return any(node.kind in kinds for node in self.walk())

    @property
    def varies(self) -> bool:
        """Whether it depends on the point."""
        return self.has("axis", "field", "diff", "shift", "response")

    @property
    def order(self) -> int:
        """The most derivatives in any one term."""
        own = self.detail[1] if self.kind == "diff" else 0
        return own + max((argument.order for argument in self.arguments), default=0)

    @property
    def depth(self) -> int:
        """The levels of operations below it."""
        return max((1 + argument.depth for argument in self.arguments), default=0)

    def source(self) -> Node | None:
        """Return what is left of a linear expression when every field is zero, if anything."""
        if not self.has("field"):
            return None if self == ZERO else self
        if self.kind == "field":
            return None
        left = [each.source() if each.has("field") else each for each in self.arguments]
        if self.kind == "sum" and None in left:
            return next((each for each in left if each not in (None, ZERO)), None)
        return None if None in left else self._replace(arguments=tuple(filter(None, left)))


ZERO = Node("number", 0.0)
