"""An answer that does not satisfy its equations fails, and so does a prediction that would not."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.optimize

import gpjax_pde as gp
from gpjax_pde.equations.evaluation import locate_features
from gpjax_pde.equations.parsing import Parser

INITIAL = {"equation": "u = 1", "at": {"t": 0.0}}


def solve(equation, end, conditions=(INITIAL,), **sections):
    constraints = [{"equation": equation}, *conditions]
    model = {"axes": ["t"], "domain": {"t": (0, end)}, "constraints": constraints}
    return gp.from_arrays(model, **sections).run()


def get_failures(result):
    return " ".join(result.fit.verdict.failures)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("exp(-((t - 8.123) / 1e-6)**2)", [np.nan, 8.123]),
        ("1 / (1 + ((x - a) / 1e-4)**2)", [0.37, np.nan]),
        ("tanh(1e5 * (t - 2 * a))", [np.nan, 0.74]),
        ("exp(-((x - a)**2 + (t - 3)**2) / 1e-8)", [0.37, 3.0]),
        ("delay(exp(-((t - 3) / 1e-3)**2), t, 2)", [np.nan, 5.0]),
    ],
)
def test_narrow_feature_is_located(source, expected):
    node = Parser(["x", "t"], [], {}).expression(source)
    features = locate_features(node, {"a": 0.37}, np.array([[0.0, 1.0], [0.0, 24.0]]))
    assert np.isclose(features, expected, rtol=0, atol=1e-7, equal_nan=True).all(1).any()


def test_moderate_growth_is_solved_and_extreme_growth_fails():
    result = solve("diff(u, t) = u", 5)
    assert result.sound
    assert result.predict("u", [5.0]).mean.item() == pytest.approx(np.exp(5), rel=1e-3)
    assert "does not satisfy constraint" in get_failures(solve("diff(u, t) = u", 10))


def test_slack_that_growth_amplifies_fails():
    parameters = {"amplitude": 2e4, "lengthscale_t": 2.0}
    result = solve("diff(u, t) = u", 10, parameters=parameters)
    assert abs(result.predict("u", [10.0]).mean.item() / np.exp(10) - 1) > 0.01
    assert "amplify the slack" in get_failures(result)


def test_pulse_between_collocation_points_fails_with_its_location():
    failures = get_failures(solve("diff(u, t) = -0.1 * u + 60 * exp(-((t - 8) / 0.01)**2)", 24))
    assert "at t = 8 " in failures
    assert "A source or a coefficient changes there" in failures


def test_resolved_pulse_matches_scipy():
    result = solve("diff(u, t) = -0.1 * u + exp(-((t - 8) / 2)**2)", 24)
    t = np.linspace(0, 24, 25)
    expected = scipy.integrate.solve_ivp(
        lambda t, u: -0.1 * u + np.exp(-(((t - 8) / 2) ** 2)), (0, 24), [1.0], t_eval=t, rtol=1e-9
    ).y[0]
    assert result.sound
    np.testing.assert_allclose(result.predict("u", t).mean, expected, atol=1e-3)


def test_boundary_layer_fails_and_constant_solution_passes():
    ends = [{"equation": "u = 0", "at": {"t": 0.0}}, {"equation": "u = 1", "at": {"t": 1.0}}]
    assert "the residual reaches" in get_failures(
        solve("1e-3 * diff(u, t, 2) = diff(u, t)", 1, ends)
    )
    assert solve("diff(u, t, 2) = 0", 1, [INITIAL, ends[1]]).sound


@pytest.mark.parametrize("median", [1.0, 1e-3])
def test_fit_to_unresolved_pulse_fails_whatever_its_fitted_height(median):
    t = np.linspace(0, 24, 40)
    values = np.exp(-0.1 * t) + 2 * np.exp(-0.1 * (t - 12)) * (t > 12)
    equation = "diff(u, t) = -k * u + A * exp(-((t - 12) / 0.002)**2)"
    result = gp.from_arrays(
        {"axes": ["t"], "constraints": [{"equation": equation}]},
        {"u": (t, np.random.default_rng(0).normal(values, 0.05))},
        parameters={
            "k": {"prior": "lognormal", "median": 0.1, "sigma": 1},
            "A": {"prior": "lognormal", "median": median, "sigma": 1},
        },
        inference={"method": "map"},
    ).run()
    assert "A source or a coefficient changes there" in get_failures(result)


def test_prediction_outside_the_domain_follows_the_equation_or_is_refused(tmp_path):
    def fit(**keys):
        model = {"axes": ["t"], "constraints": [{"equation": "diff(u, t) = -0.3 * u"}], **keys}
        t = np.linspace(0.05, 4, 20)
        data = {"u": (t, np.random.default_rng(0).normal(np.exp(-0.3 * t), 0.01), 1e-4)}
        return gp.from_arrays(model, data, inference={"method": "map"}).run()

    result = fit()
    assert result.predict("u", [0.0]).mean.item() == pytest.approx(1.0, abs=0.015)
    result.save(tmp_path)
    for predict in (
        lambda: result.predict("u", [15.0]),
        lambda: result.sample(None, {"u": [15.0]}),
        lambda: gp.open_run(tmp_path).predict_table(pd.DataFrame({"t": [1.0, 15.0]})),
    ):
        with pytest.raises(gp.InputError, match=r"\[model\] domain = \{ t = \[0.05, 15\] \}"):
            predict()
    mean = fit(domain={"t": (0.05, 15)}).predict("u", [15.0]).mean.item()
    assert mean == pytest.approx(np.exp(-4.5), rel=0.02)


def test_simulation_outside_the_domain_follows_the_equation():
    constraints = [{"equation": "diff(u, t) = -0.3 * u"}, INITIAL]
    experiment = gp.from_arrays(
        {"axes": ["t"], "domain": {"t": (0, 2)}, "constraints": constraints}
    )
    table, _ = gp.simulate(experiment, at=pd.DataFrame({"t": [1.0, 12.0]}))
    np.testing.assert_allclose(table.value, np.exp(-0.3 * table.t), atol=2e-3)


def test_lengthscale_that_the_message_suggests_satisfies_a_fast_source():
    t = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 36, 48])

    def compute_concentration(t, A, k):
        return A / (4 - k) * (np.exp(-k * t) - np.exp(-4 * t))

    values = np.random.default_rng(0).normal(compute_concentration(t, 19, 0.1), 0.1)
    expected, _ = scipy.optimize.curve_fit(compute_concentration, t, values, [19, 0.1])
    equation = "diff(u, t) = A * exp(-4 * t) - k * u"
    constraints = [{"equation": equation}, {"equation": "u = 0", "at": {"t": 0.0}}]

    def fit(**parameters):
        model, data = {"axes": ["t"], "constraints": constraints}, {"u": (t, values, 0.01)}
        return gp.from_arrays(model, data, parameters=parameters, inference={"method": "map"}).run()

    suggestion = re.search(r"lengthscale_t = ([\d.]*\d)", get_failures(fit()))
    result = fit(lengthscale_t=float(suggestion[1]))
    assert result.sound
    assert [result.draws[name].item() for name in "Ak"] == pytest.approx(expected, rel=0.005)


def test_frequency_of_a_source_is_found():
    t, frequency = np.linspace(0, 10, 50), 3.7
    steady = (0.5 * np.sin(frequency * t) - frequency * np.cos(frequency * t)) / (
        0.25 + frequency**2
    )
    values = np.random.default_rng(0).normal(2 * steady + np.exp(-0.5 * t), 0.05)
    model = {"axes": ["t"], "constraints": [{"equation": "diff(u, t) = -k * u + A * sin(w * t)"}]}
    result = gp.from_arrays(model, {"u": (t, values)}, inference={"method": "map"}).run()
    estimates = [result.draws[name].item() for name in "kAw"]
    assert estimates == pytest.approx([0.5, 2, frequency], rel=0.1)
    assert estimates[2] == pytest.approx(frequency, abs=0.02)
