"""Nothing is lost: interruptions, full disks, failing figures, and two runs in one folder."""

import dataclasses
import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import oracles
import pandas as pd
import pytest
import xarray as xr

import gpjax_pde as gp
from gpjax_pde.cli import main
from gpjax_pde.files.checkpoint import StoredSeries
from gpjax_pde.inference import candidates, reduction, runner, sampling
from gpjax_pde.inference.charts import GeneChart
from gpjax_pde.report import page

CURVE = 'kind = "equations"\naxes = ["t"]'
SHORT = "[inference]\ndraws = 300\n[predictions]\ngrid = 5\ndraws = 5\n"


@pytest.fixture
def config(write_config):
    t, y = oracles.ripples(2)
    return write_config(pd.DataFrame({"t": t, "value": y}), SHORT, CURVE)


@pytest.fixture
def run(config, tmp_path):
    command = ["run", str(config), "--quiet", "--out", str(tmp_path / "out")]
    return lambda *options: main([*command, *options])


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(page, "write_report", lambda *_: None)


def stored(folder):
    with xr.open_datatree(folder / "posterior.nc") as tree:
        groups = tree["posterior"], tree["sample_stats"]
        return {name: each.values for group in groups for name, each in group.data_vars.items()}


def interrupt_after(monkeypatch, counts):
    """Press Ctrl-C after each of these numbers of checkpoints. Return the sizes of those made."""
    append, sizes, stops = StoredSeries.append, [], set(itertools.accumulate(counts))

    def interrupted(self, part, count):
        append(self, part, count)
        sizes.append(count)
        if len(sizes) in stops:
            raise KeyboardInterrupt

    monkeypatch.setattr(StoredSeries, "append", interrupted)
    return sizes


def finished(action):
    for _ in range(100):
        try:
            return action()
        except KeyboardInterrupt:
            continue


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("case", ["surrogate", "two modes", "genes"])
def test_an_interrupted_run_gives_the_draws_of_an_unbroken_one(root, tmp_path, monkeypatch, case):
    if case == "genes":
        overrides = {"inference.draws": 100, "inference.warmup": 100}
        experiment = gp.load(root / "configs/calibration/rocke_durbin.toml", overrides=overrides)
    else:
        data = {"u": oracles.ripples(2 if case == "surrogate" else 0)}
        experiment = gp.from_arrays({"axes": ["t"]}, data, inference={"draws": 300})
    unbroken = experiment.run()
    assert ("surrogate" in unbroken.fit.statistics) == (case == "surrogate")
    monkeypatch.setattr(runner, "_SECONDS_A_ROUND", 0.02)
    sizes = interrupt_after(monkeypatch, [1, 2, 3, 4, 5])
    create_chart = GeneChart.at

    def create_shifted_chart(target, mode):
        """After the first checkpoint, the search for the genes' mode appears to end elsewhere."""
        chart = create_chart(target, mode)
        return chart and dataclasses.replace(chart, log_frequency=chart.log_frequency + bool(sizes))

    monkeypatch.setattr(GeneChart, "at", create_shifted_chart)
    resumed = finished(lambda: experiment.run(out=tmp_path, resume=True))
    np.testing.assert_array_equal(resumed.fit.positions, unbroken.fit.positions)
    np.testing.assert_equal(resumed.fit.statistics, unbroken.fit.statistics)
    assert len(sizes) > 6
    assert 4 * sum(sizes) == experiment.config.inference.transitions


def test_a_killed_run_is_resumed_and_then_extended_by_another_process(
    config, run, tmp_path, capsys
):
    out = tmp_path / "out"
    command = [sys.executable, "-m", "gpjax_pde", "run", config, "--quiet", "--out", out]
    with subprocess.Popen([*command, "--set", "inference.draws=100"]) as child:
        while child.poll() is None and not list(out.glob("checkpoint/*/*.npz")):
            time.sleep(0.005)
        child.send_signal(signal.SIGSTOP)
        statuses = run("--overwrite"), run("--resume")
        child.kill()
    assert statuses == (2, 2)
    assert "Another run is writing" in capsys.readouterr().err
    assert run() == 2
    assert "an unfinished run" in capsys.readouterr().err
    assert run("--resume", "--set", "inference.draws=100") in (0, 3)
    first = stored(out)["amplitude"]
    subprocess.run([*command, "--resume", "--set", "inference.draws=200"], capture_output=True)
    unbroken = gp.load(config, overrides={"inference.draws": 200}).run().draws["amplitude"]
    np.testing.assert_array_equal(first, unbroken[:, :100])
    np.testing.assert_array_equal(stored(out)["amplitude"], unbroken)


