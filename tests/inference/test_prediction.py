import tracemalloc

import jax
import numpy as np
import oracles
import pytest

import gpjax_pde as gp
from gpjax_pde.inference import prediction

POINTS = np.array([[1.0, 2.0], [3.0, 0.5], [7.5, 6.0]])


@pytest.fixture(scope="module")
def result(root):
    overrides = {"data.simulate.points": 10, "data.simulate.noise": 0.2}
    return gp.load(
        root / "configs/simulated_pde.toml", overrides=overrides | {"inference.draws": 1000}
    ).run()


def mixture(result, positions, at):
    """Return the mean and covariance of the conditionals at `positions`, averaged."""
    values = [dict(zip(result.draws, np.exp(each), strict=True)) for each in positions]
    means, covariances = zip(
        *(oracles.conditional(v, result.table.data, at) for v in values), strict=True
    )
    return np.mean(means, 0), np.mean(covariances, 0) + np.cov(np.transpose(means), bias=True)


def test_predictions_average_over_the_draws(result):
    points = np.random.default_rng(0).uniform(-1, 7, (601, 2))
    mean, covariance = mixture(result, prediction.thin(result.fit.positions, 20), {"mRNA": points})
    actual = result.predict("mRNA", points, draws=20)
    np.testing.assert_allclose(actual, (mean, np.diag(covariance)), atol=1e-9)


def test_joint_draws_follow_the_mixture(result):
    positions, count = prediction.thin(result.fit.positions, 3), 20_000
    at = {"protein": POINTS, "mRNA": POINTS[:2]}
    mean, covariance = mixture(result, positions, at)
    draws = prediction.draw(result.fit.target, positions, at, jax.random.key(0), count)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (np.hstack([*draws.values()]) - mean).T)
    np.testing.assert_allclose(white.mean(1), 0, atol=4 / count**0.5)
    products = white[:, None] * white
    assert (abs(products.mean(-1) - np.eye(5)) < 4 * products.std(-1) / count**0.5).all()
    assert result.sample(jax.random.key(0), at, 5)["mRNA"].shape == (5, 2)


def test_every_draw_at_many_points_takes_bounded_memory(result):
    points = np.random.default_rng(0).uniform(0, 6, (2500, 2))
    result.predict("protein", points, draws=1)
    tracemalloc.start()
    mean, variance = result.predict("protein", points, draws=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The 4,000 means alone would take 80 MB.
    assert peak < 10e6
    assert np.isfinite(mean).all()
    assert (variance > 0).all()


@pytest.mark.parametrize(
    ("output", "points", "message"),
    [("mrna", POINTS, "'mRNA'"), ("mRNA", [1.0, 2.0], "shape"), ("mRNA", [[1, np.nan]], "finite")],
)
def test_bad_requests_are_refused(result, output, points, message):
    with pytest.raises(gp.InputError, match=message):
        result.predict(output, points)
