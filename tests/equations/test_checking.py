import io
import json
import re

import gene_oracles
import numpy as np
import oracles
import pandas as pd
import pytest
import scipy.integrate
import scipy.stats

import gpjax_pde as gp
from gpjax_pde.cli import main

FIELD = {"amplitude": 1.5, "lengthscale_x": 2.0, "lengthscale_t": 2.5}
RIGHT = {**oracles.TRUTH, **FIELD}
SMALL = "[predictions]\ngrid = 5\n"


def without(data, name, row):
    return {**data, name: data[name].take(np.arange(len(data[name])) != row)}


def test_leave_one_out_is_the_prediction_from_the_other_rows(write_config):
    result = gp.load(write_config(oracles.waves(30), oracles.fixed(RIGHT))).run()
    table, data = result.leave_one_out().set_index("value"), result.table.data
    for name, row in (("protein", 0), ("mRNA", 7)):
        value, at = data[name].values[row], {name: data[name].points[[row]]}
        mean, variance = oracles.conditional(RIGHT, without(data, name, row), at)
        exact = scipy.stats.norm(mean.item(), np.sqrt(variance.item() + 0.01))
        found = table.loc[value, ["mean", "sd", "log_density"]].tolist()
        assert found == pytest.approx([exact.mean(), exact.std(), exact.logpdf(value)])


def test_the_parameters_are_left_out_too():
    """For a level with a wide prior and nothing else, the other rows' mean is the prediction."""
    values = np.random.default_rng(0).normal(size=6)
    parameters = {"amplitude": 1e-6, "lengthscale_t": 1.0}
    parameters["mean"] = {"prior": "normal", "mean": 0.0, "sigma": 1e3}
    data = {"u": (np.arange(6.0), values, 1.0)}
    sections = {"parameters": parameters, "predictions": {"draws": 4000}}
    table = gp.from_arrays({"axes": ["t"]}, data, **sections).run().leave_one_out()
    exact = scipy.stats.norm((values.sum() - values) / 5, 1.2**0.5).logpdf(values)
    np.testing.assert_allclose(table.log_density, exact, atol=0.05)


def test_the_genes_basis_leaves_rows_out_as_the_dense_solver_does(write_genes):
    def table(solver):
        settings = (
            f'{oracles.fixed(gene_oracles.VALUES)}[inference]\nsolver = "{solver}"\nbasis = 54'
        )
        return gp.load(write_genes(gene_oracles.ragged(), settings)).run().leave_one_out()

    pd.testing.assert_frame_equal(table("auto"), table("dense"), atol=1e-4)


def test_a_rocke_durbin_row_is_scored_by_its_own_density():
    """Far apart, the rows are independent, so each is predicted by the prior."""
    values = np.array([4.0, 5.5, 7.0])
    fixed = {"amplitude": 0.5, "lengthscale_t": 0.01, "mean": 5.0, "sigma_mu": 0.2}
    data, noise = {"u": (np.arange(3.0), values, 0.04)}, {"kind": "rocke_durbin"}
    table = (
        gp.from_arrays({"axes": ["t"]}, data, parameters=fixed, noise=noise).run().leave_one_out()
    )
    levels = np.linspace(2, 8, 41)
    for value, found in zip(values, table.log_density, strict=True):
        density = np.exp([oracles.rocke_durbin(value, level, 0.2, 0.2) for level in levels])
        exact = scipy.integrate.trapezoid(density * scipy.stats.norm(5, 0.5).pdf(levels), levels)
        assert found == pytest.approx(np.log(exact), abs=0.02)


