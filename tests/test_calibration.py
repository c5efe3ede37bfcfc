import calibration
import jax
import numpy as np
import oracles
import pandas as pd
import pytest
from scipy import stats

import gpjax_pde as gp

SETTINGS = """
[parameters]
lengthscale_t = { prior = "lognormal", median = 2.0, sigma = 0.5 }
amplitude = { prior = "lognormal", median = 1.0, sigma = 1.5 }
noise = { prior = "lognormal", median = 0.3, sigma = 0.5 }
[inference]
chains = 2
draws = 250
warmup = 100
starts = 2
"""


@pytest.fixture
def calibrate(write_config, tmp_path):
    rows = pd.DataFrame({"t": oracles.ripples(0)[0][::6], "value": 0.0})
    config = write_config(rows, SETTINGS, 'kind = "equations"\naxes = ["t"]')
    return lambda *more: calibration.main([str(config), "--out", str(tmp_path / "out"), *more])


def test_the_ranks_are_uniform_and_the_study_can_be_extended(calibrate, tmp_path, capsys):
    assert calibrate("--repeats", "5") == 0
    first = pd.read_csv(tmp_path / "out/ranks.csv")
    made = (tmp_path / "out/checkpoint/fits/000000004.npz").stat().st_mtime_ns
    assert calibrate("--repeats", "60", "--resume") == 0
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out/ranks.csv")[: len(first)], first)
    assert (tmp_path / "out/checkpoint/fits/000000004.npz").stat().st_mtime_ns == made
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert summary.repeats.tolist() == [60] * 4
    assert (summary.coverage_90 >= stats.binom.ppf(0.001, 60, 0.9) / 60).all()
    assert calibrate("--repeats", "60", "--resume", "--seed", "1") == 2
    assert "seed was 0" in capsys.readouterr().err


def test_a_dropped_jacobian_is_caught(calibrate):
    assert calibrate("--repeats", "60", "--fault") == 3


def test_a_fit_that_ignores_its_data_is_caught(calibrate, tmp_path, monkeypatch):
    class Deaf(gp.Experiment):
        def run(self):
            result, random = super().run(), np.random.default_rng(self.config.inference.seed)
            means, sds = np.transpose([prior.moments() for prior in self.space.priors.values()])
            result.fit.positions[:] = random.normal(means, sds, result.fit.positions.shape)
            result.draws = self.space.natural(result.fit.positions)
            return result

    monkeypatch.setattr(gp, "Experiment", Deaf, raising=False)
    assert calibrate("--repeats", "30") == 3
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert summary.quantity[~summary.uniform].tolist() == [calibration.LIKELIHOOD]


@pytest.mark.parametrize("name", ["pde_reduced", "transcription"])
def test_the_truths_follow_the_fits_own_prior(root, name):
    """By Stein's identity, E[x ∇log p(x)ᵀ] is minus the identity for draws from p."""
    experiment, random = (
        gp.load(root / f"configs/calibration/{name}.toml"),
        np.random.default_rng(0),
    )
    priors, space = experiment.space.priors, experiment.space
    truths = [calibration.draw_truth(experiment, random) for _ in range(600)]
    x = np.array([[prior.unconstrain(each[k]) for k, prior in priors.items()] for each in truths])
    scores = np.asarray(jax.jit(jax.vmap(jax.grad(space.log_prior)))(x))
    for terms in (scores, (x - x.mean(0))[:, :, None] * scores[:, None] + np.eye(x.shape[1])):
        np.testing.assert_array_less(abs(terms.mean(0)), 4.5 * terms.std(0) / len(x) ** 0.5)