@pytest.mark.usefixtures("no_figures")
def test_a_second_attempt_is_resumed_and_extended(write_config, tmp_path, monkeypatch):
    trimmed = reduction.Reduction.trimmed

    def too_small_at_first(self, target, positions, tolerance):
        if tolerance < reduction.MAX_ERROR / 2:
            return trimmed(self, target, positions, tolerance)
        return self.solver.restricted(self.ranking.basis(self.ranking.size_for(30)))

    monkeypatch.setattr(reduction.Reduction, "trimmed", too_small_at_first)
    held = {"amplitude": 1.5, "lengthscale_x": 2.0, "lengthscale_t": 2.5, "alpha": 2.0, "beta": 0.5}
    config = write_config(oracles.waves(300), oracles.fixed(held))
    interrupt_after(monkeypatch, [8])
    for draws in (30, 60):
        experiment = gp.load(config, overrides={"inference.draws": draws, "inference.warmup": 50})
        resumed = finished(lambda each=experiment: each.run(out=tmp_path / "out", resume=True))
    np.testing.assert_array_equal(resumed.draws["D"], experiment.run().draws["D"])
    assert (tmp_path / "out/checkpoint/chains-2-of-60").exists()


@pytest.mark.usefixtures("no_figures")
def test_a_changed_run_is_refused_and_nothing_is_touched(run, tmp_path, capsys):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}

    assert run() == 0
    before, table = contents(), pd.read_csv(tmp_path / "table.csv", dtype=str)
    table.assign(value=table.value.astype(float) + (table.index == 3) * 1e-9).to_csv(
        tmp_path / "other.csv"
    )
    for options, cause in (
        (["--set", "inference.seed=1"], "inference.seed was 0, and is now 1"),
        (["--set", "inference.draws=200"], "inference.draws was 300"),
        (["--set", "parameters.amplitude=1"], "parameters.amplitude.prior was lognormal"),
        (["--set", "model.kernel=matern52"], "model.kernel was rbf"),
        (["--data", str(tmp_path / "other.csv")], "the data have changed"),
    ):
        assert run("--resume", *options) == 2
        assert cause in capsys.readouterr().err
    assert contents() == before
    table.to_csv(tmp_path / "moved.csv", sep=";", index=False)
    assert run("--resume", "--data", str(tmp_path / "moved.csv")) == 0
    assert (
        main(["run", str(tmp_path / "out/config.toml"), "--out", str(tmp_path / "out"), "--resume"])
        == 0
    )


@pytest.mark.usefixtures("no_figures")
def test_a_damaged_or_foreign_checkpoint_is_named(run, tmp_path, capsys):
    assert run() == 0
    before, (*_, second_last, last) = stored(tmp_path / "out"), sorted(tmp_path.rglob("*.npz"))
    with np.load(last) as archive:
        part = dict(archive)
    for change, cause in (
        ({"format_version": 99}, "a later gpjax-pde"),
        ({"chain.key": np.array([None])}, "allow_pickle"),
        ({"chain.state.logdensity": part["chain.state.logdensity"] + 1}, "another density"),
    ):
        np.savez(last, **part | change)
        assert run("--resume") == 2
        assert cause in capsys.readouterr().err
    second_last.write_bytes(second_last.read_bytes()[:100])
    assert run("--resume") == 2
    assert f"{second_last}: cannot read it" in capsys.readouterr().err
    second_last.unlink(), last.unlink()
    assert run("--resume") == 0
    np.testing.assert_equal(stored(tmp_path / "out"), before)


@pytest.mark.usefixtures("no_figures")
def test_a_full_disk_at_any_write_loses_nothing(config, run, tmp_path, monkeypatch, capsys):
    out, more = tmp_path / "out", ("--resume", "--set", "inference.draws=400")
    assert run() == 0
    first, room = stored(out)["amplitude"], 0

    def fsync(_):
        if next(writes) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    for room in range(20):  # noqa: B007
        writes = itertools.count()
        if (status := run(*more)) != 1:
            break
        assert "No space left" in capsys.readouterr().err
        np.testing.assert_array_equal(stored(out)["amplitude"], first)
        assert not list(out.rglob("*.partial"))
        assert (out / "summary.json").exists()
    assert (status, room > 5) == (0, True)
    unbroken = gp.load(config, overrides={"inference.draws": 400}).run()
    np.testing.assert_array_equal(stored(out)["amplitude"], unbroken.draws["amplitude"])


