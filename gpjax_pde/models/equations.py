"""Any linear equations between fields, as a config's text gives them."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import equinox as eqx
import numpy as np

from gpjax_pde.equations.sizes import guess_sizes, uncertainty
from gpjax_pde.equations.system import System
from gpjax_pde.equations.tree import Node
from gpjax_pde.errors import listed
from gpjax_pde.models.base import Model, Scale, Values, family_of, far_from_zero, magnitude
from gpjax_pde.models.collocation import Collocation
from gpjax_pde.models.formulas import Scope, kernels_of
from gpjax_pde.process import Data, MultiOutputGP, Multiplicative, count_rows, grid


class Equations(Model):
    """Outputs and constraints that are linear in independent fields.

    Attributes:
        domain: Each axis's ends. Constraints hold there, and responses start at the lower one.
        means: Whether the fields have constant means, as parameters.
        collocation: The constraints' rows. Without them, the process is not constrained.
    """

    system: System = eqx.field(static=True)
    domain: np.ndarray
    means: bool = eqx.field(static=True, default=False)
    collocation: Collocation | None = None

    @property
    def axes(self) -> tuple[str, ...]:
        return self.system.axes

    @property
    def coefficients(self) -> tuple[str, ...]:
        return self.system.coefficients

    @property
    def lengthscales(self) -> tuple[str, ...]:
        return tuple(self.system.lengthscales)

    @property
    def amplitudes(self) -> tuple[str, ...]:
        """The amplitude of each term of each field's kernel."""
        return tuple(term.amplitude for term in self.system.kernels)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(dict(self.system.outputs))

    @property
    def equation(self) -> str:
        return "\n".join(self.system.lines)

    @property
    def frequencies(self) -> tuple[str, ...]:
        phases = [
            node.arguments[0]
            for expression in self.system.expressions.values()
            for node in expression.walk()
            if node.kind == "call" and node.detail in ("sin", "cos")
        ]
        products = [
            node
            for phase in phases
            for node in phase.walk()
            if node.kind in ("product", "quotient") and node.has("axis")
        ]
        return Node("sum", None, tuple(products)).names("parameter")

    @property
    def is_constrained(self) -> bool:
        return self.collocation is not None

    @property
    def constraint_rows(self) -> int:
        return count_rows(self.collocation.rows) if self.collocation else 0

    def process(self, values: Values) -> MultiOutputGP:
        system, scope = self.system, Scope(values, self.domain[:, 0])
        kernels = kernels_of(system.kernels, len(self.axes), values)
        outputs = {name: scope.operators(node) for name, node in system.expressions.items()}
        sources = {name: node.source() for name, node in system.expressions.items()}
        noise = {output: values[name] for output, name in self.noise}
        if (collocation := self.collocation) is not None:
            reference = kernels_of(system.kernels, len(self.axes), collocation.reference)
            both = MultiOutputGP(reference, outputs), MultiOutputGP(kernels, outputs)
            noise |= {name: collocation.slack(name, *both) for name in collocation.rows}
        background = {output: values[name] for output, name in self.background}
        return MultiOutputGP(
            kernels,
            outputs,
            noise,
            Multiplicative(values["sigma_mu"], background) if background else None,
            mean={field: values[name] for field, name in self._means().items()},
            sources={name: scope.known(node) for name, node in sources.items() if node},
            constraints=collocation.rows if collocation else None,
        )

    def referred_to(self, typical: Mapping[str, float], jitter: float) -> Equations:
        """Return the model with its constraints' slack scaled to these values of the kernels."""
        names = (*self.amplitudes, *self.lengthscales, *self.system.periods)
        collocation = Collocation((), {}, jitter, {name: typical[name] for name in names})
        return dataclasses.replace(self, collocation=collocation)

    def collocated(self, counts: Sequence[int]) -> Equations:
        """Return the model with this many collocation points along each axis."""
        where = self.system.constraints, np.array(self.domain)
        collocation = cast(Collocation, self.collocation).with_counts(counts, *where)
        return dataclasses.replace(self, collocation=collocation)

    def meshes(self, data: Data, count: int) -> dict[str, np.ndarray]:
        return dict.fromkeys(self.outputs, grid(np.array(self.domain), count))

    def pinned(self, given: Mapping[str, Any]) -> dict[str, float]:
        return super().pinned(given) | dict.fromkeys(self._means().values(), 0.0)

    def signed(self, name: str) -> bool:
        return family_of(name) == "mean" or super().signed(name)

    def unidentified(self, data: Data, free: tuple[str, ...]) -> list[str]:
        if len(data) != 1 or self.system.constraints:
            return []
        node = self.system.expressions[measured := next(iter(data))]
        source = node.source()
        seen = source.names("parameter") if source else ()
        if not (names := [k for k in self.coefficients if k in free and k not in seen]):
            return []
        return [
            f"Only {measured} is measured, so the data say little or nothing about "
            f"{listed(names)}. Fix them in [parameters], or add another output or a constraint."
        ]

    def structural_scales(self, data: Data, known: Mapping[str, float]) -> dict[str, Scale]:
        system, (low, high) = self.system, np.array(self.domain).T
        quarters = [float(span) / 4 or 1.0 for span in high - low]
        first = {axis: name for name, axis in reversed(system.lengthscales.items())}
        terms = system.kernels[::-1]
        (coefficients, fields), (uncentred, _) = (
            guess_sizes(
                system,
                {name: self._size(name, rows.values, means) for name, rows in data.items()},
                known,
                {term.field: known[term.amplitude] for term in terms if term.amplitude in known},
                [known.get(first.get(axis, ""), quarter) for axis, quarter in enumerate(quarters)],
                [magnitude(ends) for ends in np.array(self.domain)],
            )
            for means in (known, {})
        )
        # A coefficient may balance a field's swing or its whole value, so its prior spans both.
        gaps = {k: math.log(uncentred[k] / size) / 2 for k, size in coefficients.items()}
        return {
            **{
                name: Scale(
                    size * math.exp(gaps[name]), math.hypot(uncertainty(system, name), gaps[name])
                )
                for name, size in coefficients.items()
            },
            **{term.amplitude: Scale(fields[term.field], 1.5) for term in system.kernels},
            **{
                name: self._lengthscale(known.get(name), quarters[axis], name)
                for name, axis in system.lengthscales.items()
            },
            **{name: Scale(known.get(name, np.nan), 1.0) for name in system.periods},
            **{k: Scale(known.get(k, np.nan), 1.0, signed=True) for k in self._means().values()},
        }

    def guesses(
        self, data: Data, known: Mapping[str, float], fixed: Collection[str] = ()
    ) -> list[dict[str, float]]:
        # The priors' centres are a start of their own, and these follow the data.
        used = (*fixed, *self.lengthscales, *self.system.periods, *self._means().values())
        known = {name: known[name] for name in used if name in known}
        guesses, means = super().guesses(data, known), self._means().values()
        if not any(known.get(name) for name in means):
            return guesses
        # A coefficient that balances a field's whole value has its mode far from those.
        whole = super().guesses(data, {k: v for k, v in known.items() if k not in means})
        pairs = zip(guesses, whole, strict=True)
        return [own | {k: other[k] for k in self.coefficients} for own, other in pairs] + guesses

    def _lengthscale(self, known: float | None, quarter: float, name: str) -> Scale:
        # A field's later lengthscales on an axis are shorter, which tells its terms apart.
        if family_of(name).removeprefix("lengthscale_") not in self.axes:
            quarter /= 3
        if not self.system.constraints:
            return Scale(known or quarter, 1.0)
        # Constraints can leave a lengthscale undetermined, and every short one that its prior
        # allows would need collocation points. This prior has a light tail on that side.
        return Scale(known or 2 * quarter, 1.0, shape=2.0)

    def _means(self) -> dict[str, str]:
        return {f: self.system.of_field("mean", f) for f in self.system.fields if self.means}

    def _size(self, output: str, values: np.ndarray, known: Mapping[str, float]) -> float:
        """Return the size of an output's values, less what the `known` means explain."""
        node = self.system.expressions[output]
        means = {field: known.get(name, 0.0) for field, name in self._means().items()}
        if node.kind == "field":
            return magnitude(values - means.get(node.detail, 0.0))
        explained = any(means.get(field) for field in node.names("field")) and far_from_zero(values)
        return magnitude(values - explained * values.mean())
