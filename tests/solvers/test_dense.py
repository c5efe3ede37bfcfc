import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest

import gpjax_pde as gp
from gpjax_pde.solvers import dense

VALUES = {**oracles.VALUES, "noise[mRNA]": 0.3}
AT = {"protein": np.array([[1.0, 2.0], [5.0, 0.0]]), "mRNA": np.array([[1.0, 2.0], [3.3, 1.1]])}
L = -gp.Derivative(0, 2) + gp.Derivative(1) + 1


def differences(function, values, step=1e-5):
    return {
        name: (function({**values, name: at + step}) - function({**values, name: at - step}))
        / (2 * step)
        for name, at in values.items()
    }


# At the short lengthscales the matrix is near the identity, where `eigh` has no gradient.
@pytest.mark.parametrize("changes", [{}, {"lengthscale_x": 0.01, "lengthscale_t": 0.01, "D": 1e-4}])
@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_likelihood_and_gradient_match_scipy(model, data, changes, differentiate):
    values = {**VALUES, **changes}
    logs = {name: np.log(value) for name, value in values.items()}

    def ours(logs):
        return gp.DenseSolver(data).log_likelihood(model.process(jax.tree.map(jnp.exp, logs)))

    def exact(logs):
        return oracles.log_likelihood(jax.tree.map(np.exp, logs), data)

    assert jax.jit(ours)(logs) == pytest.approx(exact(logs), rel=1e-11)
    gradient = jax.tree.map(float, jax.jit(differentiate(ours))(logs))
    assert gradient == pytest.approx(differences(exact, logs), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("constrained", [False, True])
def test_tiles_give_the_same_likelihood_and_gradient(data, monkeypatch, constrained):
    monkeypatch.setattr(dense, "_TILE_ROWS", 45)
    given = {"mRNA": data["mRNA"]} if constrained else {}
    rest = {name: rows for name, rows in data.items() if name not in given}

    def ours(p):
        kernel = gp.RBF([p["lengthscale_x"], p["lengthscale_t"]], p["amplitude"])
        operator = -p["D"] * gp.Derivative(0, 2) + p["alpha"] * gp.Derivative(1) + p["beta"]
        outputs, noise = {"protein": 1, "mRNA": operator}, {"mRNA": p["noise[mRNA]"]}
        process = gp.MultiOutputGP(kernel, outputs, noise, constraints=given)
        return gp.DenseSolver(rest).log_likelihood(process)

    def exact(p):
        return oracles.log_likelihood(p, data) - (oracles.log_likelihood(p, given) if given else 0)

    value, gradient = jax.tree.map(float, jax.jit(jax.value_and_grad(ours))(VALUES))
    assert value == pytest.approx(exact(VALUES), rel=1e-10)
    assert gradient == pytest.approx(differences(exact, VALUES), rel=1e-5, abs=1e-5)


def test_second_derivatives_match_scipy(model, data, monkeypatch):
    monkeypatch.setattr(dense, "_TILE_ROWS", 90)

    def ours(D):
        return gp.DenseSolver(data).log_likelihood(model.process({**VALUES, "D": D}))

    exact = [oracles.log_likelihood({**VALUES, "D": 0.7 + h}, data) for h in (-1e-3, 0, 1e-3)]
    assert jax.jit(jax.hessian(ours))(0.7) == pytest.approx(np.diff(exact, 2)[0] / 1e-6, rel=1e-4)


def test_a_prediction_has_the_right_gradient(model, data):
    def ours(values):
        return gp.DenseSolver(data).condition(model.process(values)).joint(AT)[0].sum()

    exact = differences(lambda values: oracles.conditional(values, data, AT)[0].sum(), VALUES)
    assert jax.tree.map(float, jax.jit(jax.grad(ours))(VALUES)) == pytest.approx(exact, rel=1e-5)


def test_any_function_serves_as_the_kernel(data):
    def log_likelihood(lengthscale, build):
        process = gp.MultiOutputGP(build(lengthscale), {"protein": 1, "mRNA": L})
        return gp.DenseSolver(data).log_likelihood(process)

    def closure(scale):
        return lambda p, q: jnp.exp(-0.5 * jnp.sum((p - q) ** 2) / scale**2)

    def partial(scale):
        return jax.tree_util.Partial(lambda scale, p, q: closure(scale)(p, q), scale)

    evaluate = jax.jit(jax.value_and_grad(log_likelihood), static_argnums=1)
    for build in (closure, partial):
        np.testing.assert_allclose(evaluate(1.2, build), evaluate(1.2, gp.RBF), rtol=1e-9)


def test_conditional_matches_equation_15(model, data):
    mean, covariance = oracles.conditional(VALUES, data, AT)
    conditional = gp.DenseSolver(data).condition(model.process(VALUES))
    for actual, expected in zip(conditional.joint(AT), (mean, covariance), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-10)
    expected = mean[2:], np.diag(covariance)[2:]
    np.testing.assert_allclose(conditional.moments("mRNA", AT["mRNA"]), expected, atol=1e-10)

    count = 20_000
    draws = np.hstack(list(conditional.sample(jax.random.key(0), AT, count).values()))
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    np.testing.assert_allclose(white.mean(1), 0, atol=4 / count**0.5)
    np.testing.assert_allclose(np.cov(white), np.eye(4), atol=4 * (2 / count) ** 0.5)


def test_equation_16_with_noiseless_f():
    solver = gp.DenseSolver({"f": gp.Observations([[0, 0]], [1.0], 0.0)})
    conditional = solver.condition(gp.MultiOutputGP(gp.RBF(), {"y": 1, "f": L}))
    # The paper's printed formula gives a variance of 0.842.
    expected = [[1.81959197914 / 7], [0.527012147]]
    np.testing.assert_allclose(conditional.moments("y", [[0, 1]]), expected, rtol=1e-8)
    assert 0 <= conditional.moments("f", [[0, 0]])[1] < 1e-14


def test_prior_draws_at_close_points_are_finite_and_smooth():
    process = gp.MultiOutputGP(gp.RBF(), {"u": 1, "slope": gp.Derivative()})
    x = np.linspace(0, 1, 1000)
    points = {"u": x[:, None], "slope": x[:, None]}
    draws = gp.Unconditioned(process).sample(jax.random.key(0), points, 3)
    np.testing.assert_allclose(
        np.trapezoid(draws["slope"], x), np.diff(draws["u"][:, [0, -1]])[:, 0], atol=1e-4
    )
    assert np.isfinite(draws["u"]).all()
    assert np.ptp(draws["u"]) > 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gp.Observations([0.0, 1.0], [1.0, 2.0]), "shape"),
        (lambda: gp.Observations([[0.0], [1.0]], [1.0, np.nan]), "Row 1"),
        (lambda: gp.Observations([[0.0], [1.0]], [1.0, 2.0], [-1, 1]), "Row 0"),
        (lambda: gp.MultiOutputGP(gp.RBF(), {"u": 1}, {"v": 0.1}), "no output 'v'"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
