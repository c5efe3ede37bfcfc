"""Choosing the coefficients whose default prior must allow negative values.

A pilot search gives every candidate a signed prior. A candidate keeps it if the negative side has
posterior mass and the likelihood depends on the sign.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from gpjax_pde.inference.collocation import Collocator
from gpjax_pde.inference.learning import find_prior_dominated
from gpjax_pde.inference.modes import Mode, Objective, find_modes
from gpjax_pde.inference.planning import Planner, objective

_MAX_LOG_DENSITY_DROP = 4.8
"""From the best mode to a negative value. For a Gaussian, 0.1% of the mass lies beyond it."""
_MAX_PROFILED_Z_SCORE = 6.0
"""A coefficient that is more standard deviations above zero is positive without profiling."""
_SYMMETRY_TOLERANCE = 0.01
_MAX_SYMMETRY_TESTS = 256


def select_signed_coefficients(
    planner: Planner, candidates: Sequence[str], collocation: Mapping[str, int]
) -> list[str]:
    """Return the `candidates` that need a signed prior.

    Args:
        planner: Its target gives every candidate a signed prior.
        candidates: The coefficients that have no listed prior and may be negative.
        collocation: The fixed number of collocation points along some axes.
    """
    if planner.target.model.is_constrained:
        planner = Collocator(planner, collocation).planner
    else:
        planner.scan_frequencies()
    space, evaluate = planner.target.space, objective(planner.pilot)
    modes = find_modes(evaluate, planner.starts, planner.settings.iterations)
    if not modes:
        return []
    best = modes[0]
    zero = space.position(dict.fromkeys(candidates, 0.0))
    indices = [space.names.index(name) for name in candidates]
    symmetries = _find_sign_symmetries(evaluate, [planner.starts[0], best.position], indices, zero)
    positions = [
        _apply_symmetries(mode.position, symmetries, zero)
        for mode in modes
        if mode.value > best.value - _MAX_LOG_DENSITY_DROP
    ]
    is_prior_dominated = find_prior_dominated(space, best.position, best.covariance)
    positive = {symmetry[0] for symmetry in symmetries}
    return [
        space.names[index]
        for index in indices
        if index not in positive
        and not is_prior_dominated[index]
        and (
            any(position[index] < zero[index] for position in positions)
            or _has_mass_at_zero(evaluate, best, index, zero[index])
        )
    ]


def _find_sign_symmetries(
    evaluate: Objective, positions: Sequence[np.ndarray], indices: list[int], zero: np.ndarray
) -> list[list[int]]:
    """Return sets of coefficients whose signs can be flipped together with no effect.

    Examples are `speed**2`, the product `a * b`, and the gain of an unmeasured field. The first
    coefficient of each set is in no later set, so it can be kept positive without loss.
    """
    values = [evaluate(position)[0] for position in positions]
    subsets = itertools.chain.from_iterable(
        itertools.combinations(indices, size) for size in range(1, len(indices) + 1)
    )
    symmetries: list[list[int]] = []
    for subset in map(list, itertools.islice(subsets, _MAX_SYMMETRY_TESTS)):
        if not any(symmetry[0] in subset for symmetry in symmetries) and all(
            abs(evaluate(_flip_signs(position, subset, zero))[0] - value) < _SYMMETRY_TOLERANCE
            for position, value in zip(positions, values, strict=True)
        ):
            symmetries.append(subset)
    return symmetries


def _apply_symmetries(
    position: np.ndarray, symmetries: list[list[int]], zero: np.ndarray
) -> np.ndarray:
    """Return the equivalent position at which each symmetry's first coefficient is positive."""
    for symmetry in symmetries:
        if position[symmetry[0]] < zero[symmetry[0]]:
            position = _flip_signs(position, symmetry, zero)
    return position


def _flip_signs(position: np.ndarray, indices: list[int], zero: np.ndarray) -> np.ndarray:
    flipped = position.copy()
    flipped[indices] = 2 * zero[indices] - position[indices]
    return flipped


def _has_mass_at_zero(evaluate: Objective, mode: Mode, index: int, zero: float) -> bool:
    """Maximise over the other parameters, since a curved ridge misleads a Laplace approximation."""
    distance = mode.position[index] - zero
    if distance**2 > _MAX_PROFILED_Z_SCORE**2 * mode.covariance[index, index]:
        return False

    def evaluate_profile(others: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = evaluate(np.insert(others, index, zero))
        return value, np.delete(gradient, index)

    profile = find_modes(evaluate_profile, [np.delete(mode.position, index)], 100)
    return bool(profile) and profile[0].value > mode.value - _MAX_LOG_DENSITY_DROP
