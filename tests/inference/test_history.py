"""The sampler's checkpoint: its keys, its stored tuning, and checkpoints of release 0.5.0."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpjax_pde.errors import InputError
from gpjax_pde.files.checkpoint import StoredSeries
from gpjax_pde.inference import metric, sampling, serialization, surrogate
from gpjax_pde.inference.diagnostics import judge_draws, summarise
from gpjax_pde.inference.history import History
from gpjax_pde.inference.journal import track_sampling
from gpjax_pde.inference.modes import Mode
from gpjax_pde.inference.settings import Settings


def compute_log_density(x):
    return jnp.sum(3 * x - jnp.exp(x)) - 40


VALUE_AND_GRAD = jax.jit(jax.value_and_grad(compute_log_density))
MODE = Mode(np.full(4, np.log(3)), 4 * (3 * np.log(3) - 3) - 40, np.eye(4) / 3, True)
SHIFTED_MODE = dataclasses.replace(MODE, position=MODE.position + 0.3, covariance=np.eye(4))


def run_sampler(series, draws, modes=(MODE,), objective=VALUE_AND_GRAD):
    density = jax.tree_util.Partial(compute_log_density)
    return sampling.sample(
        density,
        lambda x: jax.device_get(objective(x)),
        modes,
        Settings(draws=draws),
        2,
        labels="aabb",
        series=series,
    )


def read_parts(directory):
    parts = {}
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as archive:
            parts[path] = dict(archive)
    return parts


@pytest.mark.parametrize("case", ["surrogate", "jumps", "block metric"])
def test_extension_ignores_changed_warm_up_and_modes(tmp_path, monkeypatch, case):
    modes = [MODE, SHIFTED_MODE] if case == "jumps" else [MODE]
    if case == "block metric":
        monkeypatch.setattr(metric, "DENSE_LIMIT", 2)
    expected = run_sampler(None, 450, modes)
    run_sampler(StoredSeries(tmp_path), 150, modes)
    tuning = History(StoredSeries(tmp_path)).stored_tuning
    assert (tuning.surrogate_from > 0) == (tuning.jumps is None) == (case != "jumps")
    assert isinstance(tuning.metric, metric.BlockMetric) == (case == "block metric")
    monkeypatch.setattr(sampling, "_WINDOWS", (0.2, 0.5, 1.0))
    monkeypatch.setattr(surrogate, "learn", lambda records: None)
    np.testing.assert_equal(run_sampler(StoredSeries(tmp_path), 450, [SHIFTED_MODE]), expected)


def test_unchanged_tuning_is_not_stored_again(tmp_path):
    run_sampler(StoredSeries(tmp_path), 450)
    parts = read_parts(tmp_path).values()
    assert len(parts) > 6
    assert sum("tuning.metric.inverse_mass_matrix" in part for part in parts) == 3
    assert sum("tuning.surrogate.weights" in part for part in parts) == 2


def test_serialized_keys_are_documented_and_match_release_0_5_0(root, tmp_path):
    *_, legacy_part = read_parts(root / "tests/stored/0.5.0/checkpoint/chains").values()
    chains = serialization.serialize_chains(serialization.deserialize_chains(legacy_part))
    np.testing.assert_equal(chains, {k: v for k, v in legacy_part.items() if "." in k})
    run_sampler(StoredSeries(tmp_path), 10)
    page = (root / "docs/results.md").read_text(encoding="utf-8")
    for key in serialization.serialize_tuning(History(StoredSeries(tmp_path)).stored_tuning):
        assert f"{key.rpartition('.')[2]}`" in page


def test_legacy_checkpoint_is_replayed_and_its_energy_repaired(tmp_path):
    expected = run_sampler(None, 450)
    run_sampler(StoredSeries(tmp_path), 150)
    model = History(StoredSeries(tmp_path)).stored_tuning.surrogate
    for path, part in read_parts(tmp_path).items():
        offset = part["lp"] - model.log_density(part["position"], np)
        part["energy"] += np.where(part["surrogate"], offset, 0)
        np.savez(path, **{k: v for k, v in part.items() if not k.startswith("tuning.")})
    assert abs(offset).min() > 1
    # The second extension reads the surrogate that the first one stored.
    for draws in (300, 450):
        actual = run_sampler(StoredSeries(tmp_path), draws)
        np.testing.assert_array_equal(actual["position"], expected["position"][:, :draws])
        np.testing.assert_allclose(actual["energy"], expected["energy"][:, :draws], atol=1e-6)


@pytest.mark.parametrize("fault", ["density", "missing array", "truncated file"])
def test_unusable_checkpoint_is_refused_only_before_sampling(tmp_path, fault):
    expected = run_sampler(StoredSeries(tmp_path / "second"), 10)
    *_, (path, part) = read_parts(tmp_path / "second").items()
    if fault == "density":
        np.savez(path, **part | {"chain.state.logdensity": part["chain.state.logdensity"] + 1})
    elif fault == "missing array":
        np.savez(path, **{k: v for k, v in part.items() if k != "chain.key"})
    else:
        path.write_bytes(path.read_bytes()[:100])
    journal = track_sampling(lambda name: StoredSeries(tmp_path / name))
    with pytest.raises(InputError):
        run_sampler(journal("second"), 10)
    run_sampler(journal("first"), 10)
    np.testing.assert_equal(run_sampler(journal("second"), 10), expected)


def test_chains_that_cannot_start_after_sampling_fail_the_diagnostics(tmp_path):
    journal = track_sampling(lambda name: StoredSeries(tmp_path / name))
    run_sampler(journal("first"), 10)
    # No point has a density near this mode's.
    records = run_sampler(journal("second"), 10, [dataclasses.replace(MODE, value=1e6)])
    summaries = summarise({"x": records["position"][..., 0]})
    assert records["diverging"].all()
    assert judge_draws(summaries, records, Settings(draws=10), 1).failures
