"""Planners for the solvers that keep their rows: the genes', and any with Rocke-Durbin noise.

Their bases form a ladder. A rung is taken when one two rungs higher gives the same likelihood.
"""

import abc
import math
from typing import cast

import numpy as np

from gpjax_pde.errors import InputError
from gpjax_pde.inference.devices import memory
from gpjax_pde.inference.modes import Mode, outline
from gpjax_pde.inference.planning import (
    MARGIN,
    OUTLINE_DROP,
    RIVALRY,
    ROUNDS,
    Plan,
    Planner,
    objective,
)
from gpjax_pde.inference.reduction import MAX_BASIS, MAX_ERROR, hardest
from gpjax_pde.inference.settings import GeneSettings
from gpjax_pde.inference.target import Target
from gpjax_pde.models.base import Model, family_of
from gpjax_pde.models.transcription import Transcription
from gpjax_pde.process import Data, Observations
from gpjax_pde.regulation import EXPRESSION, TIME
from gpjax_pde.solvers.base import Solver
from gpjax_pde.solvers.basis import BasisError, rounded_up
from gpjax_pde.solvers.dense import DenseExpansion
from gpjax_pde.solvers.genes import ExactGeneSolver, GeneExpansion, activity_axis, window_of
from gpjax_pde.solvers.latent import Expansion, LatentSolver
from gpjax_pde.solvers.projection import BYTES_A_FEATURE, FieldExpansion
from gpjax_pde.solvers.selection import Ranking

_GENE_SIZES = (16, 24, 36, 54, 80, 120, 180, 270, 400)
_LINEAR_STEPS, _SATURATING_STEPS = 1, 4


def planner_for(model: Model) -> type[Planner]:
    """Return the kind of planner that a model needs."""
    if isinstance(model, Transcription):
        return GenePlanner
    return Planner if model.gaussian else NoisyFieldPlanner


class LadderPlanner(Planner, abc.ABC):
    """Climbs the ladder until the error on the posterior's outline is small."""

    rung = 0

    @abc.abstractmethod
    def _expansion(self, rung: int, positions: np.ndarray) -> Expansion:
        """Return the basis on a rung, for parameters like `positions`."""

    def errors(self, target: Target, positions: np.ndarray) -> tuple[np.ndarray, str]:
        reference = self._on(self._expansion(self.rung + 2, positions))
        errors = abs(target.log_likelihoods(positions) - reference.log_likelihoods(positions))
        name = f"a basis of {reference.solver.basis_size} functions"
        return np.nan_to_num(errors, nan=np.inf), name

    def _reduced(self, starts: np.ndarray, tolerance: float, also: np.ndarray) -> Plan:
        self.rung += bool(len(also))
        positions = np.concatenate([starts, also])
        for _ in range(ROUNDS):
            target = self._on(self._expansion(self.rung, positions))
            modes = self._modes(target, list(starts), RIVALRY)
            starts = np.array([mode.position for mode in modes])
            positions = np.concatenate([starts, also, *self._outlines(target, modes)])
            errors = self.errors(target, positions)[0]
            if not self.settings.samples:
                # A lesser optimum need only be right enough to stay the lesser.
                errors[: len(modes)] -= [modes[0].value - mode.value for mode in modes]
            if (error := errors.max()) <= tolerance:
                size = target.solver.basis_size
                self.log.append(f"Built a basis of {size} functions for {self.rows} rows.")
                return Plan(target, modes)
            self.rung += 1
        raise BasisError(f"its error in the log likelihood stays at {error:.2g}")

    def _on(self, expansion: Expansion) -> Target:
        return self.target.on(self._solver(expansion))

    def _solver(self, expansion: Expansion) -> LatentSolver:
        model = self.target.model
        steps = _SATURATING_STEPS if getattr(model, "saturating", False) else _LINEAR_STEPS
        # A sampler needs only a rough approximation, but an estimate depends on it.
        steps *= 1 if self.settings.samples else 2
        return LatentSolver(expansion, 0 if model.gaussian else steps)

    def _exact(self, data: Data) -> Solver:
        return self._solver(DenseExpansion(data))


