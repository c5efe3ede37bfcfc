"""Batches, several devices, several processes, and the compilation cache."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import oracles
import pandas as pd
import pytest
import xarray as xr

import gpjax_pde as gp
from gpjax_pde.cli import main
from gpjax_pde.inference import devices, hosts, runner

HAS_GPU = jax.default_backend() == "gpu"
CONFIG = """
model = { kind = "reaction_diffusion" }
data = { simulate = {} }
predictions = { grid = 5 }
inference = { chains = 5, draws = 300 }
"""
RANKING = {"data.simulate.genes": 8, "data.simulate.decoys": 6, "rank.plots": 1}
PROGRAM = """
import json, sys
from gpjax_pde.cli import main
config, ranking, out, *options = sys.argv[1:]
statuses = [main(["run", config, "--quiet", "--out", out + "/run", *options])]
statuses.append(main(["run", config, "--out", out + "/run"]))
statuses.append(main(["rank", "--quiet", "--out", out + "/rank", *json.loads(ranking)]))
import jax
from gpjax_pde.inference import hosts
places = list(hosts.spread(lambda item: (item, jax.numpy.zeros(1).device.id), range(5)))
with jax.default_device(jax.local_devices()[-1]):
    assert hosts.local_devices() == (jax.local_devices()[-1],)
print(json.dumps([statuses, places]))
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    (path := tmp_path_factory.mktemp("devices") / "config.toml").write_text(CONFIG)
    return path


@pytest.fixture(scope="module")
def alone(config, root):
    on_cpu = {"inference.device": "cpu"}
    ranking = gp.rank(root / "configs/simulated_ranking.toml", overrides=RANKING | on_cpu)
    return gp.load(config, overrides=on_cpu).run(), ranking.table


def launch(config, root, out, options=(), **environment):
    ranking = [str(root / "configs/simulated_ranking.toml")]
    ranking += [f"--set={key}={value}" for key, value in RANKING.items()]
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM, config, json.dumps(ranking), out, *options],
        env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finished(children):
    try:
        outputs = [child.communicate(timeout=400)[0] for child in children]
    finally:
        for child in children:
            child.kill()
    assert not any(child.returncode for child in children), outputs
    return outputs, [json.loads(output.splitlines()[-1]) for output in outputs]


def assert_same_posterior(found, expected):
    for name, row in expected.summary["parameters"].items():
        error = row["sd"] * (1 / row["ess_bulk"] + 1 / found[name]["ess_bulk"]) ** 0.5
        assert found[name]["mean"] == pytest.approx(row["mean"], abs=4 * error)
        assert found[name]["sd"] == pytest.approx(row["sd"], abs=4 * error)


def assert_same_ranking(folder, expected):
    found = pd.read_csv(folder / "rank/ranking.csv")
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-6)


