"""Prior-data conflict: priors that the data press against.

For a Gaussian prior and likelihood, the squared z-score of the gap between their centres is the
mode's squared z-score under the prior, plus twice the log likelihood gained by removing the prior.
Both terms are measured here for any prior, the second by a search past the prior's bounds.
"""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from gpjax_pde.compiling import jit_unoptimized
from gpjax_pde.inference.modes import find_modes
from gpjax_pde.inference.planning import Plan, objective
from gpjax_pde.inference.target import Target
from gpjax_pde.inference.verdict import Verdict
from gpjax_pde.models.parameters import ParameterSpace, Position, stack
from gpjax_pde.models.priors import LogNormal, Pooled

_MAX_Z_SCORE = 3.5
_MIN_PRIOR_SHIFT = 0.2
"""A prior that moves the mode by fewer posterior standard deviations is not searched past."""
_MAX_SEARCH_COUNT = 4
_FLAT_SIGMA = 20.0
_SEARCH_ITERATIONS = 60


class PriorSources(NamedTuple):
    """The parameters whose priors are checked, by the origin of the prior."""

    listed: Collection[str] = ()
    """The user chose these priors, so a conflict is a warning."""
    preset: Collection[str] = ()
    """Default priors of a published model, which is defined to have positive coefficients."""
    default: Collection[str] = ()
    """Default priors of the user's own coefficients. Excluding the data's value is a failure."""


def check_priors(plan: Plan, sources: PriorSources, verdict: Verdict) -> None:
    """Add a message to `verdict` for each prior that conflicts with the data at the best mode."""
    space, mode = plan.target.space, plan.modes[0]
    priors, names = space.priors, {*sources.listed, *sources.preset, *sources.default}
    indices = [
        index
        for index, name in enumerate(space.names)
        if name in names and not isinstance(priors[name], Pooled)
    ]
    if not indices:
        return
    position = mode.position[: len(space.names)]
    estimates, gradient = _evaluate_priors(space, position)
    shifts = abs(gradient) * np.sqrt(np.diag(mode.covariance))[: len(position)]
    searched = sorted(indices, key=lambda index: -shifts[index])[:_MAX_SEARCH_COUNT]
    for index in indices:
        name, estimate = space.names[index], float(estimates[index])
        squared_z_score, released = 0.0, estimate
        if index in searched and shifts[index] > _MIN_PRIOR_SHIFT:
            gain, released = _search_without_prior(plan.target, position, name, estimate)
            squared_z_score = 2 * gain
        if name in sources.listed and plan.target.with_prior:
            squared_z_score += abs(gradient[index] * (position[index] - priors[name].moments()[0]))
        if squared_z_score <= _MAX_Z_SCORE**2:
            continue
        origin = "its prior" if name in sources.listed else "its default prior"
        remedy = "List a wider prior in [parameters], or check the data's units."
        if released < 0 < estimate:
            remedy = (
                f"If {name} can be negative, list a normal prior for it. If not, the equation may "
                "have a wrong sign or lack a term."
            )
        messages = verdict.failures if name in sources.default else verdict.warnings
        messages.append(
            f"The data press {name} against {origin} (z = {squared_z_score**0.5:.1f}): its mode is "
            f"{estimate:.3g} with that prior, and {released:.3g} without it. {remedy}"
        )


def _search_without_prior(
    target: Target, position: np.ndarray, name: str, estimate: float
) -> tuple[float, float]:
    """Return the log density gained when `name` has a nearly flat prior, and its new mode."""
    flat_prior = LogNormal(abs(estimate) or 1.0, _FLAT_SIGMA, float(target.model.signed(name)))
    space = ParameterSpace(target.space.priors | {name: flat_prior} | target.space.fixed)
    evaluate = objective(dataclasses.replace(target, space=space).on(target.solver))
    index, start = space.names.index(name), position.copy()
    start[index] = flat_prior.unconstrain(estimate)
    modes = find_modes(evaluate, [start], _SEARCH_ITERATIONS)
    if not modes:
        return 0.0, estimate
    estimates, _ = _evaluate_priors(space, modes[0].position)
    return modes[0].value - evaluate(start)[0], float(estimates[index])


def _evaluate_priors(space: ParameterSpace, position: Position) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters in natural units, and the log prior's gradient in `position`."""
    return jax.device_get(_compute_values_and_gradient(jax.device_get(space), position))


@jit_unoptimized
def _compute_values_and_gradient(space: ParameterSpace, position: Position) -> tuple[Array, Array]:
    return stack(space.constrain(position), space.names), jax.grad(space.log_prior)(position)
