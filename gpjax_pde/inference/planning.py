"""Choosing a solver and finding the modes, each of which needs the other.

A reduced basis must be built near the posterior, and finding the posterior needs a solver. So a
dense pilot on a few rows comes first; then basis and modes are refined in turn until they agree.
"""

import dataclasses
import functools
import itertools

import numpy as np
import scipy.linalg

from gpjax_pde.errors import InputError
from gpjax_pde.inference.modes import Mode, Objective, find_modes, outline
from gpjax_pde.inference.reduction import (
    MAX_BASIS,
    MAX_ERROR,
    QUICK_DENSE_ROWS,
    Reduction,
    dense_fits,
    hardest,
    measure_errors,
)
from gpjax_pde.inference.settings import Settings
from gpjax_pde.inference.target import Target, value_and_grad
from gpjax_pde.models.base import Model
from gpjax_pde.process import Data, Observations, bounding_box, count_rows
from gpjax_pde.solvers.base import Solver
from gpjax_pde.solvers.basis import BasisError, require_reducible
from gpjax_pde.solvers.dense import DenseSolver

PILOT_ROWS = 256
"""Up to this many rows the dense solver is as quick as any, and `auto` takes it."""
_PILOT_RIVALRY = 20.0
RIVALRY = np.log(100)
"""Modes with less than a hundredth of the best one's mass are ignored."""
OUTLINE_DROP = 10.0
"""4.5 standard deviations: a little beyond the furthest of 10,000 draws."""
MARGIN = 0.7
"""A search may shorten the lengthscales by this factor before its basis fails."""
_QUICK_BASIS, _NARROW_MARGIN = 1024, 0.9
"""Past this size a basis takes less margin, since more rounds cost less than its cube."""
ROUNDS = 8
_SCAN_POINT_COUNT = 500


@dataclasses.dataclass(frozen=True)
class Plan:
    """A target on its chosen solver, and the modes that matter, best first."""

    target: Target
    modes: list[Mode]


def objective(target: Target) -> Objective:
    """Return the target's value and gradient as a function on the host."""
    size = len(target.space.names) + target.solver.latent_size

    def evaluate(position: np.ndarray) -> tuple[float, np.ndarray]:
        # Latent numbers that are left out are zeros, and writing them spares a compile.
        whole = np.concatenate([position, np.zeros(size - len(position))])
        value, gradient = value_and_grad(target, whole)
        return float(value), np.asarray(gradient)[: len(position)]

    return evaluate


