"""A whole model as text describes it: axes, fields and their kernels, outputs and constraints."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpjax_pde.equations.parsing import Parser
from gpjax_pde.equations.tree import Node
from gpjax_pde.errors import suggest

KERNELS = ("rbf", "periodic", *(f"matern{n}2" for n in (1, 3, 5, 7, 9)))
_COLUMNS = (
    *("output", "value", "variance", "sd", "replicate", "pi"),
    *("mean", "row", "residual", "log_density", "weight", "pareto_k", "loo_status"),
)
_TAKEN = re.compile(r"amplitude(_\d+)?|lengthscale_.*|mean|noise|sigma_t|sigma_mu|chain|draw")


class KernelFactor(NamedTuple):
    """One of `KERNELS` on some axes, with the names of its parameters for each."""

    kind: str
    axes: tuple[int, ...]
    lengthscales: tuple[str, ...]
    periods: tuple[str, ...]


class KernelTerm(NamedTuple):
    """An amplitude squared, times factors. A field's kernel is the sum of its terms."""

    field: str
    amplitude: str
    factors: tuple[KernelFactor, ...]


class Constraint(NamedTuple):
    """An expression that is zero over the domain, or where the axes in `at` have these values."""

    name: str
    residual: Node
    at: tuple[tuple[int, float], ...]

    def restrict_box(self, box: Any) -> Any:
        """Return the face of an (axes, 2) array of ends on which the constraint holds."""
        face = box.copy()
        for axis, value in self.at:
            face[axis] = value
        return face


@dataclasses.dataclass(frozen=True)
class System:
    """Checked equations. Build one with `parse_system`."""

    axes: tuple[str, ...]
    fields: tuple[str, ...]
    kernels: tuple[KernelTerm, ...]
    outputs: tuple[tuple[str, Node], ...]
    constraints: tuple[Constraint, ...]
    lines: tuple[str, ...]
    """The equations as they were written."""

    @property
    def expressions(self) -> dict[str, Node]:
        """The outputs and the constraints, by name."""
        return dict(self.outputs) | {each.name: each.residual for each in self.constraints}

    @property
    def coefficients(self) -> tuple[str, ...]:
        """The parameters in the equations, in the order of their first use."""
        return Node("sum", None, (*self.expressions.values(),)).names("parameter")

    @property
    def lengthscales(self) -> dict[str, int]:
        """Each lengthscale's axis."""
        factors = [factor for term in self.kernels for factor in term.factors]
        return {k: axis for f in factors for k, axis in zip(f.lengthscales, f.axes, strict=True)}

    @property
    def periods(self) -> tuple[str, ...]:
        """The periodic kernels' periods."""
        return tuple(name for term in self.kernels for f in term.factors for name in f.periods)

    def of_field(self, name: str, field: str) -> str:
        """Return `name[field]`, or with only one field, `name`."""
        return _of_field(name, field, self.fields)


def parse_system(
    axes: Sequence[str],
    fields: Sequence[str],
    kernel: str | Mapping[str, str],
    outputs: Mapping[str, str],
    constraints: Sequence[tuple[str, Mapping[str, float]]] = (),
) -> System:
    """Parse and check the keys of a config's `[model]`; a constraint is its equation and `at`.

    Raises:
        ValueError: Naming the key, the term and the remedy.
    """
    _check_names(axes, fields, list(outputs))
    parsed: dict[str, Node] = {}
    parser = Parser(axes, fields, parsed)
    for name, text in outputs.items():
        with _at(f"outputs.{name}"):
            parsed[name] = _checked(parser.expression(text), outputs)
    lines, conditions = [f"{name} = {text}" for name, text in outputs.items()], []
    for number, (text, at) in enumerate(constraints, start=1):
        with _at(key := f"constraint {number}"):
            for axis in set(at) - set(axes):
                raise ValueError(f"`at` has no axis {axis!r}. {suggest(axis, axes)}")
            if key in outputs:
                raise ValueError("an output has this name; rename it")
            face = tuple(sorted((axes.index(axis), value) for axis, value in at.items()))
            conditions.append(Constraint(key, _checked(parser.equation(text), outputs), face))
        where = ", ".join(f"{axis} = {value:g}" for axis, value in at.items())
        lines.append(f"{text}, {'at ' + where if where else 'everywhere'}")
    terms = tuple(_kernels(kernel, axes, fields))
    system = System((*axes,), (*fields,), terms, (*parsed.items(),), (*conditions,), (*lines,))
    used = {field for node in system.expressions.values() for field in node.names("field")}
    for field in set(fields) - used:
        raise ValueError(f"fields: no equation uses {field!r}; use it or remove it")
    for name in set(system.coefficients) & {each.partition("[")[0] for each in system.periods}:
        raise ValueError(f"{name!r} is the kernel's parameter; rename the one in the equations")
    return system


