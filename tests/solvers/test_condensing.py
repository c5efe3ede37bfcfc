import numpy as np
import pytest
from numpy.polynomial import legendre

import gpjax_pde as gp
from gpjax_pde.solvers.condensing import condense


def layout(name, random):
    grid = np.stack(np.meshgrid(np.linspace(-1, 1, 70), np.linspace(-1, 1, 60)), -1).reshape(-1, 2)
    return {
        "a line": random.uniform(-1, 1, (500, 1)),
        "scattered": random.uniform(-1, 1, (5000, 2)),
        "a volume": random.uniform(-1, 1, (5000, 3)),
        "clusters": random.choice([-0.99, 0.99], (5000, 2)) + random.uniform(0, 0.01, (5000, 2)),
        "a grid with gaps and repeats": grid[random.integers(len(grid), size=5000)],
        "a few times": np.column_stack(
            [random.uniform(-1, 1, 5000), random.choice([-1, 0.2, 1], 5000)]
        ),
        "one time": np.column_stack([random.uniform(-1, 1, 500), np.zeros(500)]),
    }[name]


@pytest.mark.parametrize("origin", [0.0, 1.7e9])
@pytest.mark.parametrize(
    "name",
    [
        *("a line", "scattered", "a volume", "clusters"),
        *("a grid with gaps and repeats", "a few times", "one time"),
    ],
)
def test_polynomials_have_the_same_weighted_sums(name, origin):
    random = np.random.default_rng(0)
    points = layout(name, random) + origin
    values, variances = random.normal(3, 1, len(points)), random.lognormal(0, 2, len(points))
    degrees = [12, 9, 7][: points.shape[1]]
    found = condense(gp.Observations(points, values, variances), degrees)
    assert len(found.points) <= len(points) / 2
    weights = np.stack([1 / variances, (values - found.centre) / variances])
    for _ in range(5):
        series = [random.normal(size=degree + 1) for degree in degrees]
        ours, exact = (
            w @ np.prod(list(map(legendre.legval, (P - origin).T, series, strict=True)), axis=0)
            for P, w in ((found.points, found.weights), (points, weights))
        )
        np.testing.assert_allclose(ours, exact, atol=1e-12 * weights[0].sum())


def test_few_rows_stand_for_themselves():
    rows = gp.Observations(np.random.default_rng(0).normal(size=(50, 2)), np.ones(50))
    np.testing.assert_array_equal(condense(rows, [9, 9]).points, rows.points)
