"""The solvers behind the likelihoods that users call in their own code."""

import itertools
from collections.abc import Mapping

import numpy as np

from gpjax_pde.errors import InputError
from gpjax_pde.inference.reduction import MAX_ERROR, NEGLECTED, Reduction, measure_errors
from gpjax_pde.inference.target import Target
from gpjax_pde.models.base import Model, Values
from gpjax_pde.models.parameters import ParameterSpace
from gpjax_pde.models.priors import Uniform
from gpjax_pde.models.transcription import Transcription
from gpjax_pde.process import Data
from gpjax_pde.regulation import EXPRESSION
from gpjax_pde.solvers.base import Solver
from gpjax_pde.solvers.basis import BasisError
from gpjax_pde.solvers.dense import DenseSolver
from gpjax_pde.solvers.genes import ExactGeneSolver, GeneExpansion, complete_axis, window_of
from gpjax_pde.solvers.latent import LatentSolver

Ranges = Mapping[str, tuple[float, float]]


def exact_solver(model: Model, data: Data, values: Values) -> Solver:
    """Return the solver that is exact for a Gaussian model. Any `values` will do."""
    if isinstance(model, Transcription):
        return ExactGeneSolver(data[EXPRESSION], model.process(values))
    return DenseSolver(data)


def solver_for_ranges(
    model: Model, fixed: Mapping[str, float], data: Data, ranges: Ranges
) -> Solver:
    """Return a reduced solver that serves a box of parameters.

    Raises:
        InputError: If no affordable basis has a small enough error there.
    """
    for name, (low, high) in ranges.items():
        if not low < high or (low <= 0 and not model.signed(name)):
            raise InputError(f"{name} cannot range from {low} to {high}. Give (lowest, highest).")
    build = _for_genes if isinstance(model, Transcription) else _for_fields
    try:
        return build(model, fixed, data, ranges)  # type: ignore[arg-type]
    except BasisError as error:
        raise InputError(f"No reduced basis serves these ranges: {error}. Narrow them.") from None


def _for_fields(model: Model, fixed: Mapping[str, float], data: Data, ranges: Ranges) -> Solver:
    """Verify the basis at the centre and the corners."""
    space = ParameterSpace({**fixed, **{name: Uniform(*ends) for name, ends in ranges.items()}})
    target = Target(model, space, DenseSolver(data))
    # The logistic function of ±40 is 0 or 1 to the last digit.
    corners = np.array([*itertools.product((-40.0, 40.0), repeat=len(ranges)), [0.0] * len(ranges)])
    solver = Reduction.build(target, data, corners, neglected=NEGLECTED / 30).solver
    if (worst := measure_errors(target.on(solver), data, corners)[0].max()) > MAX_ERROR:
        raise BasisError(f"its error in the log likelihood reaches {worst:.2g}")
    return solver


def _for_genes(
    model: Transcription, fixed: Mapping[str, float], data: Data, ranges: Ranges
) -> Solver:
    """Keep every function that rises above rounding at the shortest lengthscale."""
    rows = data[EXPRESSION]
    if not rows.variances.all():
        raise BasisError("some rows have zero variance")
    low, high = (
        model.process({**fixed, **{name: ends[end] for name, ends in ranges.items()}})
        for end in (0, 1)
    )
    window = window_of(rows, low)
    axis = complete_axis(window, max(1.0, window / float(low.kernel.lengthscale)))
    return LatentSolver(GeneExpansion(rows, low, axis, float(high.decay.max())), steps=0)
