import itertools

import jax
import numpy as np
import oracles
import pytest
import scipy.integrate
import scipy.stats

import gpjax_pde as gp


def log_density(y, x, sigma_mu, sigma_t):
    return gp.RockeDurbin(sigma_mu, sigma_t, c=0.5).log_density(y + 0.5, x)


@pytest.mark.parametrize("sigma_mu", [0.003, 0.03, 0.3, 1.0])
def test_the_density_matches_adaptive_quadrature(sigma_mu):
    ratios = [1e-4, 0.01, 0.1, 0.3, 1, 3, 30]
    cases = [
        (x * np.exp(sigma_mu * eta) + sigma_t * epsilon, x, sigma_mu, sigma_t)
        for ratio, x, eta, epsilon in itertools.product(
            ratios, [2.0, -0.7], [-4, 0, 1, 5], [-4, 1, 5]
        )
        for sigma_t in [ratio * abs(x) * sigma_mu]
    ]
    cases += [(y, x, sigma_mu, 0.1) for y, x in [(0.1, 0), (-0.3, 1e-9), (0, 1), (-1, 2), (3, 0.1)]]
    actual = jax.jit(log_density)(*np.transpose(cases))
    exact = [oracles.rocke_durbin(*case) for case in cases]
    np.testing.assert_allclose(actual, exact, atol=1e-6, rtol=0)


@pytest.mark.parametrize("point", [(2.3, 2.0, 0.3, 0.006), (0.1, -0.05, 0.2, 0.1), (0.1, 0, 1, 1)])
def test_the_gradient_matches_differences_of_the_quadrature(point):
    point = np.array(point, float)
    exact = [
        (oracles.rocke_durbin(*point + step) - oracles.rocke_durbin(*point - step)) / 2e-5
        for step in 1e-5 * np.eye(4)
    ]
    actual = jax.jit(jax.grad(lambda point: log_density(*point)))(point)
    np.testing.assert_allclose(actual, exact, atol=1e-5)


def test_the_simulator_follows_the_density():
    noise = gp.RockeDurbin(sigma_mu=0.4, sigma_t=0.2, c=0.3)
    draws = np.asarray(noise.sample(jax.random.key(0), np.full(20_000, 0.8)))
    y = np.linspace(-2, 10, 4001)
    cdf = scipy.integrate.cumulative_simpson(np.exp(noise.log_density(y, 0.8)), x=y, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-6)
    assert scipy.stats.kstest(draws, lambda at: np.interp(at, y, cdf)).pvalue > 0.001
    errors = np.asarray(noise.level(draws)) - 0.8
    for values, expected in ((errors, 0.0), (errors**2, float(noise.variance(0.8)))):
        assert values.mean() == pytest.approx(expected, abs=4 * scipy.stats.sem(values))
