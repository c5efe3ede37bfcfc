"""Niu et al.'s Tables 1 and 2, from the bundled configs."""

import tomllib

import jax
import numpy as np
import pytest
import tomli_w

import gpjax_pde as gp

TABLE_1_SD = {"D": 0.02, "alpha": 0.028, "beta": 0.013}
# Mean, sd, and half a unit in the last digit, from another implementation's 11,600 ESS.
KNIRPS = {"D": (0.042, 0.038, 5e-4), "alpha": (12.95, 0.73, 5e-3), "beta": (0.638, 0.017, 5e-4)}


@pytest.mark.parametrize("method", ["hmc", "nuts"])
def test_table_1(root, method):
    result = gp.load(
        root / "configs/simulated_pde.toml", overrides={"inference.method": method}
    ).run()
    assert result.sound
    for name, sd in TABLE_1_SD.items():
        draws = result.draws[name]
        assert draws.size == 7000
        assert abs(draws.mean() - 1) < 3 * draws.std()
        assert sd / 2 < draws.std() < 2 * sd


@pytest.fixture(scope="module")
def knirps(root, knirps_table):
    return gp.load(root / "configs/knirps.toml", data=knirps_table)


def test_knirps_likelihood(knirps):
    values = dict(zip(knirps.parameters, (0.04, 13.0, 0.64, 39.0, 6.3, 18.0), strict=True))
    assert jax.jit(knirps.log_likelihood)(values) == pytest.approx(-2713.717111, abs=1e-6)


def test_table_2_on_the_reduced_solver(knirps):
    result = knirps.run()
    summary = result.summary
    assert (summary["solver"]["name"], summary["divergences"]) == ("reduced", 0)
    assert max(row["r_hat"] for row in summary["parameters"].values()) < 1.01
    for name, (mean, sd, rounding) in KNIRPS.items():
        row = summary["parameters"][name]
        error = sd * np.sqrt(1 / row["ess_bulk"] + 1 / 11_600)
        assert row["mean"] == pytest.approx(mean, abs=4 * error + rounding)
        assert row["sd"] == pytest.approx(sd, abs=4 * sd / row["ess_tail"] ** 0.5 + rounding)

    positions = result.fit.positions[:, 7::100].reshape(-1, 6)
    dense = result.fit.target.on(gp.DenseSolver(knirps.data)).log_likelihoods(positions)
    assert abs(result.fit.target.log_likelihoods(positions) - dense).max() <= 0.05


def test_knirps_under_default_priors(root, knirps_table, tmp_path):
    config = tomllib.loads((root / "configs/knirps.toml").read_text())
    del config["parameters"], config["inference"]
    (tmp_path / "config.toml").write_text(tomli_w.dumps(config))
    result = gp.load(tmp_path / "config.toml", data=knirps_table).run()
    assert result.sound
    for name in ("alpha", "beta"):
        assert result.draws[name].mean() == pytest.approx(KNIRPS[name][0], abs=KNIRPS[name][1])