def test_a_ratio_and_an_untouched_prior_get_notes():
    table = oracles.waves(60).query("output == 'protein'")
    points = table[["x", "t"]].to_numpy()
    outputs = {"u": "u", "f": "gain / loss * u", "unmeasured": "idle * u"}
    data = {"u": (points, table.value, 0.01), "f": (points, 3 * table.value, 0.01)}
    model = {"axes": ["x", "t"], "outputs": outputs}
    ratio, prior = gp.from_arrays(model, data, inference={"method": "map"}).run().summary["notes"]
    assert "only the ratio of gain, loss" in ratio
    assert "posterior of idle is just its prior" in prior


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    table = oracles.waves(120)
    for name, rows, values in (
        ("right", table, RIGHT),
        ("wrong", table[::-1], {**RIGHT, "alpha": 1.0}),
        ("other", table[:-2], RIGHT),
    ):
        rows.to_csv(folder / "table.csv", index=False)
        (config := folder / f"{name}.toml").write_text(
            f'[model]\nkind = "reaction_diffusion"\n[data]\npath = "table.csv"\n'
            f"{oracles.fixed(values)}{SMALL}"
        )
        assert main(["run", str(config), "--out", str(folder / name), "--quiet"]) == 0
    (folder / "table.csv").unlink()
    return folder


def test_the_report_says_whether_the_check_passed(runs):
    assert "The model passes" in (runs / "right/report.html").read_text("utf-8")
    page = (runs / "wrong/report.html").read_text("utf-8")
    assert "<strong>The model fails its leave-one-out check." in page
    assert "passed" not in re.sub("base64,[^>]*", "", page)


def test_compare_pairs_the_rows_in_any_order(runs, capsys):
    table = gp.compare([runs / "wrong", runs / "right"])
    right, wrong = (pd.read_csv(runs / name / "loo.csv").log_density for name in ("right", "wrong"))
    assert table.score.tolist() == pytest.approx([right.sum(), wrong.sum()])
    assert table.difference_se[1] == pytest.approx(np.std(right - wrong) * 120**0.5)
    assert main(["compare", str(runs / "wrong"), str(runs / "right")]) == 0
    assert "right predicts better than" in capsys.readouterr().out
    for other, message in (("other", "different rows"), ("absent", "cannot read it")):
        assert main(["compare", str(runs / "right"), str(runs / other)]) == 2
        assert message in capsys.readouterr().err


def test_predict_needs_only_the_runs_folder(runs, tmp_path, capsys):
    (points := tmp_path / "points.csv").write_text(
        "t,X,output\n1,2,mrna\n0.5,7,protein\n3,3,mRNA\n"
    )
    command = ["predict", str(runs / "right"), "--at", str(points)]
    assert main(command) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    data = gp.open_run(runs / "right").table.data
    for row in table.itertuples():
        mean, variance = oracles.conditional(RIGHT, data, {row.output: np.array([[row.x, row.t]])})
        assert (row.mean, row.sd**2) == pytest.approx((mean.item(), variance.item()))
    assert table.x.tolist() == [2, 7, 3]
    assert main([*command, "--out", str(points), "--overwrite"]) == 2
    assert "is an input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("oscillator", {"inference.draws": 100}),
        ("delayed_reaction_diffusion", {"inference.method": "map"}),
        ("simulated_transcription", {"inference.method": "map", "noise.shared": False}),
    ],
)
def test_a_stored_run_predicts_as_it_did(root, tmp_path, name, overrides):
    overrides = overrides | {"predictions.grid": 4}
    gp.load(root / f"configs/{name}.toml", overrides=overrides).run().save(tmp_path)
    stored = pd.read_csv(tmp_path / "predictions.csv")
    found = gp.open_run(tmp_path).predict_table(stored, draws=100)
    assert (
        abs(found[["mean", "sd"]] - stored[["mean", "sd"]]).max(axis=1) <= 0.02 * stored.sd + 1e-9
    ).all()


