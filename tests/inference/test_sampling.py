import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from gpjax_pde.errors import InputError
from gpjax_pde.inference import jumps, runner, sampling
from gpjax_pde.inference.diagnostics import judge_draws, summarise
from gpjax_pde.inference.modes import Mode, find_modes
from gpjax_pde.inference.settings import Settings
from gpjax_pde.models import priors
from gpjax_pde.models.parameters import ParameterSpace

SPACE = ParameterSpace({"gamma": priors.Gamma(2.0, 1.0), "uniform": priors.Uniform(0.0, 1.0)})
PRIOR = jax.tree_util.Partial(ParameterSpace.log_prior, SPACE)


def on_host(log_density):
    compiled = jax.jit(jax.value_and_grad(log_density))
    return lambda position: jax.device_get(compiled(position))


def run(log_density, starts, at_once=2, **settings):
    objective = on_host(log_density)
    modes = find_modes(objective, np.array(starts), 100)
    return sampling.sample(log_density, objective, modes, Settings(**settings), at_once)


@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_sampling_the_priors_alone_gives_their_moments(method):
    draws = SPACE.constrain(run(PRIOR, [[0.0, 0.0]], method=method, draws=4000)["position"])
    assert 0 < draws["uniform"].min() < draws["uniform"].max() < 1
    for name, exact in (("gamma", stats.gamma(2)), ("uniform", stats.uniform())):
        for power, row in summarise({power: draws[name] ** power for power in (1, 2)}).items():
            error = row["sd"] / row["ess_bulk"] ** 0.5
            assert row["mean"] == pytest.approx(exact.moment(power), abs=4 * error)


def test_draws_depend_on_the_seed_but_not_on_threads_stretches_or_length(monkeypatch):
    first = run(PRIOR, [[0.0, 0.0]], draws=300)["position"]
    monkeypatch.setattr(runner, "_SECONDS_A_CALL", 0)
    shorter = run(PRIOR, [[0.0, 0.0]], at_once=1, draws=100)["position"]
    np.testing.assert_array_equal(first[:, :100], shorter)
    assert not np.allclose(shorter, run(PRIOR, [[0.0, 0.0]], draws=100, seed=1)["position"])
    assert not np.allclose(first[0], first[1])


def test_chains_start_twice_as_wide_as_the_posterior():
    objective, mode = (lambda x: (-0.5 * x @ x, -x)), Mode(np.zeros(1), 0.0, np.eye(1), True)
    random = np.random.default_rng(0)
    starts = [sampling._start(objective, mode, random).state.position for _ in range(400)]
    assert np.std(starts) == pytest.approx(2, abs=4 * 2 / 800**0.5)


def test_a_start_with_no_finite_density_is_replaced_or_refused():
    mode, random = Mode(np.zeros(1), 0.0, np.eye(1), True), np.random.default_rng(0)

    def narrow(x):
        return (0.0 if abs(x[0]) < 0.1 else -np.inf), x

    assert abs(sampling._start(narrow, mode, random).state.position[0]) < 0.1
    with pytest.raises(InputError, match="not finite"):
        sampling._start(lambda x: (np.nan, x), mode, random)


def test_jumps_give_modes_of_other_shapes_their_own_mass():
    def mixture(x):
        narrow = jax.scipy.stats.norm.logpdf(x, -20, 0.1).sum()
        skewed = jax.scipy.stats.gumbel_r.logpdf(x, 20, 2).sum()
        return jnp.logaddexp(jnp.log(0.2) + narrow, jnp.log(0.8) + skewed)

    x = run(jax.tree_util.Partial(mixture), [[-20.0] * 2, [20.0] * 2], draws=2000)["position"][
        ..., 0
    ]
    rows = summarise({"x": x})["x"]
    assert (x < 0).mean() == pytest.approx(0.2, abs=4 * 0.4 / rows["ess_bulk"] ** 0.5)
    mean = 0.2 * -20 + 0.8 * stats.gumbel_r(20, 2).mean()
    assert rows["mean"] == pytest.approx(mean, abs=4 * rows["sd"] / rows["ess_bulk"] ** 0.5)


def test_separate_modes_fail_the_diagnostics_without_jumps(monkeypatch):
    monkeypatch.setattr(jumps, "DENSE_LIMIT", 0)
    peaks = jax.tree_util.Partial(lambda x: -0.5 * jnp.sum((abs(x) - 20) ** 2))
    records = run(peaks, [[-15.0], [15.0]], draws=200)
    verdict = judge_draws(summarise({"x": records["position"][..., 0]}), records, Settings(), 2)
    assert "2 separate modes" in verdict.failures[0]
