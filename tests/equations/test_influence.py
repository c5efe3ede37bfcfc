"""Pareto-smoothed leave-one-out, and pairing the rows of two runs."""

import arviz_stats.base
import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats

import gpjax_pde as gp
from gpjax_pde.inference.importance import smooth_weights


def test_pareto_k_matches_arviz():
    log_ratios = np.random.default_rng(0).normal(size=(1000, 3)) * [0.3, 1.5, 4.0]
    weights = smooth_weights(log_ratios)
    _, expected = arviz_stats.base.array_stats.psislw(-log_ratios.T)
    np.testing.assert_allclose(weights.pareto_k, expected, atol=0.03)
    assert weights.is_unreliable.tolist() == [False, False, True]


def test_one_dominant_weight_is_unreliable():
    log_ratios = -1e4 * np.arange(100.0)[:, None]
    weights = smooth_weights(log_ratios)
    assert weights.is_unreliable.all()
    assert np.exp(weights.log_weights).sum() == pytest.approx(1)


def test_outlier_is_refitted_and_matches_quadrature():
    """With no signal, the rows are independent normals with an unknown mean and noise."""
    values = np.random.default_rng(0).normal(0, 0.1, 20)
    values[7] = 2.0
    parameters = {
        "amplitude": 1e-6,
        "lengthscale_t": 1.0,
        "mean": {"prior": "normal", "mean": 0.0, "sigma": 10.0},
        "noise": {"prior": "lognormal", "median": 0.2, "sigma": 2.0},
    }
    data = {"u": (np.arange(20.0), values)}
    result = gp.from_arrays({"axes": ["t"]}, data, parameters=parameters).run()
    mean, log_noise = np.meshgrid(np.linspace(-1, 1, 400), np.linspace(-4, 1, 400))
    normal = scipy.stats.norm
    log_densities = normal(mean, np.exp(log_noise)).logpdf(values[:, None, None])
    log_prior = normal(0, 10).logpdf(mean) + normal(np.log(0.2), 2).logpdf(log_noise)
    log_joint = log_densities.sum(0) + log_prior
    evidence = scipy.special.logsumexp(log_joint)
    expected = evidence - scipy.special.logsumexp(log_joint - log_densities, axis=(1, 2))
    table = result.leave_one_out()
    assert table.index[table.loo_status != "ok"].tolist() == [7]
    assert (table.loo_status[7], table.pareto_k[7] > 0.7) == ("refitted", True)
    np.testing.assert_allclose(table.log_density, expected, atol=0.3)
    assert not result.summary["leave_one_out"]["passed"]
    assert "u at t=7 (k = " in " ".join(result.summary["warnings"])


def write_run(directory, **columns):
    directory.mkdir()
    results = dict.fromkeys(["mean", "sd", "residual", "weight"], 1.0)
    pd.DataFrame({**columns, **results}).to_csv(directory / "loo.csv", index=False)
    (directory / "summary.json").write_text(
        '{"format_version": 1, "method": "nuts", "sound": true}'
    )
    return directory


def test_compare_matches_rows_by_coordinates(tmp_path):
    x, t, scores = np.array([0.0, 1, 2]), np.array([9.0, 8, 7]), np.array([-1.0, -5, -9])
    first = write_run(tmp_path / "first", x=x, t=t, value=1.0, log_density=scores)
    renamed = write_run(
        tmp_path / "renamed", a=t[::-1], z=x[::-1], value=1.0, log_density=scores[::-1] - 1
    )
    table = gp.compare([first, renamed])
    assert table.difference.tolist() == [0, -3]
    assert table.difference_se.tolist() == [0, 0]
    moved = write_run(tmp_path / "moved", x=x, t=t + 1, value=1.0, log_density=scores)
    with pytest.raises(gp.InputError, match="different rows"):
        gp.compare([first, moved])
