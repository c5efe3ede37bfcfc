import dataclasses
import re

import numpy as np
import oracles
import pytest
import scipy.integrate
import scipy.optimize
import scipy.stats

import gpjax_pde as gp
from gpjax_pde.inference import fit, planning, reduction

HELD = {**oracles.TRUTH, "amplitude": 1.5, "lengthscale_x": 2.0, "lengthscale_t": 2.5}
SHORT = "[inference]\nchains = 2\ndraws = 300\nwarmup = 100\n"


def estimates(result):
    return {name: row["estimate"] for name, row in result.summary["parameters"].items()}


def holding_all_but(*free):
    return oracles.fixed({name: value for name, value in HELD.items() if name not in free})


@pytest.mark.parametrize("method", ["mle", "map"])
def test_point_estimates_match_scipy(write_config, method):
    prior = 'D = { prior = "gamma", shape = 8, rate = 40 }\n'
    prior += 'alpha = { prior = "uniform", low = 1, high = 5 }'
    settings = f'{holding_all_but("D", "alpha")}{prior}\n[inference]\nmethod = "{method}"'
    experiment = gp.load(write_config(oracles.waves(60), settings))

    def loss(point):
        D, alpha = point
        value = oracles.log_likelihood({**HELD, "D": D, "alpha": alpha}, experiment.data)
        jacobian = np.log(D * (alpha - 1) * (5 - alpha))
        return -value - (method == "map") * (
            scipy.stats.gamma(8, scale=1 / 40).logpdf(D) + jacobian
        )

    best = scipy.optimize.minimize(loss, [0.3, 2.0], method="Nelder-Mead", tol=1e-7)
    result = experiment.run()
    found = estimates(result)
    assert result.sound
    assert loss([found["D"], found["alpha"]]) < best.fun + 2e-4
    exact = oracles.log_likelihood({**HELD, **found}, experiment.data)
    assert result.summary["log_likelihood"] == pytest.approx(exact, rel=1e-9)


@pytest.mark.parametrize("solver", ["dense", "reduced"])
def test_the_posterior_matches_quadrature(write_config, solver):
    prior = 'D = { prior = "half_normal", sigma = 0.3 }\n'
    settings = f'{holding_all_but("D")}{prior}[inference]\nsolver = "{solver}"'
    experiment = gp.load(write_config(oracles.waves(40, noise=0.3), settings))
    D = np.linspace(0, 1.5, 301)
    logs = [oracles.log_likelihood({**HELD, "D": each}, experiment.data) for each in D]
    density = np.exp(logs - np.max(logs)) * scipy.stats.halfnorm(scale=0.3).pdf(D)
    total, first, second = (scipy.integrate.simpson(density * D**n, x=D) for n in range(3))
    mean, sd = first / total, np.sqrt(second / total - (first / total) ** 2)
    summary = experiment.run().summary
    row = summary["parameters"]["D"]
    assert summary["solver"]["name"] == solver
    assert row["mean"] == pytest.approx(mean, abs=4 * sd / row["ess_bulk"] ** 0.5)
    assert row["sd"] == pytest.approx(sd, rel=4 / row["ess_tail"] ** 0.5)


def test_auto_enlarges_a_basis_that_fails_at_the_draws(write_config, monkeypatch):
    trimmed, calls = reduction.Reduction.trimmed, []

    def too_small_once(self, target, positions, tolerance):
        calls.append(tolerance)
        if len(calls) > 1:
            return trimmed(self, target, positions, tolerance)
        return self.solver.restricted(self.ranking.basis(self.ranking.size_for(30)))

    monkeypatch.setattr(reduction.Reduction, "trimmed", too_small_once)
    experiment = gp.load(write_config(oracles.waves(300), SHORT))
    result = experiment.run()
    assert result.summary["solver"]["name"] == "reduced"
    assert len(result.summary["solver"]["decisions"]) == 4
    positions = result.fit.positions[:, ::30].reshape(-1, 6)
    for position, value in zip(
        positions, result.fit.target.log_likelihoods(positions), strict=True
    ):
        values = dict(zip(experiment.parameters, np.exp(position), strict=True))
        assert value == pytest.approx(oracles.log_likelihood(values, experiment.data), abs=0.05)


def test_auto_turns_to_dense_when_no_basis_passes(write_config, monkeypatch):
    def never_right(self, starts, tolerance, also):
        plan = reduced(self, starts, tolerance, also)
        solver = plan.target.solver
        wrong = dataclasses.replace(solver, grams=1.01 * solver.grams)
        return planning.Plan(plan.target.on(wrong), plan.modes)

    reduced = planning.Planner._reduced
    monkeypatch.setattr(planning.Planner, "_reduced", never_right)
    path = write_config(oracles.waves(300), oracles.fixed(HELD))
    experiment = gp.load(path)
    summary = experiment.run().summary
    assert summary["solver"]["name"] == "dense"
    assert "stays over 0.05" in summary["solver"]["decisions"][-1]
    assert summary["log_likelihood"] == pytest.approx(oracles.log_likelihood(HELD, experiment.data))


