"""What every model provides, and the noise parameters that all of them share."""

import abc
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np

from gpjax_pde.conversion import to_point_array
from gpjax_pde.errors import InputError, suggest
from gpjax_pde.process import Data, Process

Values = Mapping[str, Any]
Pairs = tuple[tuple[str, str], ...]


class Scale(NamedTuple):
    """What the data suggest of a parameter before any fit; its default prior is this lognormal."""

    median: float
    sigma: float
    common: float | None = None
    freedom: float | None = None
    """These two make it a `Pooled` prior."""
    signed: bool = False
    """Makes it a normal, with this mean and standard deviation."""
    shape: float | None = None
    """Makes it an inverse gamma, whose logarithm's mode is at `median`."""


class Model(eqx.Module):
    """A map from named parameters to a process.

    Attributes:
        noise: The parameter that holds each output's additive noise level, for the outputs whose
            level is inferred. Outputs may share one.
        background: Under Rocke-Durbin noise, the parameter that holds each measured output's c.
    """

    noise: Pairs = eqx.field(static=True, default=(), kw_only=True)
    background: Pairs = eqx.field(static=True, default=(), kw_only=True)

    @property
    @abc.abstractmethod
    def axes(self) -> tuple[str, ...]:
        """The coordinates' names."""

    @property
    @abc.abstractmethod
    def coefficients(self) -> tuple[str, ...]:
        """The equation's parameters that a prior may let be negative."""

    @property
    @abc.abstractmethod
    def lengthscales(self) -> tuple[str, ...]:
        """The kernels' lengthscales."""

    @property
    @abc.abstractmethod
    def outputs(self) -> tuple[str, ...]:
        """What can be measured or predicted, by the names that users know."""

    @property
    @abc.abstractmethod
    def equation(self) -> str:
        """The model as text, for the report."""

    @abc.abstractmethod
    def process(self, values: Values) -> Process:
        """Return the process at these values of all the parameters."""

    @abc.abstractmethod
    def structural_scales(self, data: Data, known: Mapping[str, float]) -> dict[str, Scale]:
        """Return the scale of each parameter but the noise's, given typical values for some."""

    @abc.abstractmethod
    def unidentified(self, data: Data, free: tuple[str, ...]) -> list[str]:
        """Return a warning for each way in which these data cannot determine `free`."""

    @property
    def gaussian(self) -> bool:
        """Whether the data are jointly Gaussian, so that the field can be integrated out."""
        return not self.background

    @property
    def frequencies(self) -> tuple[str, ...]:
        """The parameters that set a source's or a coefficient's period, and so have many modes."""
        return ()

    @property
    def is_constrained(self) -> bool:
        """Whether equations are imposed at collocation points."""
        return False

    @property
    def constraint_rows(self) -> int:
        """How many rows impose the constraints."""
        return 0

    def measurements(self, data: Data) -> dict[str, np.ndarray]:
        """Return the values of each measured output."""
        return {name: rows.values for name, rows in data.items()}

    def find(self, output: str, points: Any, replicate: Any) -> tuple[str, np.ndarray]:
        """Check a user's output and points, and `locate` them."""
        if output not in self.outputs:
            raise InputError(f"There is no output {output!r}. {suggest(output, self.outputs)}")
        points = np.asarray(to_point_array(points, self.axes))
        if not points.size or not np.isfinite(points).all():
            raise InputError(
                f"The points for {output} have shape {points.shape}. Give one or more rows of "
                f"finite, unmasked ({', '.join(self.axes)})."
            )
        return self.locate(output, points, replicate)

    def locate(self, output: str, points: np.ndarray, replicate: Any) -> tuple[str, np.ndarray]:
        """Return the process's own output and points for one of `outputs`."""
        return output, points

    @abc.abstractmethod
    def meshes(self, data: Data, count: int) -> dict[str, np.ndarray]:
        """Return the points at which to report each of the process's outputs."""

    def columns(self, output: str, points: np.ndarray) -> dict[str, Any]:
        """Invert `locate`: return the columns that name the points in a table."""
        return {**dict(zip(self.axes, points.T, strict=True)), "output": [output] * len(points)}

    def pinned(self, given: Mapping[str, Any]) -> dict[str, float]:
        """Return the parameters that are fixed unless `given` lists them, to identify the rest."""
        return {name: 0.0 for _, name in self.background}

    def signed(self, name: str) -> bool:
        """Return whether a parameter may be zero or negative."""
        return family_of(name) in (*self.coefficients, "c")

    def scales(self, data: Data, known: Mapping[str, float]) -> dict[str, Scale]:
        """Return the scale of every parameter. They follow any change of the data's units."""
        scales, measured = self.structural_scales(data, known), self.measurements(data)
        for name, outputs in self._noise_groups().items():
            own = [measured[output] for output in outputs]
            size = float(np.mean([np.std(values) or magnitude(values) for values in own]))
            scales[name] = Scale(0.1 * size, 2.0)
            if all(map(constant, own)):
                # Under a lognormal the level would sink into rounding. This prior holds it at a
                # thousandth of the values.
                size = float(np.mean([magnitude(values) for values in own]))
                scales[name] = Scale(1e-3 * size * (1 + sum(map(len, own)) / 2), 1.0, shape=2.0)
        if self.background:
            scales["sigma_mu"] = Scale(0.1, 1.0)
            scales |= {name: Scale(0.0, 1.0, signed=True) for _, name in self.background}
        return scales

    def guesses(
        self, data: Data, known: Mapping[str, float], fixed: Collection[str] = ()
    ) -> list[dict[str, float]]:
        """Return starts for the search of the modes, from long lengthscales to short ones.

        From a lengthscale that is too long, a search explains all fine structure as noise.
        `fixed` says which of the `known` values are certain.
        """
        typical = self.scales(data, known)
        guesses = []
        for factor in (1, 1 / 3, 1 / 9):
            shorter = {name: factor * typical[name].median for name in self.lengthscales}
            scales = self.scales(data, {**known, **shorter})
            guesses.append({name: scale.median for name, scale in scales.items()})
        return guesses

    def _noise_groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for output, name in self.noise:
            groups.setdefault(name, []).append(output)
        return groups


def constant(values: np.ndarray) -> bool:
    """Return whether there are several values, and all are the same."""
    return len(values) >= 3 and not np.ptp(values)


def magnitude(values: np.ndarray) -> float:
    """Return the root mean square, or 1 if all values are zero."""
    return float(np.sqrt(np.mean(values**2))) or 1.0


def far_from_zero(values: np.ndarray) -> bool:
    """Return whether values clearly vary about a level that is many times their spread."""
    return len(values) >= 5 and not constant(values) and 30 * np.std(values) < abs(np.mean(values))


def family_of(name: str) -> str:
    """Return `decay` for `decay[p21]`, and a name without brackets as it is."""
    return name.partition("[")[0]


def label_of(name: str) -> str:
    """Return `p21` for `decay[p21]`, and nothing for a name without brackets."""
    return name.partition("[")[2][:-1]
