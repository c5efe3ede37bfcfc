"""Under default settings, each ends in the right posterior or fails with the cause."""

import gene_oracles
import numpy as np
import oracles
import pandas as pd
import pytest

import gpjax_pde as gp
from gpjax_pde.cli import main

CURVE = "lengthscale_t", "amplitude", "noise[u]"
COOLING = {"axes": ["t"], "constraints": [{"equation": "diff(u, t) = -k * (u - ambient)"}]}
TIMES = np.linspace(0, 5, 30)
COOLED = 2 + 3 * np.exp(-0.7 * TIMES) + 0.03 * np.random.default_rng(0).normal(size=30)


def assert_distributed_as(result, name, nodes, mass):
    """Compare the draws with a grid's distribution function, at its deciles."""
    row, cumulative = result.fit.summaries[name], np.cumsum(mass) - mass / 2
    levels = np.arange(1, 10) / 10
    edges = np.exp(np.interp(levels, cumulative, np.log(nodes)))
    found = (result.draws[name].ravel()[:, None] < edges).mean(0)
    errors = np.sqrt(levels * (1 - levels) / min(row["ess_bulk"], row["ess_tail"]))
    np.testing.assert_array_less(abs(found - levels), 4 * errors)


def assert_matches_the_grid(t, y, *, scale=1.0, offset=0.0, stretch=1.0, origin=0.0):
    """Fit the curve in other units, and integrate its posterior in the plain ones."""
    result = gp.from_arrays(
        {"axes": ["t"]}, {"u": (origin + stretch * t, offset + scale * y)}
    ).run()
    assert result.sound
    y = y - y.mean() * bool(offset)
    plain = gp.from_arrays({"axes": ["t"]}, {"u": (t, y)}).config.parameters
    marginals = oracles.curve_posterior(t, y, [plain[name] for name in CURVE])
    for name, unit, (nodes, mass) in zip(CURVE, (stretch, scale, scale), marginals, strict=True):
        assert_distributed_as(result, name, unit * nodes, mass)
    return result


@pytest.mark.parametrize("seed", [0, 8, 33])
def test_a_short_lengthscale_and_a_large_noise_each_get_their_share(seed):
    t, y = oracles.ripples(seed)
    assert len(gp.from_arrays({"axes": ["t"]}, {"u": (t, y)}).planner().first().modes) > 1
    (note,) = assert_matches_the_grid(t, y).fit.verdict.notes
    assert "separate modes, which differ in" in note
    assert "lengthscale_t" in note


@pytest.mark.parametrize(
    "units",
    [{"scale": 1e-9}, {"scale": 1e9}, {"stretch": 3600, "origin": 1.7e9}, {"offset": 1e9}],
    ids=str,
)
def test_units_and_origins(units):
    assert_matches_the_grid(*oracles.ripples(0), **units)


def test_five_rows():
    assert_matches_the_grid(*(each[::6] for each in oracles.ripples(0)))


def test_a_constant_coordinate_leaves_its_lengthscale_at_its_prior():
    result = gp.from_arrays({"axes": ["t"]}, {"u": (np.full(30, 2.0), COOLED)}).run()
    scores = np.linspace(-6, 6, 999)
    mass = np.exp(-(scores**2) / 2)
    assert_distributed_as(result, "lengthscale_t", np.exp(scores), mass / mass.sum())
    assert result.sound
    assert "lengthscale_t is just its prior" in result.fit.verdict.notes[0]


def test_constant_values_are_fitted_and_named():
    result = gp.from_arrays({"axes": ["t"]}, {"u": (TIMES, np.full(30, 7e5))}).run()
    assert result.sound
    assert "The values of u never change" in result.fit.verdict.warnings[0]
    np.testing.assert_allclose(result.predict("u", [0.3, 4.4]).mean, 7e5, rtol=1e-4)


def test_a_diffusion_near_zero_matches_quadrature(write_config, monkeypatch):
    monkeypatch.setitem(oracles.TRUTH, "D", 0.0)
    held = {"alpha": 2.0, "beta": 0.5, "amplitude": 1.5, "lengthscale_x": 2.0, "lengthscale_t": 2.5}
    experiment = gp.load(write_config(oracles.waves(60), oracles.fixed(held)))
    result, prior, scores = (
        experiment.run(),
        experiment.config.parameters["D"],
        np.linspace(-6, 2, 400),
    )
    nodes = prior.median * np.exp(prior.sigma * scores)
    logs = [oracles.log_likelihood(held | {"D": D}, experiment.data) for D in nodes[nodes < 3]]
    mass = np.exp(logs - np.max(logs) - scores[nodes < 3] ** 2 / 2)
    assert result.sound
    assert_distributed_as(result, "D", nodes[nodes < 3], mass / mass.sum())


def test_an_equation_far_from_zero_keeps_its_rate():
    def fit(offset):
        data = {"u": (TIMES, COOLED + offset)}
        return gp.from_arrays(COOLING, data, inference={"method": "map"}).run()

    plain = fit(0.0).fit.summaries
    for offset in (293.0, 1e6, 1e9):
        result = fit(offset)
        assert result.sound
        assert result.config.parameters["mean"] == pytest.approx(offset + COOLED.mean())
        for name, shift in (("k", 0.0), ("ambient", offset)):
            width = plain[name]["q95"] - plain[name]["q05"]
            for key, value in result.fit.summaries[name].items():
                assert value - shift == pytest.approx(plain[name][key], abs=0.05 * width)


def test_a_listed_amplitude_or_mean_is_left_as_it_is():
    for parameters, mean in (({"amplitude": 300.0}, None), ({"mean": 0.0}, 0.0)):
        found = gp.from_arrays(COOLING, {"u": (TIMES, COOLED + 293)}, parameters=parameters)
        assert found.config.parameters.get("mean") == mean


@pytest.mark.parametrize("case", ["no noise", "a field far from zero", "genes far from zero"])
def test_what_float64_cannot_resolve_exits_3_with_the_cause(write_config, tmp_path, capsys, case):
    model, settings, cause = 'kind = "equations"\naxes = ["t"]', "", "far from zero"
    rows = pd.DataFrame({"t": TIMES, "value": COOLED + 1e9})
    if case == "no noise":
        rows, cause = rows.assign(value=np.sin(TIMES)), "next to no noise"
    elif case == "genes far from zero":
        model, rows = 'kind = "transcription"', gene_oracles.ragged().eval("value = value + 1e9")
    else:
        settings = "[parameters]\nmean = 0.0"
    assert (
        main(["run", str(write_config(rows, settings, model)), "--out", str(tmp_path / "out")]) == 3
    )
    said = capsys.readouterr().out
    assert "lost in rounding" in said
    assert cause in said
