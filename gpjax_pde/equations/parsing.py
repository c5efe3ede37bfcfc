"""From text to a tree, by `ast` and an allow-list. Nothing is ever passed to `eval`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from gpjax_pde import limits
from gpjax_pde.characters import ASCII_TRANSLATION
from gpjax_pde.equations.tree import ZERO, Node
from gpjax_pde.errors import suggest

FUNCTIONS: dict[str, Callable[[float], float]] = {
    "abs": abs,
    "arctan": math.atan,
    **{
        name: getattr(math, name)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "sqrt", "erf")
    },
}
OPERATORS = {
    "diff": "diff(u, x), diff(u, x, 2) or diff(u, x, y)",
    "delay": "delay(u, t, amount)",
    "shift": "shift(u, t, amount)",
    "response": "response(u, t, decay) or response(u, t, decay, start)",
}
ARITHMETIC: dict[str, Callable] = {
    "negative": operator.neg,
    "sum": operator.add,
    "product": operator.mul,
    "quotient": operator.truediv,
    "power": operator.pow,
}

_BINARY = {ast.Add: "sum", ast.Mult: "product", ast.Div: "quotient", ast.Pow: "power"}
_LAMBDA = "_lambda_"
"""Stands for `lambda`, a common name for a rate, which Python's grammar reserves."""


class Parser:
    """Reads expressions that are linear in the fields. Any other name is a parameter.

    Args:
        axes: The coordinates' names.
        fields: The fields' names.
        defined: Names that stand for whole expressions.

    Raises:
        ValueError: From `expression` and `equation`, quoting the term at fault.
    """

    def __init__(self, axes: Sequence[str], fields: Sequence[str], defined: Mapping[str, Node]):
        self.axes, self.fields, self.defined = axes, fields, defined

    def expression(self, text: str) -> Node:
        """Parse one side of an equation."""
        if len(text) > limits.LENGTH:
            raise ValueError(f"it has {len(text)} characters; shorten it to {limits.LENGTH}")
        text = text.translate(ASCII_TRANSLATION)
        if "=" in text:
            raise ValueError("it has an `=`; give an expression here, and equations as constraints")
        try:
            # The brackets let it run over several lines.
            tree = ast.parse("(" + re.sub(r"\blambda\b", _LAMBDA, text) + "\n)", mode="eval")
        except SyntaxError, RecursionError, MemoryError:
            raise ValueError(
                f"{text.strip()[:80]!r} is not an expression; check the brackets, and write "
                "every product with `*`"
            ) from None
        return self._node(tree.body, 0)

    def equation(self, text: str) -> Node:
        """Parse `left = right` into left - right."""
        if len(sides := re.split("==?", text)) != 2:
            raise ValueError("write it with one `=`, as in `diff(u, t) = -k * u`")
        left, right = map(self.expression, sides)
        return left if right == ZERO else Node("sum", None, (left, _negative(right)))

    def _node(self, syntax: ast.expr, depth: int) -> Node:
        too_deep = ValueError(f"it is nested over {limits.DEPTH} deep; simplify it")
        if depth > limits.DEPTH:
            raise too_deep
        node = self._read(syntax, lambda inner: self._node(inner, depth + 1))
        # A defined name brings its own depth.
        if node.depth > limits.DEPTH:
            raise too_deep
        if sum(1 for _ in node.walk()) > limits.NODES:
            raise ValueError(f"it has over {limits.NODES} operations; simplify it")
        if node.order > limits.ORDER:
            _refuse(syntax, f"takes over {limits.ORDER} derivatives; take fewer")
        _check_linear(syntax, node)
        return _folded(syntax, node)

    def _read(self, syntax: ast.expr, read: Callable[[ast.expr], Node]) -> Node:
        match syntax:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return Node("number", float(value) if value < 1e308 else math.inf)
            case ast.Name(id=name):
                return self._name(syntax, name.replace(_LAMBDA, "lambda"))
            case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
                return read(operand) if isinstance(sign, ast.UAdd) else _negative(read(operand))
            case ast.BinOp(op=ast.Sub(), left=left, right=right):
                return Node("sum", None, (read(left), _negative(read(right))))
            case ast.BinOp(op=ast.Pow(), left=ast.Name(id="e")):
                _refuse(syntax, "would make e a parameter; write exp(...), or rename it")
            case ast.BinOp(op=op, left=left, right=right) if type(op) in _BINARY:
                return Node(_BINARY[type(op)], None, (read(left), read(right)))
            case ast.BinOp(op=ast.BitXor()):
                _refuse(syntax, "has `^`; write a power with `**`")
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(syntax, name, arguments, read)
        _refuse(syntax, "is not allowed; use numbers, names, + - * / ** and functions such as diff")

    def _name(self, syntax: ast.expr, name: str) -> Node:
        if name in self.fields:
            return Node("field", name)
        if name in self.axes:
            return Node("axis", self.axes.index(name))
        if name in self.defined:
            return self.defined[name]
        if name.startswith("_") or name in (*FUNCTIONS, "diff"):
            _refuse(syntax, "cannot name a parameter; choose another name")
        field, _, along = name.rpartition("_")
        if field in self.fields and re.fullmatch(f"({'|'.join(self.axes)})+", along):
            _refuse(syntax, f"would be a parameter; write a derivative as {OPERATORS['diff']}")
        return Node("number", math.pi) if name == "pi" else Node("parameter", name)

    def _call(self, syntax: ast.expr, name: str, given: list[ast.expr], read: Callable) -> Node:
        if name not in (*FUNCTIONS, *OPERATORS):
            hint = suggest(name, [*OPERATORS, *FUNCTIONS]).removesuffix(".")
            if name in self.fields:
                hint = "Write a field without arguments; for a delay, " + OPERATORS["delay"]
            raise ValueError(f"there is no function {name!r}. {hint}")
        arguments = tuple(map(read, given))
        if name in FUNCTIONS:
            if len(arguments) != 1:
                _refuse(syntax, f"has {len(arguments)} arguments; give one")
            return Node("call", name, arguments)
        node = _derivative(arguments) if name == "diff" else self._along(name, arguments)
        if node is None:
            axes = ", ".join(self.axes)
            _refuse(syntax, f"is not of the form {OPERATORS[name]}, with an axis among {axes}")
        if name != "diff" and any(each.varies for each in node.arguments[1:]):
            _refuse(syntax, "has a number that varies; after the axis, use parameters and numbers")
        if name == "response" and node.arguments[0].has("response"):
            _refuse(syntax, "responds to a response; use another field and a constraint for one")
        return node

    def _along(self, name: str, arguments: tuple[Node, ...]) -> Node | None:
        if len(arguments) == 2 and arguments[1].kind != "axis":
            # Without an axis, it is time.
            axis = [at for at, own in enumerate(self.axes) if own == "t" or len(self.axes) == 1]
            arguments = (arguments[0], *(Node("axis", at) for at in axis), arguments[1])
        if not 3 <= len(arguments) <= 3 + (name == "response") or arguments[1].kind != "axis":
            return None
        operand, along, amount, *start = arguments
        if name == "delay":
            name, amount = "shift", _negative(amount)
        return Node(name, along.detail, (operand, amount, *start))


