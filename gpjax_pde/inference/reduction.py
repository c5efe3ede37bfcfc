"""Choosing a reduced solver's basis, and measuring its error."""

import bisect
import dataclasses

import numpy as np

from gpjax_pde.inference.devices import memory
from gpjax_pde.inference.target import Target
from gpjax_pde.process import Data, count_rows
from gpjax_pde.solvers.basis import FLOOR, BasisError, rounded_up
from gpjax_pde.solvers.dense import DenseSolver
from gpjax_pde.solvers.reduced import ReducedSolver
from gpjax_pde.solvers.selection import Ranking

MAX_ERROR = 0.05
"""The largest error in the log likelihood that a reduced solver may have at a posterior draw."""
MAX_BASIS = 3000
NEGLECTED = 1e-4
"""The signal-to-noise ratio that a generous basis leaves out."""
QUICK_DENSE_ROWS = 1500
"""Up to this many rows, a few hundred dense evaluations take seconds."""


def dense_fits(rows: int) -> bool:
    """Return whether the dense solver's gradient fits in the device's memory."""
    return DenseSolver.memory(rows) < memory()


@dataclasses.dataclass(frozen=True)
class Reduction:
    """A generous reduced solver, from which smaller ones are cut without reading the data."""

    ranking: Ranking
    solver: ReducedSolver

    @classmethod
    def build(
        cls,
        target: Target,
        data: Data,
        positions: np.ndarray,
        *,
        most: int = MAX_BASIS,
        margin: float = 1.0,
        neglected: float = NEGLECTED,
        careful: bool = False,
        reference: bool = False,
    ) -> Reduction:
        """Build a basis that serves every one of `positions`.

        Args:
            target: Gives the process at a position.
            data: The observations.
            positions: Parameter values, on the unconstrained scale.
            most: The largest basis worth building.
            margin: The basis serves lengthscales shorter by this factor too.
            neglected: The signal-to-noise ratio that it may leave out.
            careful: As for `ReducedSolver`.
            reference: Whether it is for checking another. It is then careful and has a lower
                floor, so that the two share no error.

        Raises:
            BasisError: If the solver does not apply, or needs more than `most` functions.
        """
        if any(not rows.variances.all() for rows in data.values()):
            raise BasisError("some rows have zero variance")
        gps = target.processes(positions)
        ranking = Ranking(data, gps, margin, FLOOR / 100 if reference else FLOOR)
        size = ranking.size_for(neglected)
        if size > most:
            raise BasisError(f"it needs {size} basis functions for {count_rows(data)} rows")
        size = min(rounded_up(size, 64), len(ranking.index))
        if (needed := ReducedSolver.memory(data, size, gps[0])) > memory():
            raise BasisError(f"its {size} basis functions would take {needed / 1e9:.0f} GB")
        solver = ReducedSolver.gather(ranking.condensed, ranking.basis(size), gps[0])
        return cls(ranking, dataclasses.replace(solver, careful=careful or reference))

    def trimmed(self, target: Target, positions: np.ndarray, tolerance: float) -> ReducedSolver:
        """Return a smaller solver whose log likelihood is within `tolerance` at `positions`."""
        full = target.on(self.solver).log_likelihoods(positions)

        def suffices(size: int) -> bool:
            smaller = target.on(self.solver.masked(self.ranking.basis(size)))
            return bool(abs(smaller.log_likelihoods(positions) - full).max() <= tolerance)

        whole = len(self.solver.basis)
        rungs = {
            min(rounded_up(size, 16), whole) for size in range(self.ranking.size_for(1.0), whole)
        }
        sizes = sorted(rungs | {whole})
        size = sizes[bisect.bisect_left(sizes[:-1], True, key=suffices)]
        return self.solver.restricted(self.ranking.basis(size))


def measure_errors(target: Target, data: Data, positions: np.ndarray) -> tuple[np.ndarray, str]:
    """Return a reduced target's errors in log likelihood, and what it was compared with.

    The reference is the dense solver where that is quick, and otherwise a much larger basis
    that is built for these very positions.
    """
    reference: DenseSolver | ReducedSolver = DenseSolver(data)
    name = "the dense solver"
    if count_rows(data) > QUICK_DENSE_ROWS:
        reference = Reduction.build(
            target, data, positions, most=2 * MAX_BASIS, neglected=NEGLECTED / 1000, reference=True
        ).solver
        name = f"a basis of {len(reference.basis)} functions"
    errors = abs(
        target.log_likelihoods(positions) - target.on(reference).log_likelihoods(positions)
    )
    return np.nan_to_num(errors, nan=np.inf), name


def hardest(positions: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
    """Return the rows to verify: each column's extremes, the least likely, and a spread."""
    order = np.argsort(positions, axis=0)
    extremes = [*order[:2].flat, *order[-2:].flat]
    spread = np.linspace(0, len(positions) - 1, 12).astype(int)
    return np.unique([*extremes, *np.argsort(log_densities)[:8], *spread])
