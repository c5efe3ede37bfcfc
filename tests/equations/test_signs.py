"""Signed default priors, and priors that the data press against."""

import numpy as np
import pytest
import scipy.optimize

import gpjax_pde as gp
from gpjax_pde.equations.signs import find_positive_coefficients
from gpjax_pde.equations.system import parse_system

TIMES = np.linspace(0, 40, 30)
COOLING = {"axes": ["t"], "constraints": [{"equation": "diff(u, t) = -rate * (u - room)"}]}
MAP = {"method": "map"}


def compute_cooling(t, rate, room, initial):
    return room + (initial - room) * np.exp(-rate * t)


def simulate_cooling(room):
    values = np.random.default_rng(0).normal(compute_cooling(TIMES, 0.08, room, 80), 0.5)
    return {"u": (TIMES, values, 0.25)}


def fit_gain(expression, gain, **sections):
    """Fit a field and a second output that is `gain` times the field."""
    random = np.random.default_rng(0)
    field = np.sin(TIMES / 5)
    data = {
        "u": (TIMES, random.normal(field, 0.05), 0.05**2),
        "f": (TIMES, random.normal(gain * field, 0.05), 0.05**2),
    }
    model = {"axes": ["t"], "outputs": {"u": "u", "f": expression}}
    return gp.from_arrays(model, data, inference=MAP, **sections).run()


def get_signed_names(result):
    entries = result.config.parameters
    return [name for name in result.draws if entries[name].prior == "sinh_normal"]


@pytest.mark.parametrize(
    ("equation", "expected"),
    [
        ("diff(u, t) + v * diff(u, x) = D * diff(u, x, 2) - k * u", {"D"}),
        ("diff(u, t) - diff(D * diff(u, x), x) / rho = q", {"D", "rho"}),
        ("diff(u, t, 2) = stiffness * diff(u, x, 2)", {"stiffness"}),
        ("diff(u, t) + a * diff(u, x, 2) = 0", set()),
        ("diff(u, t) = sqrt(2 * a) * u + log(b / c) + log(d + x) + f**2", {"a", "b", "c"}),
        ("delay(u, t, lag) = shift(u, t, offset) + response(u, t, decay)", {"lag", "decay"}),
    ],
)
def test_positive_coefficients_follow_from_the_equation(equation, expected):
    system = parse_system(["x", "t"], ["u"], "rbf", {"u": "u"}, [(equation, {})])
    assert find_positive_coefficients(system) == expected


def test_negative_ambient_matches_least_squares_and_is_stored(tmp_path):
    data = simulate_cooling(room=-5)
    experiment = gp.from_arrays(COOLING, data, inference={"draws": 300})
    result = experiment.run(out=tmp_path)
    expected, covariance = scipy.optimize.curve_fit(
        compute_cooling, TIMES, data["u"][1], [0.1, 0, 80], np.full(30, 0.5), absolute_sigma=True
    )
    for index, name in enumerate(["rate", "room"]):
        sd = covariance[index, index] ** 0.5
        assert result.draws[name].mean() == pytest.approx(expected[index], abs=0.4 * sd)
        assert result.draws[name].std() == pytest.approx(sd, rel=0.2)
    assert result.sound
    assert get_signed_names(result) == ["room"]
    assert "negative values of room" in result.summary["notes"][0]
    np.testing.assert_array_equal(gp.open_run(tmp_path).draws["room"], result.draws["room"])
    for resumed in (experiment, gp.load(tmp_path / "config.toml")):
        draws = resumed.run(out=tmp_path, resume=True).draws["room"]
        np.testing.assert_array_equal(draws, result.draws["room"])


def test_negative_velocity_is_recovered():
    random = np.random.default_rng(0)
    points = random.uniform(0, [6, 2], (60, 2))
    x, t = points.T
    values = random.normal(np.exp(-0.2 * t) * np.sin(x + 0.4 * t), 0.02)
    equation = "diff(u, t) + v * diff(u, x) = D * diff(u, x, 2)"
    model = {"axes": ["x", "t"], "constraints": [{"equation": equation}]}
    result = gp.from_arrays(model, {"u": (points, values, 4e-4)}, inference=MAP).run()
    assert result.sound
    assert get_signed_names(result) == ["v"]
    assert result.draws["v"].item() == pytest.approx(-0.4, abs=0.02)
    assert result.draws["D"].item() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(
    ("expression", "gain", "expected"),
    [
        ("a * u", 2.0, []),
        ("a * u", 0.0, ["a"]),
        ("u / a", -2.0, ["a"]),
        ("a**2 * u", 2.0, []),
        ("a * b * u", -2.0, ["b"]),
    ],
)
def test_prior_is_signed_only_if_the_likelihood_supports_a_negative(expression, gain, expected):
    result = fit_gain(expression, gain)
    assert get_signed_names(result) == expected
    values = {name: draws.item() for name, draws in result.draws.items()}
    assert eval(expression, {"u": 1.0}, values) == pytest.approx(gain, abs=0.1)


@pytest.mark.parametrize(
    ("prior", "gain", "is_conflict"),
    [
        ({"prior": "lognormal", "median": 1, "sigma": 2}, -0.5, True),
        ({"prior": "lognormal", "median": 0.01, "sigma": 0.5}, 2.0, True),
        ({"prior": "lognormal", "median": 1, "sigma": 2}, 0.0, False),
        ({"prior": "uniform", "low": 0, "high": 1}, 2.0, True),
        ({"prior": "uniform", "low": 0, "high": 1000}, 2.0, False),
    ],
)
def test_listed_prior_that_conflicts_with_the_data_is_named(prior, gain, is_conflict):
    result = fit_gain("a * u", gain, parameters={"a": prior})
    assert ("press a against its prior" in " ".join(result.summary["warnings"])) == is_conflict


def test_default_prior_that_excludes_the_data_fails_the_run():
    result = fit_gain("a * u + 0 * delay(u, t, a)", -0.5)
    assert "press a against its default prior" in " ".join(result.summary["failures"])


def test_preset_stays_positive_and_warns(root):
    overrides = {"inference.method": "map", "data.simulate.D": -0.5, "parameters": {}}
    result = gp.load(root / "configs/simulated_pde.toml", overrides=overrides).run()
    assert result.draws["D"].item() > 0
    assert "press D against its default prior" in " ".join(result.summary["warnings"])
