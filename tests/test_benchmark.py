import json

import adapter_benchmarks
import benchmark
import field_benchmarks
import jax
import oracles
import peers
import pytest
import timing

import gpjax_pde as gp
from gpjax_pde.files.config import parse_assignments, read_config, read_toml


@pytest.mark.parametrize("name", [*peers.PEERS, "gpy"])
def test_the_peers_compute_the_exact_likelihood(write_config, name):
    experiment = gp.load(write_config(oracles.waves(31)))
    table, _ = field_benchmarks.peer_problem(experiment)
    if name == "gpy":
        value = peers.gpy(table, oracles.VALUES)()
    else:
        value = jax.jit(peers.PEERS[name](table))(oracles.VALUES)
    exact = oracles.log_likelihood(oracles.VALUES, experiment.data)
    assert value == pytest.approx(exact, rel=1e-10)


def test_a_contender_with_another_value_is_not_timed():
    with pytest.raises(AssertionError):
        timing.time_gradients({"a": lambda p: p["x"], "b": lambda p: 2 * p["x"]}, {"x": 1.0}, 0.1)


@pytest.mark.parametrize("name", ["quick", "full", "gpu"])
def test_the_bundled_benchmarks_are_valid(root, name):
    folder = root / "configs/benchmarks"
    settings = benchmark.Benchmark.model_validate(read_toml(folder / f"{name}.toml"))
    for case in settings.commands.values():
        overrides = parse_assignments(case.set)
        assert read_config(folder / case.experiment, None, overrides).model.kind


def test_the_adapters_are_timed_beside_the_recipe(root):
    settings = adapter_benchmarks.Gram(experiment="simulated_pde.toml", rows=[10], seconds=0.05)
    (row,) = adapter_benchmarks.compare_grams(timing.Bench(root / "configs"), settings)
    assert row["as_gpjax is x"] == pytest.approx(row["recipe ms"] / row["as_gpjax ms"])


def test_a_small_benchmark_reports_every_stage_and_contender(tmp_path, capsys):
    (tmp_path / "small.toml").write_text(
        '[model]\nkind = "reaction_diffusion"\n'
        "[data.simulate]\npoints = 20\n[inference]\ndraws = 400\n[predictions]\ngrid = 5"
    )
    (tmp_path / "benchmark.toml").write_text(
        '[commands]\nmap = { experiment = "small.toml", set = ["inference.method=map"] }\n'
        'absent = { experiment = "small.toml", data = "absent.csv" }\n'
        '[gradient]\nexperiment = "small.toml"\nrows = [20]\nseconds = 0.1\n'
        'layouts = ["grid"]\npeers = ["hand_derived", "gpy"]\n'
        '[sampling.small]\nexperiment = "small.toml"\nseconds = 0.1\n'
        "peer_warmup = 200\npeer_draws = 300"
    )
    benchmark.main([str(tmp_path / "benchmark.toml"), "--out", str(tmp_path / "out")])
    results = json.loads((tmp_path / "out/benchmark.json").read_text())
    assert "Left out absent: it needs absent.csv" in capsys.readouterr().err
    assert [row["cache"] for row in results["commands"]] == ["cold", "warm"]
    for row in results["commands"]:
        stages = [row[name] for name in benchmark.command_benchmarks.COLUMNS]
        assert sum(stages) == pytest.approx(row["total"])
        assert min(stages) >= 0
    contenders = [row["contender"] for row in results["sampling"]]
    assert contenders == ["ours, cold", "ours, warm", "hand_derived, 1 chain"]
    assert set(results["gradient"][0]) > {"x hand_derived", "x gpy", "ours / floor"}
    assert results["machine"]["jax"] == jax.__version__
    assert len(list((tmp_path / "out/figures").iterdir())) == 3
