import jax
import numpy as np
import oracles
import pytest
import scipy.integrate
import scipy.stats

import gpjax_pde as gp

dx, dt = gp.Derivative(axis=0), gp.Derivative(axis=1)


def test_the_likelihood_is_that_of_the_data_given_the_constraints():
    random = np.random.default_rng(0)
    given, data = (
        {name: gp.Observations(random.uniform(0, 3, (9, 2)), random.normal(size=9), 0.05)}
        for name in ("mRNA", "protein")
    )

    def ours(p):
        kernel = gp.RBF([p["lengthscale_x"], p["lengthscale_t"]], p["amplitude"])
        outputs = {"protein": 1, "mRNA": -p["D"] * dx**2 + p["alpha"] * dt + p["beta"]}
        process = gp.MultiOutputGP(kernel, outputs, constraints=given)
        return gp.DenseSolver(data).log_likelihood(process)

    def exact(name="D", step=0.0):
        p = {**oracles.VALUES, name: oracles.VALUES[name] + step}
        return oracles.log_likelihood(p, given | data) - oracles.log_likelihood(p, given)

    value, gradient = jax.jit(jax.value_and_grad(ours))(oracles.VALUES)
    assert value == pytest.approx(exact(), rel=1e-10)
    for name, slope in gradient.items():
        assert slope == pytest.approx((exact(name, 1e-5) - exact(name, -1e-5)) / 2e-5, rel=1e-5)


def test_the_heat_equation_is_solved_within_its_error_bars(root):
    result = gp.load(root / "configs/heat_forward.toml").run()
    points = np.random.default_rng(0).uniform(0, [3, 1], (500, 2))
    x, t = points.T
    modes = ((1.0, np.pi / 3), (0.5, np.pi))
    exact = sum(size * np.exp(-0.3 * k**2 * t) * np.sin(k * x) for size, k in modes)
    mean, variance = result.predict("u", points)
    assert abs(mean - exact).max() < 1e-3
    assert (abs(mean - exact) < 2 * np.sqrt(variance)).all()
    assert variance.max() < 1e-3**2
    assert not result.summary["warnings"]


def test_neumann_and_robin_conditions_match_scipy():
    constraints = [
        {"equation": "diff(exp(x) * diff(u, x), x) = 2 * u - cos(3 * x)"},
        {"equation": "diff(u, x) = 0.5", "at": {"x": 0.0}},
        {"equation": "diff(u, x) + 2 * u = 1", "at": {"x": 2.0}},
    ]
    model = {"axes": ["x"], "domain": {"x": (0, 2)}, "constraints": constraints}
    x = np.linspace(0, 2, 41)
    exact = scipy.integrate.solve_bvp(
        lambda x, y: np.array([y[1] * np.exp(-x), 2 * y[0] - np.cos(3 * x)]),
        lambda a, b: np.array([a[1] - 0.5, b[1] * np.exp(-2) + 2 * b[0] - 1]),
        x,
        np.zeros((2, 41)),
        tol=1e-8,
    ).sol(x)[0]
    mean, variance = gp.from_arrays(model).run().predict("u", x)
    assert abs(mean - exact).max() < 1e-3
    assert (abs(mean - exact) < 2 * np.sqrt(variance)).all()


def test_diffusion_is_recovered_from_the_field_alone(root):
    experiment = gp.load(root / "configs/heat.toml", overrides={"inference.method": "map"})
    summary = experiment.run().summary
    D = summary["parameters"]["D"]
    assert D["q05"] < 0.3 < D["q95"] < 1.2 * D["q05"]
    assert summary["sound"]
    assert summary["solver"]["constraints"]["jitter"] == 1e-8
    estimates = {name: row["estimate"] for name, row in summary["parameters"].items()}
    exact = jax.jit(experiment.log_likelihood)(estimates)
    assert exact == pytest.approx(summary["log_likelihood"], abs=1e-4)