class NoisyFieldPlanner(LadderPlanner):
    """For a field under differential operators, with Rocke-Durbin noise."""

    def _expansion(self, rung: int, positions: np.ndarray) -> Expansion:
        gps = self.target.processes(positions)
        # The basis is ranked as for Gaussian noise of each row's own size.
        gp, data = gps[0], {}
        if gp.given:
            raise BasisError("there are constraints, and the noise is not Gaussian")
        for name, rows in self.data.items():
            noise = gp.noise_of(name, rows)
            variances = noise.variance(noise.level(rows.values)) / gp.noise[name] ** 2
            data[name] = Observations(rows.points, rows.values, variances)
        ranking = Ranking(data, gps, margin=1.0 if self.rung else MARGIN)
        size = rounded_up(ranking.size_for(MAX_ERROR / 5**rung), 8)
        if size > MAX_BASIS or BYTES_A_FEATURE * size * self.rows > memory():
            raise BasisError(f"it needs {size} basis functions at each of {self.rows} rows")
        return FieldExpansion(self.data, ranking.basis(size))


class GenePlanner(LadderPlanner):
    """For the transcription model. Its rungs have fixed sizes, so that fits share compiled code."""

    def first(self) -> Plan:
        rows = self.data[EXPRESSION]
        if self.settings.solver == "dense":
            return self._dense("the config asks for it")
        if not rows.variances.all():
            return self.fall_back("some rows have zero variance")
        starts = np.array(self.starts)
        # The search must be able to see whatever the sampling resolves, or it would call it noise.
        lowest = _rung_for(cast(GeneSettings, self.settings).basis)
        self.rung = max(lowest, min(_rung_for(len(np.unique(rows.points[:, TIME]))), 5))
        if self.rung > lowest + 1:
            target = self._on(self._expansion(self.rung, starts[:1]))
            starts = np.array([mode.position for mode in self._modes(target, self.starts, RIVALRY)])
            spans = [window_of(rows, gp) / gp.kernel.lengthscale for gp in target.processes(starts)]
            self.rung = int(np.clip(_rung_for(4 + 2 * max(spans)), lowest, self.rung))
        # The posterior's tails bend away from its outline, so a margin is taken where it is cheap.
        return self.reduced(starts, tolerance=MAX_ERROR / (25 if self.rung < 2 else 2))

    def hardest(self, positions: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
        extremes = [end(positions[:, at], 1) for at in self._families() for end in (np.min, np.max)]
        return positions[hardest(np.reshape(extremes, (-1, len(positions))).T, log_densities)]

    def _outlines(self, target: Target, modes: list[Mode]) -> list[np.ndarray]:
        shared = [members[0] for members in self._families() if len(members) == 1]
        if not self.settings.samples or not shared:
            return []
        return [outline(objective(target), mode, OUTLINE_DROP, shared) for mode in modes]

    def _families(self) -> list[np.ndarray]:
        families = np.array([family_of(name) for name in self.target.space.names])
        return [np.flatnonzero(families == each) for each in np.unique(families)]

    def _expansion(self, rung: int, positions: np.ndarray) -> Expansion:
        if rung >= len(_GENE_SIZES):
            raise BasisError(f"the activity needs over {_GENE_SIZES[-3]} basis functions")
        rows, gps = self.data[EXPRESSION], self.target.processes(positions)
        window = window_of(rows, gps[0])
        # Rounded up to a power of 100, so that the table's shape seldom changes.
        speed = min(max(gp.decay.max() for gp in gps) * window, 1e12)
        fastest = 100 ** math.ceil(math.log(max(speed, 1.0), 100)) / window
        return GeneExpansion(rows, gps[0], activity_axis(window, _GENE_SIZES[rung]), fastest)

    def _dense(self, reason: str) -> Plan:
        if getattr(self.target.model, "saturating", False):
            remedy = "Give the lengthscale a prior that keeps it above the spacing of the times."
            if self.settings.solver == "dense":
                remedy = 'Set [inference] solver = "auto".'
            elif not self.data[EXPRESSION].variances.all():
                remedy = "Give every row a positive variance."
            raise InputError(
                f"The fit needs the dense solver ({reason}), but the Michaelis-Menten response "
                f"has none. {remedy}"
            )
        return super()._dense(reason)

    @property
    def _pilot_modes(self) -> list[np.ndarray]:  # type: ignore[override]
        return self.starts

    def _exact(self, data: Data) -> Solver:
        if not self.target.model.gaussian:
            return super()._exact(data)
        return ExactGeneSolver(data[EXPRESSION], self.target.typical(np.array(self.starts)))


def _rung_for(size: float) -> int:
    return int(np.searchsorted(_GENE_SIZES, size))
