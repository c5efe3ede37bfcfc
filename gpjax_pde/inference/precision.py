"""Whether float64 can resolve a posterior. If not, a sampler would only crawl."""

import numpy as np

from gpjax_pde.errors import listed
from gpjax_pde.inference.modes import FINEST, Mode, Objective
from gpjax_pde.inference.planning import Plan, objective
from gpjax_pde.models.base import Model, far_from_zero
from gpjax_pde.process import Data

HOPELESS = 0.2
"""With errors of this size in the log density, no step size reaches the target acceptance."""
NOTICEABLE = 1e-3


def lost_in_rounding(plan: Plan, data: Data, allowed: float) -> list[str]:
    """Return the cause, if the best mode is too narrow, or its errors are over `allowed`."""
    if not len((mode := plan.modes[0]).position):
        return []
    spreads = np.sqrt(np.diag(mode.covariance))
    ridge = np.linalg.eigvalsh(mode.covariance / spreads / spreads[:, None])[0]
    if (errors := _rounding(objective(plan.target), mode)) > allowed:
        seen = f"the log density has errors of {errors:.2g}"
        seen = seen if errors < np.inf else "the log density is not finite beside its mode"
    elif ridge < 30 * FINEST or (not mode.converged and spreads.min() ** 2 < FINEST):
        seen = "a combination of the parameters is fixed to more digits than there are"
    else:
        return []
    remedy = _choose_remedy(plan.target.model, data)
    return [f"The posterior is lost in rounding: {seen}. {remedy}"]


def _choose_remedy(model: Model, data: Data) -> str:
    measurements = model.measurements(data)
    if far := [name for name, values in measurements.items() if far_from_zero(values)]:
        return f"The values of {listed(far)} are far from zero: subtract a constant from them."
    if model.noise:
        return (
            "The data have next to no noise: give each row an sd, or fix the noise level, at "
            "1e-4 of the values or more."
        )
    ratio = min(
        (rows.variances.min() ** 0.5 / (abs(rows.values).max() or 1.0) for rows in data.values()),
        default=0.0,
    )
    return (
        f"The smallest sd is {ratio:.2g} of the largest value, and a stationary kernel needs about "
        "1e-4 or more. Fit a narrower range of the rows, or raise the smallest sds to that."
    )


def _rounding(objective: Objective, mode: Mode) -> float:
    normals = np.random.default_rng(0).normal(size=(4, len(mode.position)))
    # Over so short a step, the true second difference is a millionth.
    steps = 1e-3 * normals @ np.linalg.cholesky(mode.covariance).T / len(mode.position) ** 0.5
    values = np.array([[objective(mode.position + k * step)[0] for step in steps] for k in (-1, 1)])
    return float(2**0.5 * values.mean(0).std(ddof=1)) if np.isfinite(values).all() else np.inf