def test_failed_verification_after_sampling_keeps_the_draws(write_config, monkeypatch):
    monkeypatch.setattr(fit, "MAX_ERROR", 0.0)
    monkeypatch.setattr(fit, "_ENLARGEMENTS", 0)
    overrides = {"inference.solver": "reduced"}
    forced = gp.load(write_config(oracles.waves(300), SHORT), overrides=overrides)
    result = forced.run()
    assert result.draws["D"].shape[1] == forced.config.inference.draws
    assert re.search('could not be verified.*solver = "auto"', result.summary["failures"][0])


def test_fine_structure_is_not_taken_for_noise(write_config):
    table = oracles.waves(400, frequency=6.0).drop(columns="variance")
    result = gp.load(write_config(table, '[inference]\nmethod = "map"')).run()
    found = estimates(result)
    assert result.sound
    assert [found["noise[protein]"], found["noise[mRNA]"]] == pytest.approx([0.1, 0.1], rel=0.4)
    assert found["alpha"] == pytest.approx(oracles.TRUTH["alpha"], rel=0.05)


def test_many_rows_are_verified_on_a_larger_basis(write_config):
    table = oracles.waves(20_000, seed=1).drop(columns="variance")
    summary = gp.load(write_config(table, f"[noise]\nshared = true\n{SHORT}")).run().summary
    assert summary["solver"]["basis_size"] < 200
    assert "with a basis of" in summary["solver"]["decisions"][-1]
    for name, truth in {**oracles.TRUTH, "noise": 0.1}.items():
        row = summary["parameters"][name]
        assert abs(row["mean"] - truth) < 4 * row["sd"] < 0.2 * truth


def test_a_larger_basis_sees_the_error_of_a_floor_that_is_too_high(write_config, monkeypatch):
    values = {**HELD, "amplitude": 10.0, "lengthscale_x": 3.0, "lengthscale_t": 3.0}
    path = write_config(oracles.waves(300, noise=2e-5), oracles.fixed(values))
    monkeypatch.setattr(reduction, "QUICK_DENSE_ROWS", 0)
    assert gp.load(path).run().fit.solver["name"] == "reduced"
    monkeypatch.setattr(reduction, "FLOOR", 1e-14)
    assert gp.load(path).run().fit.solver["name"] == "dense"


@pytest.mark.parametrize("solver", ["auto", "dense"])
def test_what_fits_no_solver_is_refused_with_its_size(monkeypatch, solver):
    x = np.random.default_rng(0).uniform(0, 5, (200_000, 1))
    model = {"axes": ["x"], "outputs": {"f": "diff(u, x) + x * u"}}
    inference = {"solver": solver, "method": "map", "starts": 1}
    experiment = gp.from_arrays(model, {"f": (x, np.sin(x[:, 0]), 0.01)}, inference=inference)
    monkeypatch.setattr(reduction, "memory", lambda: 5e8)
    with pytest.raises(gp.InputError, match=r"200000 rows would take 2560 GB. Fit fewer") as error:
        experiment.run()
    assert ("basis functions would take" in str(error.value)) == (solver == "auto")


def test_units_and_origins_change_no_conclusion(write_config):
    table = oracles.waves(60).drop(columns="variance")
    settings = '[inference]\nmethod = "map"'
    plain = estimates(gp.load(write_config(table, settings)).run())
    gain = np.where(table.output == "mRNA", 1e-3, 1e6)
    moved = table.assign(x=table.x * 1e-6, t=table.t * 60 + 1.7e9, value=table.value * gain)
    factors = [1e-9 * 1e-12, 1e-9 * 60, 1e-9, 1e6, 1e-6, 60, 1e6, 1e-3]
    found = estimates(gp.load(write_config(moved, settings)).run())
    np.testing.assert_allclose(np.array([*found.values()]) / factors, [*plain.values()], rtol=0.01)


def test_duplicate_and_noiseless_rows_fit_or_are_named(write_config):
    table = oracles.waves(60).iloc[[*range(60), 0, 1]].reset_index(drop=True)
    table.loc[[5, 6], "variance"] = 0
    result = gp.load(write_config(table, '[inference]\nmethod = "map"')).run()
    assert result.sound
    assert np.isfinite(result.summary["log_likelihood"])
    singular = write_config(oracles.waves(300).assign(variance=0), oracles.fixed(HELD))
    with pytest.raises(gp.InputError, match=r"table.csv, lines 2, 3, .* variance is zero"):
        gp.load(singular).run()
