import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import oracles
import pytest

import gpjax_pde as gp
from gpjax_pde.solvers.basis import BasisError
from gpjax_pde.solvers.reduced import ReducedSolver
from gpjax_pde.solvers.selection import Ranking

VALUES = {**oracles.VALUES, "noise[mRNA]": 0.3}
_compiled = jax.jit(lambda solver, process: solver.log_likelihood(process))


def log_likelihood(solver, process):
    return float(_compiled(solver, process))


def reduced(data, process, tolerance=1e-7):
    ranking = Ranking(data, [process], margin=0.9)
    basis = ranking.basis(ranking.size_for(tolerance))
    return ranking, ReducedSolver.gather(ranking.condensed, basis, process)


def test_the_error_falls_as_the_basis_grows(model, data):
    process = model.process(VALUES)
    ranking, solver = reduced(data, process)
    smaller = [solver.masked(ranking.basis(ranking.size_for(each))) for each in (10, 1e-2, 1e-7)]
    exact = oracles.log_likelihood(VALUES, data)
    errors = [abs(log_likelihood(each, process) - exact) for each in smaller]
    assert errors[0] > errors[1] > errors[2]
    assert errors[1] < 0.05
    assert errors[2] < 1e-5


def test_masking_restricting_and_gathering_agree(model, data):
    process = model.process(VALUES)
    ranking, solver = reduced(data, process)
    basis = ranking.basis(30)
    gathered = log_likelihood(ReducedSolver.gather(ranking.condensed, basis, process), process)
    for other in (solver.masked(basis), solver.restricted(basis)):
        assert log_likelihood(other, process) == pytest.approx(gathered, abs=1e-7)


def test_the_gradient_matches_the_dense_one(model, data):
    def gradient(solver):
        of_values = jax.grad(lambda values: solver.log_likelihood(model.process(values)))
        return jax.tree.leaves(jax.jit(of_values)(VALUES))

    _, solver = reduced(data, model.process(VALUES))
    np.testing.assert_allclose(gradient(solver), gradient(gp.DenseSolver(data)), atol=1e-3)


def test_the_curvature_matches_the_dense_one(model, data):
    def curvature(solver):
        def of(scale):
            return solver.log_likelihood(model.process({**VALUES, "lengthscale_x": scale}))

        return float(jax.jit(jax.hessian(of))(1.7))

    _, solver = reduced(data, model.process(VALUES))
    assert curvature(solver) == pytest.approx(curvature(gp.DenseSolver(data)), abs=1e-2)


def test_the_conditional_holds_inside_and_outside_the_data(model, data):
    points = np.array([[1.0, 2.0], [4.0, 3.0], [5.0, 0.5], [40.0, 2.0]])
    at, process = {"mRNA": points, "protein": points}, model.process(VALUES)
    _, solver = reduced(data, process)
    actual = jax.jit(lambda solver: solver.condition(process).joint(at))(solver)
    for ours, exact in zip(actual, oracles.conditional(VALUES, data, at), strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-3)


def test_it_stays_right_where_the_kernels_own_rounding_would_show():
    x = np.linspace(0, 6, 40)
    y = np.sin(x) + 1e-6 * np.random.default_rng(0).normal(size=40)
    with mpmath.workdps(60):
        gaps = [[mpmath.mpf(a) - mpmath.mpf(b) for b in x] for a in x]
        K = mpmath.matrix(gaps).apply(lambda r: 25 * mpmath.exp(-(r**2) / 18))
        K += mpmath.eye(40) * mpmath.mpf(1e-12)
        misfit = mpmath.fdot(y, mpmath.lu_solve(K, mpmath.matrix(y)))
        exact = float(-(misfit + mpmath.log(mpmath.det(2 * mpmath.pi * K))) / 2)
    data = {"u": gp.Observations(x[:, None], y, 1e-12)}
    process = gp.MultiOutputGP(gp.RBF(3.0, 5.0), {"u": 1})
    assert log_likelihood(reduced(data, process)[1], process) == pytest.approx(exact, abs=0.02)


def test_bases_for_similar_data_have_one_shape(model, data):
    shapes = []
    for change in (1.0, 1.01, 1.02):
        process = model.process({**VALUES, "lengthscale_x": 1.7 * change})
        ranking = Ranking(data, [process])
        solver = ReducedSolver.gather(ranking.condensed, ranking.basis(96), process)
        shapes.append((jax.tree.structure(solver), list(map(np.shape, jax.tree.leaves(solver)))))
    assert shapes[0] == shapes[1] == shapes[2]


def test_nothing_kept_grows_with_the_rows(model, data):
    process = model.process(VALUES)
    _, solver = reduced(data, process, 1e-2)
    # Forty copies of a row, with forty times the variance, say the same as the row.
    copies = {
        name: gp.Observations(
            *(np.repeat(a, 40, 0) for a in (r.points, r.values, 40 * r.variances))
        )
        for name, r in data.items()
    }
    large = ReducedSolver.gather(Ranking(copies, [process], 0.9).condensed, solver.basis, process)
    assert jax.tree.map(np.shape, large) == jax.tree.map(np.shape, solver)
    np.testing.assert_allclose(large.grams, solver.grams, atol=1e-9 * abs(solver.grams).max())


@pytest.mark.parametrize(
    ("dimension", "flat", "origin"), [(1, 0, 0), (3, 0, 0), (2, 1, 0), (2, 0, 1.7e9)]
)
def test_other_operators_and_domains(dimension, flat, origin):
    random = np.random.default_rng(dimension)
    points = random.uniform(0, 2, (2, 40, dimension))
    points[..., :flat] = 1.0
    data = {
        name: gp.Observations(P + origin, random.normal(size=40), 1.0)
        for name, P in zip("uv", points, strict=True)
    }
    operator = gp.Derivative(0) @ (gp.Derivative(dimension - 1) + 0.5) - 2
    process = gp.MultiOutputGP(
        gp.RBF(random.uniform(1.5, 2, dimension), 0.7), {"u": 1, "v": operator}
    )
    expected = log_likelihood(gp.DenseSolver(data), process)
    assert log_likelihood(reduced(data, process, 1e-6)[1], process) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(gp.RBF(1e-3), "lengthscales"), (lambda p, q: jnp.exp(p @ q), "product")],
)
def test_what_no_basis_represents_is_refused(data, kernel, message):
    with pytest.raises(BasisError, match=message):
        Ranking(data, [gp.MultiOutputGP(kernel, {"protein": 1, "mRNA": 2})])