def _derivative(arguments: tuple[Node, ...]) -> Node | None:
    if not 2 <= len(arguments) <= 1 + 2 * limits.ORDER:
        return None
    node, *rest = arguments
    while rest:
        axis, order = rest.pop(0), 1.0
        if rest and rest[0].kind == "number":
            order = rest.pop(0).detail
        if axis.kind != "axis" or order < 0 or order % 1:
            return None
        node = Node("diff", (axis.detail, int(order)), (node,))
    return node


def _negative(node: Node) -> Node:
    return (
        Node("number", -node.detail) if node.kind == "number" else Node("negative", None, (node,))
    )


def _check_linear(syntax: ast.expr, node: Node) -> None:
    linear = [each.has("field") for each in node.arguments]
    product = node.kind == "product" and all(linear)
    quotient = node.kind == "quotient" and linear[1]
    if product or quotient or (node.kind in ("power", "call") and any(linear)):
        _refuse(syntax, "is nonlinear; only equations that are linear in the fields are supported")


def _folded(syntax: ast.expr, node: Node) -> Node:
    """Return an operation on numbers as its result, and refuse one that has none."""
    numbers: list[Any] = [each.detail if each.kind == "number" else None for each in node.arguments]
    if node.kind == "power" and abs(numbers[1] or 0) > limits.POWER:
        _refuse(syntax, f"has a huge power; use up to {limits.POWER}, or a number such as 1e40")
    if node.kind == "quotient" and numbers[1] == 0:
        _refuse(syntax, "divides by zero; correct it")
    if None not in numbers and node.kind in (*ARITHMETIC, "call"):
        function = FUNCTIONS[node.detail] if node.kind == "call" else ARITHMETIC[node.kind]
        try:
            node = Node("number", float(function(*numbers)))
        except ArithmeticError, TypeError, ValueError:
            node = Node("number", math.nan)
    if node.kind == "number" and not math.isfinite(node.detail):
        _refuse(syntax, "is not a finite real number; correct it")
    return node


def _refuse(syntax: ast.expr, reason: str) -> NoReturn:
    try:
        term = ast.unparse(syntax).replace(_LAMBDA, "lambda")
    except RecursionError, ValueError:
        term = "a term"
    raise ValueError(f"`{term[:80]}` {reason}")
