import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from gpjax_pde.inference import sampling, surrogate
from gpjax_pde.inference.diagnostics import judge_draws, summarise
from gpjax_pde.inference.modes import Mode
from gpjax_pde.inference.settings import Settings


def skewed(x):
    """The logarithm of a Gamma(3), a normal around it, and standard normals."""
    return 3 * x[0] - jnp.exp(x[0]) - 2 * (x[1] - x[0]) ** 2 - 0.5 * x[2:] @ x[2:]


def funnel(x):
    return -(x[0] ** 2) / 18 - x[0] - 0.5 * (x[1] * jnp.exp(-x[0])) ** 2


def run(function, size=2, **settings):
    compiled = jax.jit(jax.value_and_grad(function))
    mode = Mode(np.zeros(size), float(function(np.zeros(size))), np.eye(size), True)
    density, objective = jax.tree_util.Partial(function), lambda x: jax.device_get(compiled(x))
    return sampling.sample(density, objective, [mode], Settings(**settings), 2)


def assert_exact(records):
    first, second, *_ = np.moveaxis(records["position"], -1, 0)
    shares = stats.gamma(3).cdf(np.exp(first)), stats.norm.cdf(2 * (second - first))
    for share in shares:
        for level, row in summarise({p: 1.0 * (share < p) for p in (0.02, 0.5, 0.9)}).items():
            assert row["mean"] == pytest.approx(level, abs=4 * row["sd"] / row["ess_bulk"] ** 0.5)
    densities = jax.vmap(jax.vmap(skewed))(records["position"])
    np.testing.assert_allclose(records["lp"], densities, atol=1e-10)


def assert_kinetic_energy_is_gamma(records):
    """At the returned state, energy + lp is Gamma(dimension / 2) and independent of lp."""
    kinetic = records["energy"] + records["lp"]
    expected = stats.gamma(records["position"].shape[-1] / 2)
    rows = summarise({"mean": kinetic, "product": (kinetic - expected.mean()) * records["lp"]})
    assert kinetic.min() >= 0
    for name, value in (("mean", expected.mean()), ("product", 0)):
        error = rows[name]["sd"] / rows[name]["ess_bulk"] ** 0.5
        assert rows[name]["mean"] == pytest.approx(value, abs=4 * error)


def test_a_learnt_surrogate_makes_nine_proposals_in_ten():
    records = run(skewed, size=6, draws=5000)
    assert records["surrogate"].mean() == 0.9
    assert records["rejected"].mean() < 0.05
    assert_exact(records)


@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_a_wrong_surrogate_costs_rejections_but_leaves_the_posterior_exact(monkeypatch, method):
    wrong = surrogate.Surrogate.blank(2)._replace(mean=np.array([0.2, 0.4]), whitener=np.eye(2))
    monkeypatch.setattr(surrogate, "learn", lambda records: wrong)
    monkeypatch.setattr(surrogate, "serves", lambda records: True)
    records = run(skewed, method=method, draws=10_000)
    assert records["rejected"].mean() > 0.3
    assert_kinetic_energy_is_gamma(records)
    assert_exact(records)


def test_bfmi_matches_run_without_surrogate():
    import arviz

    bfmi = {}
    for enabled in (True, False):
        records = run(skewed, size=6, draws=5000, surrogate=enabled)
        assert np.mean(records.get("surrogate", 0)) == 0.9 * enabled
        assert_kinetic_energy_is_gamma(records)
        bfmi[enabled] = np.asarray(arviz.bfmi(records["energy"]))
    # Each chain's BFMI has a standard error of about 2 / sqrt(draws).
    tolerance = 4 * 2 * (2 / (4 * 5000)) ** 0.5
    assert bfmi[True].mean() == pytest.approx(bfmi[False].mean(), abs=tolerance)


def test_a_surrogate_that_is_often_rejected_is_dropped(monkeypatch):
    wrong = surrogate.Surrogate.blank(2)._replace(whitener=np.eye(2))
    monkeypatch.setattr(surrogate, "learn", lambda records: wrong)
    records = run(skewed, draws=2000)
    assert records["surrogate"][:, :100].any()
    assert not records["surrogate"][:, 100:].any()
    assert_exact(records)


def test_a_surrogate_hides_no_divergences(monkeypatch):
    smooth = surrogate.Surrogate.blank(2)._replace(whitener=np.eye(2) / 3)
    monkeypatch.setattr(surrogate, "learn", lambda records: smooth)
    monkeypatch.setattr(surrogate, "_FEWEST_ACCEPTED", 0)
    records = run(funnel, draws=1000)
    verdict = judge_draws(summarise({"x": records["position"][..., 0]}), records, Settings(), 1)
    assert not records["surrogate"][:, -100:].any()
    assert any("diverged" in failure for failure in verdict.failures)


def test_a_rough_density_gets_no_surrogate():
    x = np.random.default_rng(0).normal(size=(4, 180, 2))
    smooth = {"position": x, "lp": -0.5 * (x**2).sum(-1), "gradient": -x}
    rough = {"lp": smooth["lp"] + np.sin(40 * x).sum(-1), "gradient": 40 * np.cos(40 * x) - x}
    assert surrogate.learn(smooth) is not None
    assert surrogate.learn(smooth | rough) is None


def test_chains_that_mix_slowly_get_no_surrogate():
    x = np.repeat(np.random.default_rng(0).normal(size=(4, 90, 2)), 2, axis=1)
    assert surrogate.learn({"position": x, "lp": -0.5 * (x**2).sum(-1), "gradient": -x}) is None


def test_it_can_be_turned_off():
    assert "surrogate" not in run(skewed, surrogate=False, draws=10)
