"""The model check: whether the leave-one-out residuals look as the model predicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import bdtr, bdtrc, chdtrc, ndtri

from gpjax_pde.inference.held_out import Checked

_UNLIKELY = 1e-3


def describe(checked: Checked, axes: int) -> dict[str, Any]:
    """Return an output's coverage, its residuals' size, and their likeness to their neighbours'."""
    z = checked.residuals
    return {
        "rows": len(z),
        "coverage_50": float(np.mean(abs(z) < ndtri(0.75))),
        "coverage_90": float(np.mean(abs(z) < ndtri(0.95))),
        "rms": float(np.sqrt(np.mean(z**2))),
        "neighbour_correlation": _neighbour_correlation(checked.rows.points, z, axes),
        "max_pareto_k": float(checked.pareto_k.max()),
        "refitted_rows": int((checked.status == "refitted").sum()),
        "unreliable_rows": int((checked.status == "unreliable").sum()),
    }


def doubts(name: str, facts: Mapping[str, Any], is_noise_inferred: bool) -> list[str]:
    """Return a warning if `describe` shows a misfit that is real and large enough to matter."""
    count, coverage, rms = facts["rows"], facts["coverage_90"], facts["rms"]
    inside, likeness, seen = round(coverage * count), facts["neighbour_correlation"], []
    if coverage < 0.85 and bdtr(inside, count, 0.9) < _UNLIKELY:
        seen.append(f"only {coverage:.0%} of the rows are inside their 90% intervals")
    if not rms < 1.25 and not chdtrc(count, count * rms**2) > _UNLIKELY / 10:
        seen.append(f"the errors are {rms:.2g} times as large as predicted")
    # Most points are their own neighbour's neighbour, so such a pair counts twice.
    if likeness > 0.15 and likeness * np.sqrt(count / 1.6) > -ndtri(_UNLIKELY):
        seen.append(f"neighbouring rows have like errors (correlation {likeness:.2f})")
    if seen:
        return [
            f"The model fails its leave-one-out check on {name}: {', and '.join(seen)}. The "
            "equation, the kernel or the noise is wrong, or the search missed the best mode, so "
            "the intervals may mislead. Look at the residuals, and try other models with "
            "`gpjax-pde compare`."
        ]
    if coverage > 0.97 and bdtrc(inside - 1, count, 0.9) < _UNLIKELY:
        remedy = "The noise is overstated; check the variances, or have them inferred."
        if is_noise_inferred:
            remedy = "A few outliers may inflate the inferred noise; see the residuals in loo.csv."
        return [
            f"The model fails its leave-one-out check on {name}: {coverage:.0%} of the rows are "
            f"inside their 90% intervals, and the errors are {rms:.2g} times as large as "
            f"predicted. {remedy}"
        ]
    return []


def _neighbour_correlation(points: np.ndarray, z: np.ndarray, axes: int) -> float:
    """Under the right model it is zero or negative. Coordinates past `axes` are labels."""
    spans = np.ptp(points, axis=0)
    spans[axes:] = 1e-3
    distances = sum((x[:, None] - x) ** 2 for x in (points / np.where(spans > 0, spans, 1)).T)
    neighbours = z[np.argmin(distances + np.diag(np.full(len(z), np.inf)), axis=1)]
    return float(z @ neighbours / np.sqrt((z @ z) * (neighbours @ neighbours) or 1.0))
