import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from gpjax_pde.inference.modes import find_modes, outline

COVARIANCE = np.array([[1e-8, 0.9e-4], [0.9e-4, 1.0]])


def gaussian(position):
    gradient = -np.linalg.solve(COVARIANCE, position - 1)
    return 0.5 * gradient @ (position - 1), gradient


def banana(position):
    return -rosen(position), -rosen_der(position)


def two_peaks(position):
    (x,) = position
    if x > 10:
        return -np.inf, np.full(1, np.nan)
    return -((x**2 - 4) ** 2) + x, np.array([-4 * x * (x**2 - 4) + 1])


def test_a_badly_scaled_gaussian():
    (mode,) = find_modes(gaussian, [np.zeros(2), np.array([2.0, -1.0])], 200)
    assert mode.converged
    assert gaussian(mode.position)[0] > -1e-4
    np.testing.assert_allclose(mode.covariance, COVARIANCE, rtol=1e-5)
    assert [gaussian(p)[0] for p in outline(gaussian, mode, 8)] == pytest.approx([-8] * 4, rel=0.1)


def test_convergence_is_reported_only_when_reached():
    start = [np.array([-1.2, 1.0])]
    (mode,) = find_modes(banana, start, 300)
    assert mode.converged
    assert mode.value > -1e-3
    assert not find_modes(banana, start, 3)[0].converged


def test_distinct_modes_come_best_first_and_bad_starts_are_skipped():
    modes = find_modes(two_peaks, np.array([[-3.0], [20.0], [1.5], [2.5]]), 100)
    peaks = np.sort(np.roots([-4, 0, 16, 1]))[[2, 0]]
    assert [mode.position[0] for mode in modes] == pytest.approx(peaks, abs=5e-3)
