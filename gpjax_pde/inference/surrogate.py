"""A cheap stand-in for a log density of few parameters, learnt from warm-up.

A trajectory on it is only a proposal, which the true density accepts or rejects. Its errors
therefore cost rejections, and leave the posterior exact.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from gpjax_pde.inference.verdict import Records

MAX_DIMENSION = 12
PERIOD = 10
"""The last of every so many transitions follows the true gradient, and can report a divergence."""
_CENTRES = 256
_MOST_POINTS = 1200
_DEGREES = 20.0
_RIDGE, _GRADIENTS_WEIGHT = 1e-13, 0.3
_LARGEST_ERROR = 0.2
"""The mean absolute error on held-out draws, at which about a seventh of proposals is rejected."""
_FEWEST_ACCEPTED, _MOST_DIVERGING = 0.8, 0.005
_SLOWEST_AT_FIRST, _SLOWEST = 0.35, 0.5
"""The correlation of consecutive draws, in warm-up and after it."""


class Surrogate(NamedTuple):
    """A Student's t, whose heavy tails keep chains from sticking, times wide Gaussian bumps."""

    mean: Any
    whitener: Any
    centres: Any
    weights: Any

    @classmethod
    def blank(cls, dimension: int) -> Surrogate:
        """Return one of the right shapes, so that warm-up and sampling share their compile."""
        shapes: Any = dimension, (dimension, dimension), (_CENTRES, dimension), _CENTRES
        return cls(*map(np.zeros, shapes))

    def log_density(self, position: Any, xp: Any = jnp) -> Any:
        """Return its value, up to a constant, at each position along the last axis."""
        z = (position - self.mean) @ self.whitener.T
        return _student(z, xp) + (_bumps(z[..., None, :] - self.centres, xp) * self.weights).sum(-1)


def learn(records: Records) -> Surrogate | None:
    """Fit the density and its gradient at the chains' positions.

    Returns:
        None unless it predicts their last quarter, and they mix quickly. A region that it lacks is
        reached only by the true gradient's transitions, so those alone must explore well.
    """
    chains, length, _ = records["position"].shape
    if chains * length < _CENTRES or not _persistence(records) < _SLOWEST_AT_FIRST:
        return None
    every, edge = 1 + chains * length // _MOST_POINTS, 3 * length // 4
    seen, unseen, whole = (
        [np.concatenate(records[name][:, part]) for name in ("position", "lp", "gradient")]
        for part in (slice(0, edge, every), slice(edge, None, every), slice(0, None, every))
    )
    errors = unseen[1] - _fitted(*seen).log_density(unseen[0], np)
    return _fitted(*whole) if np.mean(abs(errors - np.median(errors))) < _LARGEST_ERROR else None


def serves(records: Records) -> bool:
    """Return whether the draws so far allow a surrogate to go on."""
    proposed = records["surrogate"]
    return bool(
        1 - records["rejected"][proposed].mean() >= _FEWEST_ACCEPTED
        and records["diverging"][~proposed].mean() <= _MOST_DIVERGING
        and _persistence(records) < _SLOWEST
    )


def repair_legacy_energy(records: Records, model: Surrogate, is_legacy: np.ndarray) -> np.ndarray:
    """Return `records["energy"]` with the true log density in place of the surrogate's.

    Release 0.5.0 recorded the surrogate's Hamiltonian. The conversion is exact for an accepted
    proposal, and right to within the integrator's energy error for a rejected one.

    Args:
        records: The draws after warm-up.
        model: The surrogate that made the proposals. If it is blank, their energy becomes NaN.
        is_legacy: For each of the first draws, whether release 0.5.0 made it.
    """
    energy = records["energy"].copy()
    chains, draws = np.nonzero(records["surrogate"][:, : len(is_legacy)] & is_legacy)
    for start in range(0, len(draws), _MOST_POINTS):
        index = chains[start : start + _MOST_POINTS], draws[start : start + _MOST_POINTS]
        offset = model.log_density(records["position"][index], np) - records["lp"][index]
        energy[index] += offset if model.whitener.any() else np.nan
    return energy


def _fitted(x: np.ndarray, values: np.ndarray, gradients: np.ndarray) -> Surrogate:
    root, dimension = np.linalg.cholesky(np.atleast_2d(np.cov(x.T))), x.shape[1]
    whitener = np.linalg.inv(root)
    z = (x - x.mean(0)) @ whitener.T
    centres = z[np.linspace(0, len(z) - 1, _CENTRES).astype(int)]
    gaps = z[:, None] - centres
    bumps, rest = _bumps(gaps, np), values - _student(z, np)
    slopes = (bumps[..., None] * -gaps / _width(dimension) ** 2).mT.reshape(-1, _CENTRES)
    pull = (_DEGREES + dimension) * z / (_DEGREES + (z**2).sum(1, keepdims=True))
    design = np.vstack([bumps - bumps.mean(0), _GRADIENTS_WEIGHT * slopes])
    wanted = np.append(rest - rest.mean(), _GRADIENTS_WEIGHT * (gradients @ root + pull))
    normal = design.T @ design
    normal += _RIDGE * normal.diagonal().mean() * np.eye(_CENTRES)
    return Surrogate(x.mean(0), whitener, centres, np.linalg.solve(normal, wanted @ design))


def _persistence(records: Records) -> float:
    """Return the largest correlation of a coordinate with its value one draw before."""
    centred = records["position"] - records["position"].mean((0, 1))
    if not (variances := (centred**2).mean((0, 1))).all():
        return 1.0
    return float(((centred[:, 1:] * centred[:, :-1]).mean((0, 1)) / variances).max())


def _width(dimension: int) -> float:
    return 2 * dimension**0.5


def _bumps(gaps: Any, xp: Any) -> Any:
    return xp.exp(-0.5 * (gaps**2).sum(-1) / _width(gaps.shape[-1]) ** 2)


def _student(z: Any, xp: Any) -> Any:
    return -0.5 * (_DEGREES + z.shape[-1]) * xp.log1p((z**2).sum(-1) / _DEGREES)