class Planner:
    """Makes plans for one fit, and logs its decisions.

    This one is for Gaussian noise on a field under differential operators.

    Args:
        target: The target; its solver is replaced.
        data: The observations.
        guesses: The first starts for the search of the modes; the others scatter around them.
        settings: The fit's settings.
    """

    def __init__(self, target: Target, data: Data, guesses: list[np.ndarray], settings: Settings):
        self.target, self.data, self.settings = target, data, settings
        self.rows, self.guesses = count_rows(data), guesses
        self.log: list[str] = []
        self.random = np.random.default_rng([settings.seed, 1])
        around = itertools.islice(itertools.cycle(guesses), settings.starts)
        scattered = [self.random.normal(guess) for guess in around]
        self.starts = [*guesses, target.space.position({}), *scattered][: settings.starts]

    def for_model(self, model: Model, first: list[np.ndarray]) -> Planner:
        """Return a planner for a slightly different model, whose searches begin at `first`."""
        target = dataclasses.replace(self.target, model=model)
        planner = type(self)(target, self.data, self.guesses, self.settings)
        planner.starts = [*first, *planner.starts][: max(len(first), self.settings.starts)]
        return planner

    def scan_frequencies(self) -> None:
        """Add a start at the best value of each free frequency, on a fine grid from each guess.

        A frequency's likelihood has many narrow modes, and a local search stays in the nearest.
        """
        space = self.target.space
        for name in (name for name in self.target.model.frequencies if name in space.names):
            mean, sd = space.priors[name].moments()
            evaluate = objective(self.pilot)
            for guess in self.guesses:
                positions = np.tile(guess, (_SCAN_POINT_COUNT, 1))
                positions[:, space.names.index(name)] = mean + sd * np.linspace(
                    -3, 3, len(positions)
                )
                self.starts.append(max(positions, key=lambda position: evaluate(position)[0]))

    def first(self) -> Plan:
        """Return the plan that the settings and the data's size call for."""
        if self.settings.solver == "dense":
            return self._dense("the config asks for it")
        quick = PILOT_ROWS + 2 * self.target.model.constraint_rows
        if not self.rows:
            return self._dense("there are no data")
        if self.settings.solver == "auto" and self.rows <= quick:
            return self._dense(f"it is as quick as any on {self.rows} rows")
        try:
            require_reducible(
                self.target.typical(np.array(self.starts)), len(self.target.model.axes)
            )
        except BasisError as error:
            return self.fall_back(str(error))
        return self.reduced(np.array(self._pilot_modes), tolerance=MAX_ERROR / 2)

    def reduced(self, starts: np.ndarray, tolerance: float, also: np.ndarray | None = None) -> Plan:
        """Return a plan on a reduced solver, or on the dense one if no basis will do.

        Args:
            starts: Positions near the modes.
            tolerance: The error allowed on the posterior's outline.
            also: More positions that the basis must serve.
        """
        try:
            return self._reduced(starts, tolerance, starts[:0] if also is None else also)
        except BasisError as error:
            return self.fall_back(str(error))

    def fall_back(self, reason: str) -> Plan:
        """Return a plan on the dense solver, since the reduced one fails for `reason`."""
        if self.settings.solver == "reduced":
            raise InputError(
                f"The reduced solver cannot fit these data: {reason}. "
                'Set [inference] solver = "auto".'
            )
        return self._dense(f"the reduced solver does not suit these data: {reason}")

    def errors(self, target: Target, positions: np.ndarray) -> tuple[np.ndarray, str]:
        """Return a reduced target's errors in log likelihood, and what it was compared with."""
        return measure_errors(target, self.data, positions)

    def hardest(self, positions: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
        """Return the draws at which to verify a reduced solver."""
        return positions[hardest(positions, log_densities)]

    def with_latent(self, plan: Plan) -> Plan:
        """Return the plan with its solver's latent numbers added to each mode."""
        size = plan.target.solver.latent_size
        modes = [
            dataclasses.replace(
                mode,
                position=np.concatenate([mode.position, np.zeros(size)]),
                covariance=scipy.linalg.block_diag(mode.covariance, np.eye(size)),
            )
            for mode in plan.modes
        ]
        if not self.settings.samples:
            # Laplace's approximation is centred on the coefficients' exact mode.
            starts = [mode.position for mode in modes]
            modes = find_modes(
                objective(plan.target), starts, self.settings.iterations, modes[0].covariance
            )
        return Plan(plan.target, modes)

    def serving(self, positions: np.ndarray, dense: bool) -> Target:
        """Return the target on a solver that is right at a finished run's `positions`."""
        if dense:
            return self.target.on(self._exact(self.data))
        checked = self.hardest(positions, np.zeros(len(positions)))
        return self.reduced(np.median(positions, 0, keepdims=True), MAX_ERROR / 2, checked).target

    @functools.cached_property
    def pilot(self) -> Target:
        """The target on the exact solver, for a few of the rows."""
        few = self.data if self.rows <= PILOT_ROWS else _pilot_rows(self.data, self.random)
        return self.target.on(self._exact(few))

    def _exact(self, data: Data) -> Solver:
        return DenseSolver(data)

    @functools.cached_property
    def _pilot_modes(self) -> list[np.ndarray]:
        return [mode.position for mode in self._modes(self.pilot, self.starts, _PILOT_RIVALRY)]

    def _dense(self, reason: str) -> Plan:
        if not dense_fits(rows := self.rows + self.target.model.constraint_rows):
            is_forced = self.settings.solver == "dense"
            raise InputError(
                f"The fit needs the dense solver ({reason}), but {rows} rows would take "
                f"{DenseSolver.memory(rows) / 1e9:.0f} GB. Fit fewer rows or a smaller region"
                + (', or set [inference] solver = "auto".' if is_forced else ".")
            )
        self.log.append(f"Took the dense solver: {reason}.")
        target = self.target.on(self._exact(self.data))
        starts = self.starts if self.rows <= QUICK_DENSE_ROWS else self._pilot_modes
        return Plan(target, self._modes(target, starts, RIVALRY))

    def _reduced(self, starts: np.ndarray, tolerance: float, also: np.ndarray) -> Plan:
        # A step costs about as much per basis function as the dense solver's does per row, and
        # a generous basis is trimmed to a third at best.
        rows = self.rows + self.target.model.constraint_rows
        worth = rows if self.settings.solver == "auto" else MAX_BASIS
        positions, gap, careful = np.concatenate([starts, also]), np.inf, bool(len(also))
        for _ in range(ROUNDS):
            build = functools.partial(
                Reduction.build,
                self.target,
                self.data,
                most=min(3 * worth, MAX_BASIS),
                careful=careful,
            )
            try:
                wide = build(positions, margin=MARGIN, most=min(3 * worth, _QUICK_BASIS))
            except BasisError:
                wide = build(positions, margin=_NARROW_MARGIN)
            target = self.target.on(wide.solver)
            modes = self._modes(target, list(starts), RIVALRY)
            moved = not modes[0].contains(starts[0])
            starts = np.array([mode.position for mode in modes])
            positions = np.concatenate([starts, also, *self._outlines(target, modes)])
            # A search cannot see what its basis lacks, but a basis built where it ended can.
            fitted = build(positions)
            values = self.target.on(fitted.solver).log_likelihoods(positions)
            before, gap = gap, abs(values - target.log_likelihoods(positions)).max()
            stalled = not (moved or gap < before / 2)
            if gap <= MAX_ERROR or (stalled and careful):
                break
            careful |= stalled
        if not gap <= MAX_ERROR:
            raise BasisError(f"two generous bases differ by {gap:.2g} in the log likelihood")
        solver = fitted.solver
        if self.settings.samples:
            solver = fitted.trimmed(self.target, positions, tolerance)
            if len(solver.basis) > worth:
                raise BasisError(f"it needs {len(solver.basis)} functions for {self.rows} rows")
        self.log.append(f"Built a basis of {len(solver.basis)} functions for {self.rows} rows.")
        return Plan(self.target.on(solver), modes)

    def _outlines(self, target: Target, modes: list[Mode]) -> list[np.ndarray]:
        if not self.settings.samples:
            return []
        return [outline(objective(target), mode, OUTLINE_DROP) for mode in modes]

    def _modes(self, target: Target, starts: list[np.ndarray], rivalry: float) -> list[Mode]:
        modes = find_modes(objective(target), starts, self.settings.iterations)
        if not modes:
            raise InputError(
                "The likelihood is not finite at any start. Check the fixed values, the priors "
                "and the variances against the data's units, and that the equations are finite."
            )
        if not self.settings.samples:
            return [mode for mode in modes if mode.value > modes[0].value - rivalry]
        # Where a search has not converged, its curvature says nothing of a mode's mass.
        modes = [mode for mode in modes if mode.converged or mode.value > modes[0].value - rivalry]
        modes.sort(key=lambda mode: -mode.log_mass)
        return [mode for mode in modes if mode.log_mass > modes[0].log_mass - rivalry]


def _pilot_rows(data: Data, random: np.random.Generator) -> dict[str, Observations]:
    """Return a few rows: half spread out, half in clusters that show any fine structure."""
    spans = np.ptp(bounding_box(data), axis=1)
    share = PILOT_ROWS // len(data)
    pilot = {}
    for name, rows in data.items():
        order = random.permutation(len(rows))
        scaled = rows.points / np.where(spans > 0, spans, 1)
        clusters = [
            np.argpartition(((scaled - scaled[centre]) ** 2).sum(1), min(8, len(rows) - 1))[:8]
            for centre in order[: share // 16]
        ]
        chosen = dict.fromkeys(np.concatenate([*clusters, order[:share]]).tolist())
        pilot[name] = rows.take(np.array(list(chosen)[:share]))
    return pilot