@contextlib.contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _check_names(axes: Sequence[str], fields: Sequence[str], outputs: Sequence[str]) -> None:
    for name in (*axes, *fields):
        if not re.fullmatch(r"[^\W\d_]\w*", name) or name.lower() in _COLUMNS:
            raise ValueError(f"{name!r} cannot name an axis or a field; use a name such as x or u")
    # A table's headers and output names are read in any letter case.
    for names in ([*axes, *fields], [*map(str.lower, axes)], [k.lower().strip() for k in outputs]):
        for name, count in collections.Counter(names).items():
            if count > 1:
                raise ValueError(f"the name {name!r} is given twice, in some case; rename one")


def _checked(node: Node, outputs: Mapping[str, str]) -> Node:
    for name in node.names("parameter"):
        if name in outputs:
            raise ValueError(f"the output {name!r} is used before it is defined; move it up")
        if _TAKEN.fullmatch(name):
            raise ValueError(f"the name {name!r} is reserved; give this parameter another")
    if not node.has("field"):
        raise ValueError("it has no field; use a name that is in `fields`")
    return node


def _kernels(
    kernel: str | Mapping[str, str], axes: Sequence[str], fields: Sequence[str]
) -> Iterator[KernelTerm]:
    texts = dict.fromkeys(fields, kernel) if isinstance(kernel, str) else kernel
    for field in set(texts) - set(fields):
        raise ValueError(f"kernel: there is no field {field!r}. {suggest(field, fields)}")
    for field in fields:
        counts: collections.Counter[str] = collections.Counter()

        def name(stem: str, field: str = field, counts: dict[str, int] = counts) -> str:
            counts[stem] += 1
            return _of_field(stem + f"_{counts[stem]}" * (counts[stem] > 1), field, fields)

        for term in texts.get(field, "rbf").split("+"):
            amplitude, factors = name("amplitude"), []
            for kind, own in (_factor(text, axes) for text in term.split("*")):
                lengthscales = tuple(name(f"lengthscale_{axis}") for axis in own)
                periods = tuple(name(f"period_{axis}") for axis in own if kind == "periodic")
                factors.append(KernelFactor(kind, (*map(axes.index, own),), lengthscales, periods))
            yield KernelTerm(field, amplitude, tuple(factors))


def _factor(text: str, axes: Sequence[str]) -> tuple[str, list[str]]:
    if not (found := re.fullmatch(r"(\w+)(?:\((\w+(?:,\w+)*)\))?", "".join(text.split()))):
        raise ValueError(f'kernel: {text!r} is not of the form "matern52(x) * periodic(t) + rbf"')
    kind, own = found[1].lower(), found[2].split(",") if found[2] else list(axes)
    for name, choices in ((kind, KERNELS), *((axis, axes) for axis in own)):
        if name not in choices:
            raise ValueError(f"kernel: {name!r} is unknown; use one of {', '.join(choices)}")
    return kind, own


def _of_field(name: str, field: str, fields: Sequence[str]) -> str:
    return f"{name}[{field}]" if len(fields) > 1 else name
