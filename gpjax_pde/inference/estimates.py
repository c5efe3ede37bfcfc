"""What is said of a point estimate: its intervals, its log likelihood, and the verdict."""

import jax
import numpy as np

from gpjax_pde.inference.planning import Plan, objective
from gpjax_pde.inference.settings import Settings
from gpjax_pde.inference.verdict import Summaries, Verdict
from gpjax_pde.models.parameters import ParameterSpace

_NORMAL_Q95 = 1.6448536269514722


def describe_estimate(plan: Plan) -> tuple[Summaries, float]:
    """Return the best mode with the 90% intervals of its curvature, and its log likelihood."""
    mode, space = plan.modes[0], plan.target.space
    free = len(space.names)
    steps = np.outer([0, -1, 1], _NORMAL_Q95 * np.sqrt(np.diag(mode.covariance)))
    summaries = {
        name: dict(zip(("estimate", "q05", "q95"), values.tolist(), strict=True))
        for name, values in space.natural(mode.position + steps).items()
    }
    prior = float(jax.jit(ParameterSpace.log_prior)(space, mode.position)) * plan.target.with_prior
    # Where there are latent numbers, their Hessian completes the Laplace approximation.
    curvature = np.linalg.slogdet(mode.precision[free:, free:]).logabsdet
    return summaries, float(objective(plan.target)(mode.position)[0] - prior - curvature / 2)


def judge_estimate(plan: Plan, settings: Settings) -> Verdict:
    """Fail unless the search converged; warn of rival optima, and of an approximation."""
    verdict = Verdict()
    if not plan.target.model.gaussian:
        verdict.warnings.append(
            "The model is not Gaussian, so the estimate and its log likelihood rest on a Laplace "
            'approximation. Use method = "nuts" for the exact posterior.'
        )
    if not plan.modes[0].converged:
        remedy = "narrow the priors" if settings.method == "map" else 'set method = "map"'
        verdict.failures.append(
            f"The optimiser did not converge. Raise [inference] iterations from "
            f"{settings.iterations}. If that does not help, there may be no optimum, or too little "
            f'noise to compute it: {remedy}, or use "nuts".'
        )
    elif len(plan.modes) > 1:
        verdict.warnings.append(
            f"{len(plan.modes)} separate optima fit almost equally well; the best is reported. "
            'Use method = "nuts" to see the whole posterior.'
        )
    return verdict
