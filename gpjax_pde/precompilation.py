"""Compiling what a saved run needs after sampling, while the sampler itself compiles."""

import importlib

from gpjax_pde.files.schema import PredictionsSection
from gpjax_pde.inference.held_out import precompile_hold_out
from gpjax_pde.inference.planning import Plan, Planner
from gpjax_pde.inference.prediction import predict
from gpjax_pde.inference.reduction import QUICK_DENSE_ROWS


def precompile_results(settings: PredictionsSection, planner: Planner, plan: Plan) -> None:
    """Run the verification, leave-one-out and prediction once at the mode, and discard the results.

    A large dense problem is skipped, since its factorisation would compete with the chains for
    memory.
    """
    target, position = plan.target, plan.modes[0].position
    parameters = position[: len(target.space.names)]
    is_small = planner.rows + target.model.constraint_rows <= QUICK_DENSE_ROWS
    is_reduced = target.solver.basis_size is not None
    if is_small and is_reduced:
        planner.errors(target, parameters[None])
    if is_small or is_reduced:
        if planner.data:
            precompile_hold_out(target, planner.data, parameters, settings.draws)
        predict(target, position[None], target.model.meshes(planner.data, settings.grid))
    for module in ("gpjax_pde.files.netcdf", "gpjax_pde.report.page"):
        importlib.import_module(module)