def test_two_processes_give_one_processs_results_and_write_them_once(config, root, alone, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--coordinator", address, "--processes", "2", "--process-id"]
    outputs, (first, second) = finished(
        [launch(config, root, tmp_path, [*options, at]) for at in "01"]
    )
    assert first == second
    statuses, places = first
    assert statuses == [0, 2, 0]
    assert [item for item, _ in places] == [0, 1, 2, 3, 4]
    assert len({device for _, device in places}) == 2
    assert [output.count("Report:") for output in outputs] == [1, 0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rank", "run"]
    assert json.loads((tmp_path / "run/summary.json").read_text())["processes"] == 2
    with xr.open_datatree(tmp_path / "run/posterior.nc") as stored:
        for name, draws in alone[0].draws.items():
            np.testing.assert_array_equal(stored["posterior"][name], draws)
    assert_same_ranking(tmp_path, alone[1])


def test_work_is_sharded_over_three_devices(config, root, alone, tmp_path):
    _, ((statuses, places),) = finished([launch(config, root, tmp_path, JAX_NUM_CPU_DEVICES="3")])
    assert statuses == [0, 2, 0]
    assert places == [[0, 0], [1, 1], [2, 2], [3, 0], [4, 1]]
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["devices"], summary["surrogate_draws"]) == (3, 5 * 270)
    assert_same_posterior(summary["parameters"], alone[0])
    with xr.open_datatree(tmp_path / "run/posterior.nc") as stored:
        assert len(np.unique(stored["posterior/D"][:, -1])) == 5
    assert_same_ranking(tmp_path, alone[1])


def test_a_batch_of_chains_is_in_float64_and_never_calls_the_host(config, alone, monkeypatch):
    reduced = gp.load(config, overrides={"inference.solver": "reduced"})
    programs, lower = [], runner._batch.lower

    class Spy:
        def lower(self, *arguments, **options):
            programs.append(lower(*arguments, **options))
            return programs[-1]

    monkeypatch.setattr(runner, "_batch", Spy())
    monkeypatch.setattr(devices, "batching", lambda: True)
    assert_same_posterior(reduced.run().summary["parameters"], alone[0])
    text = programs[0].as_text()
    assert "tensor<5x6xf64>" in text
    assert not any(word in text for word in ("callback", "infeed", "outfeed", "f32>"))


@pytest.mark.parametrize("other", [("b", 0.0), ("a", 1.0)])
def test_processes_with_different_posteriors_are_refused(monkeypatch, other):
    monkeypatch.setattr(hosts, "gathered", lambda own: [*own, other])
    hosts.require_same(other[0], other[1] + 0.01)
    with pytest.raises(gp.InputError, match="different posteriors"):
        hosts.require_same("a", 0.0)


def test_processes_cannot_be_joined_without_their_number(config):
    arguments = ["run", config, "--coordinator", "127.0.0.1:1"]
    done = subprocess.run([sys.executable, "-m", "gpjax_pde", *arguments], capture_output=True)
    assert done.returncode == 2
    assert b"--processes COUNT" in done.stderr


@pytest.mark.skipif(HAS_GPU, reason="There is a GPU.")
def test_an_absent_gpu_is_refused_before_anything_is_written(config, tmp_path, capsys):
    out = tmp_path / "out"
    assert main(["run", str(config), "--set", "inference.device=gpu", "--out", str(out)]) == 2
    assert 'config.toml: inference.device is "gpu", but JAX finds no GPU' in capsys.readouterr().err
    assert not out.exists()


@pytest.mark.skipif(not HAS_GPU, reason="There is no GPU.")
@pytest.mark.parametrize("solver", ["dense", "reduced"])
def test_a_gpu_gives_the_cpus_posterior(config, alone, solver, tmp_path):
    result = gp.load(
        config, overrides={"inference.device": "gpu", "inference.solver": solver}
    ).run()
    result.save(tmp_path)
    assert result.summary["device"] != alone[0].summary["device"] == "cpu"
    assert_same_posterior(result.summary["parameters"], alone[0])


@pytest.mark.skipif(not HAS_GPU, reason="There is no GPU.")
def test_a_gpu_gives_the_exact_likelihood_and_the_cpus_ranking(root, alone, write_config):
    experiment = gp.load(write_config(oracles.waves(1000)))
    exact = oracles.log_likelihood(oracles.VALUES, experiment.data)
    assert jax.jit(experiment.log_likelihood)(oracles.VALUES) == pytest.approx(exact, rel=1e-9)
    found = gp.rank(root / "configs/simulated_ranking.toml", overrides=RANKING).table
    np.testing.assert_allclose(found.score, alone[1].score, atol=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has XDG_CACHE_HOME.")
def test_other_data_of_the_same_shape_compile_nothing(config, tmp_path):
    ours = "JAX_COMPILATION_CACHE_DIR", "TF_CPP_MIN_LOG_LEVEL"
    environment = {k: v for k, v in os.environ.items() if k not in ours}

    def entries(seed):
        arguments = ["run", config, "--quiet", "--out", tmp_path / str(seed)]
        arguments.append(f"--set=data.simulate.seed={seed}")
        done = subprocess.run(
            [sys.executable, "-m", "gpjax_pde", *arguments, f"--set=inference.seed={seed}"],
            env=environment | {"XDG_CACHE_HOME": str(tmp_path)},
            capture_output=True,
        )
        assert (done.returncode, done.stderr) == (0, b"")
        return sorted((tmp_path / "gpjax-pde").glob("*-cache"))

    first = entries(1)
    assert sum("_one" in path.name for path in first) == 1
    first[0].write_bytes(b"cut short")
    assert entries(2) == first
