import html.parser
import json
import subprocess
import sys

import numpy as np
import oracles
import pandas as pd
import pytest
import xarray as xr

import gpjax_pde as gp
from gpjax_pde.cli import main
from gpjax_pde.files.folder import FILES

HELD = oracles.fixed(oracles.VALUES) + "[predictions]\ngrid = 5\n"


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)


def tags_of(page):
    found, parser = [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


@pytest.fixture(scope="module")
def folder(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    command = [sys.executable, root / "experiments/run.py", root / "configs/simulated_pde.toml"]
    options = ["--set", "inference.draws=300", "--set", "data.simulate.known_noise=false"]
    done = subprocess.run([*command, *options, "--out", folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "noise[mRNA]" in done.stdout
    return folder


def test_the_summary(folder):
    files = [*folder.glob("[!.]*.*"), *folder.glob("figures/*")]
    written = {str(path.relative_to(folder)) for path in files if path.stat().st_size}
    assert len(written) == 11
    assert written <= set(FILES)
    summary = summary_of(folder)
    assert (summary["format_version"], summary["solver"]["name"]) == (1, "dense")
    assert set(summary["parameters"]) == {*oracles.VALUES, "noise[protein]", "noise[mRNA]"}
    keys = {"mean", "sd", "q05", "q95", "ess_bulk", "ess_tail", "r_hat"}
    assert set(summary["parameters"]["D"]) >= keys


def test_arviz_reads_the_draws_under_the_summarys_names(folder):
    import arviz

    stored = arviz.from_netcdf(folder / "posterior.nc")
    table = arviz.summary(stored, kind="stats", round_to="none")
    for name, row in summary_of(folder)["parameters"].items():
        assert table.loc[name, "mean"] == pytest.approx(row["mean"])
    assert stored.sample_stats["diverging"].shape == (4, 300)


def test_the_stored_config_and_data_give_the_run_again(folder):
    experiment = gp.load(folder / "config.toml")
    with xr.open_datatree(folder / "posterior.nc") as stored:
        np.testing.assert_array_equal(experiment.run().draws["D"], stored["posterior/D"])
        rows = stored["constant_data"]
        is_mrna = rows["output"].values[rows["output_index"]] == "mRNA"
        values = stored["observed_data/value"].values[is_mrna]
    np.testing.assert_array_equal(values, experiment.data["mRNA"].values)


def test_predictions_cover_the_true_fields(folder):
    table = pd.read_csv(folder / "predictions.csv")
    protein = np.cos(table.x) + np.sin(table.t)
    truth = protein + (table.output == "mRNA") * (np.cos(table.x) + np.cos(table.t))
    assert table.groupby("output").size().tolist() == [2500, 2500]
    assert (abs(table["mean"] - truth) < 4 * table.sd).all()
    assert table.sd.median() < 0.05


def test_the_report_stands_alone(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    sources = [each.get("src") or each.get("href") for _, each in tags_of(page)]
    assert [source[:22] for source in sources if source] == ["data:image/png;base64,"] * 5
    assert "passed its diagnostics" in page


def test_users_text_stays_text(write_config, tmp_path, capsys):
    config = write_config(oracles.waves(20).assign(**{"<script>[/red]": 1}), HELD)
    assert main(["run", str(config), "--out", str(tmp_path / "out")]) == 0
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "script" not in dict(tags_of(page))
    assert "<script>[/red]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "advice"),
    [("draws = 20", "Raise [inference] draws"), ('method = "mle"\niterations = 1', "not converge")],
)
def test_a_failed_run_is_saved_and_exits_3(write_config, tmp_path, capsys, settings, advice):
    config = write_config(oracles.waves(20), f"[inference]\n{settings}")
    assert main(["run", str(config), "--out", str(tmp_path / "out")]) == 3
    assert not summary_of(tmp_path / "out")["sound"]
    for text in (capsys.readouterr().out, (tmp_path / "out/report.html").read_text("utf-8")):
        assert "Do not trust this result" in text
        assert advice in text


@pytest.mark.parametrize("rows", ["output == 'mRNA'", "t == 1", "t == 1 and x == 2"])
def test_thin_tables_get_a_report(write_config, tmp_path, rows):
    table = oracles.waves(20).round({"x": 0, "t": 0}).query(rows)
    table = table if len(table) else oracles.waves(1)
    assert main(["run", str(write_config(table, HELD)), "--out", str(tmp_path / "out")]) == 0
    assert np.isfinite(pd.read_csv(tmp_path / "out/predictions.csv")[["mean", "sd"]]).all(axis=None)


def test_earlier_results_are_never_overwritten_unasked(write_config, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = ["run", str(write_config(oracles.waves(20), HELD))]
    assert main(run) == 0
    first = tmp_path / "results/config"
    (first / "figures/traces.png").write_text("from an earlier run")
    (first / "notes.txt").write_text("mine")
    changed = [*run, "--set", "parameters.D=0.1"]

    assert main(changed) == 0
    assert summary_of(tmp_path / "results/config-2")["fixed"]["D"] == 0.1
    assert main([*changed, "--out", str(first)]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main([*changed, "--out", str(first), "--overwrite", "--data", "absent.csv"]) == 2
    assert summary_of(first)["fixed"]["D"] == 0.7

    assert main([*changed, "--out", str(first), "--overwrite"]) == 0
    assert summary_of(first)["fixed"]["D"] == 0.1
    assert (first / "notes.txt").exists()
    assert not (first / "figures/traces.png").exists()
    assert main([*run, "--out", str(tmp_path), "--overwrite"]) == 2
    assert "is an input" in capsys.readouterr().err


def test_resume_with_overwrite_replaces_only_own_run(write_config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpjax_pde.report.page.write_report", lambda *_: None)
    config = write_config(oracles.waves(20), HELD)
    (tmp_path / "config-2024.toml").write_bytes(config.read_bytes())
    assert main(["run", "config.toml"]) == main(["run", "config-2024.toml"]) == 0
    assert main(["run", "config.toml", "--resume", "--overwrite", "--set", "parameters.D=0.1"]) == 0
    values = {path.name: summary_of(path)["fixed"]["D"] for path in tmp_path.glob("results/*")}
    assert values == {"config": 0.1, "config-2024": 0.7}


def test_a_config_error_exits_2_without_importing_jax(root):
    program = "import sys, gpjax_pde.cli as c; print(c.main(sys.argv[1:]), 'jax' in sys.modules)"
    arguments = ["run", root / "configs/knirps.toml", "--set", "inference.drws=5"]
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert done.stdout.split() == ["2", "False"]
    assert done.stderr.endswith("unknown key inference.drws. Did you mean 'draws'?\n")


def test_examples(root, capsys):
    assert main(["example"]) == 0
    assert "simulated_pde" in capsys.readouterr().out
    assert main(["example", "knirps"]) == 0
    assert capsys.readouterr().out == (root / "configs/knirps.toml").read_text()
    assert main(["example", "knirp"]) == 2