def test_a_stored_runs_field_is_drawn_from_its_own_skewed_law(tmp_path):
    parameters = {"amplitude": 2.0, "lengthscale_t": 1.0, "mean": 3.0}
    parameters["sigma_mu"] = {"prior": "lognormal", "median": 0.7, "sigma": 1e-3}
    sections = {"noise": {"kind": "rocke_durbin"}, "inference": {"draws": 200}}
    data = {"u": ([0.0], [1.5], 0.01)}
    gp.from_arrays({"axes": ["t"]}, data, parameters=parameters, **sections).run().save(tmp_path)
    mean, variance = gp.open_run(tmp_path).predict("u", [0.0], draws=None)
    levels = np.linspace(0.05, 12, 120)
    density = np.exp([oracles.rocke_durbin(1.5, level, 0.7, 0.1) for level in levels])
    density *= scipy.stats.norm(3, 2).pdf(levels)
    sd = np.cov(levels, aweights=density, ddof=0) ** 0.5
    assert mean.item() == pytest.approx(np.average(levels, weights=density), abs=4 * sd / 20)
    assert variance.item() ** 0.5 == pytest.approx(sd, rel=0.15)


def test_a_run_of_the_first_release_opens(root):
    folder = root / "tests/stored/0.1.0"
    stored = pd.read_csv(folder / "predictions.csv")
    found = gp.open_run(folder).predict_table(stored, draws=100)
    np.testing.assert_allclose(found[["mean", "sd"]], stored[["mean", "sd"]], atol=1e-8)
    assert gp.compare([folder, folder]).difference.tolist() == [0, 0]


@pytest.mark.parametrize("axes", ["xyt", "xyzt"])
def test_a_run_from_arrays_is_saved_with_slices_and_its_data(tmp_path, axes):
    points = np.random.default_rng(0).uniform(size=(30, len(axes)))
    fixed = {"amplitude": 2.0} | {f"lengthscale_{axis}": 1.0 for axis in axes}
    data = {"u": (points, points.sum(1), 0.01)}
    gp.from_arrays({"axes": list(axes)}, data, parameters=fixed).run().save(tmp_path)
    assert (tmp_path / "figures/fields.png").stat().st_size
    np.testing.assert_array_equal(gp.load(tmp_path / "config.toml").data["u"].points, points)


def test_simulate_writes_a_configs_own_table(root, tmp_path):
    config, path = root / "configs/coupled.toml", tmp_path / "table.csv"
    command = ["simulate", str(config), "--seed", "3", "--out", str(path)]
    assert (main(command), main(command)) == (0, 2)
    expected = gp.load(config, overrides={"data.simulate.seed": 3}).data["v"]
    np.testing.assert_array_equal(gp.load(config, data=path).data["v"].values, expected.values)


def test_simulated_tables_have_the_models_covariance(write_config):
    experiment = gp.load(write_config(oracles.waves(6), oracles.fixed(RIGHT)))
    draws = np.array([gp.simulate(experiment, seed=seed)[0].value for seed in range(150)])
    points = {name: rows.points for name, rows in experiment.data.items()}
    root = np.linalg.cholesky(oracles.covariance(RIGHT, points, points) + 0.01 * np.eye(6))
    assert scipy.stats.kstest(np.linalg.solve(root, draws.T).ravel(), "norm").pvalue > 0.01


def test_simulated_genes_start_at_their_levels(write_genes):
    experiment = gp.load(write_genes(gene_oracles.ragged(), oracles.fixed(gene_oracles.VALUES)))
    table, truth = gp.simulate(experiment, at=pd.DataFrame({"t": [0.0, 4.0], "output": "a"}))
    level = truth["basal[a]"] / truth["decay[a]"]
    assert np.isclose(table.value, level).tolist() == (table.t == 0).tolist()


def test_a_solution_without_data_is_saved_and_simulated(root, tmp_path, capsys):
    config = str(root / "configs/heat_forward.toml")
    assert main(["run", config, "--out", str(tmp_path), "--quiet"]) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["method"] == "fixed"
    (points := tmp_path / "points.csv").write_text("x,t\n1.5,0\n")
    for command in (["predict", str(tmp_path)], ["simulate", config]):
        capsys.readouterr()
        assert main([*command, "--at", str(points)]) == 0
        row = pd.read_csv(io.StringIO(capsys.readouterr().out)).iloc[0]
        assert row.iloc[3] == pytest.approx(0.5, abs=5e-3)