def test_an_oscillator_matches_the_posterior_of_its_closed_form(root):
    """With a flat prior on the two initial values, the exact posterior needs no kernel."""
    experiment = gp.load(
        root / "configs/oscillator.toml", overrides={"data.simulate.known_noise": True}
    )
    result, rows = experiment.run(), experiment.data["position"]
    c, k = np.meshgrid(np.linspace(0.3, 0.5, 60), np.linspace(3.8, 4.25, 60))
    t, c, k = rows.points.T, c.reshape(-1, 1), k.reshape(-1, 1)
    phase = np.sqrt(k - c**2 / 4) * t
    design = np.exp(-c * t / 2)[..., None] * np.stack([np.cos(phase), np.sin(phase)], -1) / 0.05
    gram, shift = design.mT @ design, design.mT @ (rows.values / 0.05)[:, None]
    logs = (shift.mT @ np.linalg.solve(gram, shift)).ravel() / 2 - np.linalg.slogdet(gram)[1] / 2
    weights = np.exp(logs - logs.max())
    for name, values in (("damping", c.ravel()), ("stiffness", k.ravel())):
        mean, sd = np.average(values, weights=weights), np.cov(values, aweights=weights) ** 0.5
        assert result.draws[name].mean() == pytest.approx(mean, abs=0.25 * sd)
        assert result.draws[name].std() == pytest.approx(sd, rel=0.1)
    assert result.sound


def test_too_few_collocation_points_fail_the_run(root):
    overrides = {"inference.method": "map", "model.collocation.t": 8}
    summary = gp.load(root / "configs/oscillator.toml", overrides=overrides).run().summary
    assert "have not converged at 8 points" in " ".join(summary["failures"])


def test_a_wrong_equation_is_reported(root):
    wrong = [{"equation": "diff(u, t) + damping * u = 0"}]
    overrides = {"inference.method": "map", "model.constraints": wrong}
    summary = gp.load(root / "configs/oscillator.toml", overrides=overrides).run().summary
    assert not summary["leave_one_out"]["passed"]
    assert "fails its leave-one-out check on position" in " ".join(summary["warnings"])


def rod(initial, *more):
    ends = [{"equation": "u = 0", "at": {"x": end}} for end in (0, 1)]
    first = {"equation": initial, "at": {"t": 0}}
    constraints = [{"equation": "diff(u, t) = 0.1 * diff(u, x, 2)"}, *ends, first, *more]
    return {"axes": ["x", "t"], "domain": {"x": (0, 1), "t": (0, 1)}, "constraints": constraints}


def test_jump_at_a_corner_widens_the_error_bars_and_fails():
    result = gp.from_arrays(rod("u = 1", {"equation": "x * u = 0", "at": {"x": 0}})).run()
    points, k = (
        np.random.default_rng(0).uniform(size=(200, 2)),
        np.pi * np.arange(1, 999, 2)[:, None],
    )
    exact = (4 / k * np.sin(k * points[:, 0]) * np.exp(-0.1 * k**2 * points[:, 1])).sum(0)
    mean, variance = result.predict("u", points)
    assert (abs(mean - exact) < 2 * np.sqrt(variance)).all()
    assert "as at a corner" in " ".join(result.summary["failures"])


def test_a_source_that_is_not_finite_is_refused():
    kernel = {"amplitude": 1.0, "lengthscale_x": 0.5, "lengthscale_t": 0.5}
    with pytest.raises(gp.InputError, match="not finite"):
        gp.from_arrays(rod("u = log(t)"), parameters=kernel).run()


def test_a_faint_kernel_does_not_escape_the_equation():
    """A simply supported beam, whose fourth derivative is faint at a long lengthscale."""
    x = np.linspace(0, 2, 25)
    bent = x * (8 - 4 * x**2 + x**3) / 24 / 0.3
    y = np.random.default_rng(0).normal(bent, 0.01)
    ends = [{"equation": f"diff(u, x, {n}) = 0", "at": {"x": at}} for n in (0, 2) for at in (0, 2)]
    model = {"axes": ["x"], "constraints": [{"equation": "EI * diff(u, x, 4) = 1"}, *ends]}
    beam = gp.from_arrays(model, {"u": (x, y, 1e-4)}, inference={"starts": 2})
    exact = scipy.stats.norm(bent, 0.01).logpdf(y).sum()
    for amplitude in (1e-3, 1.0):
        found = jax.jit(beam.log_likelihood)(
            {"EI": 0.3, "amplitude": amplitude, "lengthscale_x": 3.0}
        )
        assert found == pytest.approx(exact, abs=0.1)