def test_a_failure_while_plotting_leaves_a_run_that_opens(run, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as broken:
        broken.setattr(page, "fields_figure", lambda *_: 1 / 0)
        assert run() == 1
    assert "the results are saved, but their figures could not" in capsys.readouterr().err
    draws = gp.open_run(tmp_path / "out").draws["amplitude"]
    assert run("--resume") == 0
    assert (tmp_path / "out/report.html").exists()
    np.testing.assert_array_equal(stored(tmp_path / "out")["amplitude"], draws)


@pytest.mark.usefixtures("no_figures")
def test_without_a_folder_the_last_run_is_resumed(config, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    interrupt_after(monkeypatch, [2, 2])
    assert [main(["run", str(config), "--set", f"inference.seed={k}"]) for k in (0, 1)] == [130] * 2
    assert "repeat the command with --resume" in capsys.readouterr().err
    for _ in range(2):
        assert main(["run", str(config), "--set", "inference.seed=1", "--resume"]) == 0
        assert [each.parent.name for each in tmp_path.glob("results/*/*.nc")] == ["config-2"]
        shutil.rmtree(tmp_path / "results/config", ignore_errors=True)


def test_a_broken_link_in_place_of_results_is_refused(config, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results").symlink_to("unmounted")
    assert main(["run", str(config)]) == 2
    assert "cannot create it" in capsys.readouterr().err


def test_a_users_own_checkpoint_folder_is_never_removed(run, tmp_path, capsys):
    (own := tmp_path / "out/checkpoint/model/weights.npz").parent.mkdir(parents=True)
    own.write_text("mine")
    assert run("--overwrite") == run("--resume") == 2
    assert "is in the way" in capsys.readouterr().err
    assert own.read_text() == "mine"


def test_a_ranking_is_resumed(root, tmp_path, monkeypatch):
    config = root / "configs/simulated_ranking.toml"
    overrides = {"data.simulate.genes": 8, "data.simulate.decoys": 6, "rank.plots": 1}
    monkeypatch.setattr(candidates, "_SHARED_TIMES_AT_ONCE", 4)
    unbroken, sizes = gp.rank(config, overrides=overrides), interrupt_after(monkeypatch, [1, 1])
    resumed = finished(lambda: gp.rank(config, overrides=overrides, out=tmp_path, resume=True))
    pd.testing.assert_frame_equal(resumed.table, unbroken.table, check_exact=True)
    assert len(sizes) > 2
    assert sum(sizes) == len(unbroken.table)
    with pytest.raises(gp.InputError, match=r"rank.targets was"):
        gp.rank(config, ["gene1", "gene2"], overrides=overrides, out=tmp_path, resume=True)


@pytest.mark.usefixtures("no_figures")
def test_a_stored_checkpoint_is_extended(root, tmp_path):
    out = shutil.copytree(root / "tests/stored/0.5.0", tmp_path / "out")
    before = stored(out)
    longer = gp.load(out / "config.toml", overrides={"inference.draws": 60})
    assert longer.run(out=out, resume=True).draws["amplitude"].shape == (2, 60)
    for name, values in before.items():
        np.testing.assert_allclose(stored(out)[name][:, :30], values, rtol=1e-12)
    assert json.loads((out / "summary.json").read_bytes())["format_version"] == 1


@pytest.mark.usefixtures("no_figures")
def test_refused_or_interrupted_extension_leaves_stored_run_valid(root, tmp_path, monkeypatch):
    out = shutil.copytree(root / "tests/stored/0.5.0", tmp_path / "out")
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    command = ["run", str(out / "config.toml"), "--quiet", "--out", str(out), "--resume"]
    with monkeypatch.context() as patch:
        patch.setattr(sampling, "_same_density", lambda *_: False)
        assert main([*command, "--set", "inference.draws=60"]) == 2
    interrupt_after(monkeypatch, [1])
    assert main([*command, "--set", "inference.draws=60"]) == 130
    assert {path: path.read_bytes() for path in before} == before
    amplitude = stored(out)["amplitude"]
    assert main(command) == 3
    np.testing.assert_allclose(stored(out)["amplitude"], amplitude, rtol=1e-12)


@pytest.mark.usefixtures("no_figures")
def test_interrupted_overwrite_keeps_old_run_and_resumes(root, tmp_path, monkeypatch):
    out = shutil.copytree(root / "tests/stored/0.5.0", tmp_path / "out")
    config = shutil.copytree(out, tmp_path / "source") / "config.toml"
    amplitude = stored(out)["amplitude"]
    replacement = gp.load(config, overrides={"inference.seed": 1})
    interrupt_after(monkeypatch, [2])
    with pytest.raises(KeyboardInterrupt):
        replacement.run(out=out, overwrite=True)
    np.testing.assert_array_equal(gp.open_run(out).draws["amplitude"], amplitude)
    extended = gp.load(config, overrides={"inference.draws": 40}).run(out=out, resume=True)
    np.testing.assert_allclose(extended.draws["amplitude"][:, :30], amplitude, rtol=1e-12)
    replacement.run(out=out, resume=True)
    np.testing.assert_array_equal(stored(out)["amplitude"], replacement.run().draws["amplitude"])
    assert not list(out.glob(".staged*"))


@pytest.mark.parametrize("release", ["0.1.0", "0.5.0"])
def test_stored_runs_open_in_arviz(root, release):
    import arviz

    folder = root / "tests/stored" / release
    table = arviz.summary(arviz.from_netcdf(folder / "posterior.nc"), kind="stats", round_to="none")
    for name, row in json.loads((folder / "summary.json").read_bytes())["parameters"].items():
        assert table.loc[name, "mean"] == pytest.approx(row["mean"])
