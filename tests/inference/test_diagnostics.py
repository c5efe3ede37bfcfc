import numpy as np
import pytest
import scipy.signal

from gpjax_pde.inference.diagnostics import judge_draws, summarise
from gpjax_pde.inference.settings import Settings

GOOD = {"r_hat": 1.0, "ess_bulk": 1000, "ess_tail": 1000}


def test_diagnostics_match_arviz():
    import arviz

    noise = np.random.default_rng(0).normal(size=(4, 1000))
    draws = np.exp(scipy.signal.lfilter([1], [1, -0.7], noise) + 0.1 * np.arange(4)[:, None])
    row = summarise({"a": draws})["a"]
    assert row["r_hat"] == pytest.approx(arviz.rhat(draws), rel=1e-6)
    assert row["ess_bulk"] == pytest.approx(arviz.ess(draws, method="bulk"), rel=0.01)
    tails = [arviz.ess(draws, method="quantile", prob=prob) for prob in (0.05, 0.95)]
    assert row["ess_tail"] == pytest.approx(min(tails), rel=0.01)
    assert row["q95"] == np.quantile(draws, 0.95)


@pytest.mark.parametrize(
    ("changes", "diverging", "failures", "warnings"),
    [
        ({}, 0, 0, 0),
        ({"r_hat": 1.015}, 0, 0, 1),
        ({"r_hat": 1.021}, 0, 1, 0),
        ({"r_hat": np.nan}, 0, 1, 0),
        ({"ess_tail": 300}, 0, 0, 1),
        ({"ess_tail": 199}, 0, 1, 0),
        ({"ess_bulk": np.nan}, 0, 1, 0),
        ({}, 10, 0, 1),
        ({}, 11, 1, 0),
    ],
)
def test_the_thresholds(changes, diverging, failures, warnings):
    statistics = {"diverging": np.arange(1000) < diverging, "n_steps": np.full(1000, 7)}
    verdict = judge_draws({"a": GOOD, "b": GOOD | changes}, statistics, Settings(), 1)
    assert (len(verdict.failures), len(verdict.warnings)) == (failures, warnings)
    assert all("[inference]" in message for message in verdict.failures + verdict.warnings)
