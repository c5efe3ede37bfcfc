import fetch_p53
import gene_oracles
import jax
import noise_study
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpjax_pde as gp
from gpjax_pde.cli import main
from gpjax_pde.files.building import spread

P53 = ("DDB2", "BIK", "TNFRSF10b", "p21", "SESN1")
MAXIMUM_LIKELIHOOD = {
    "basal": (0.0444, 0.0477, 0.0259, 0.0219, 0.0855),
    "sensitivity": (0.574, 0.718, 0.761, 1, 0.657),
    "decay": (0.23867, 0.44957, 0.34213, 0.8, 0.32634),  # Gao et al. (2008), Fig. 1
}


def test_p53_by_maximum_likelihood(root, real_data):
    summary = gp.load(root / "configs/p53.toml", data=real_data("p53.csv")).run().summary
    found = summary["fixed"] | {k: row["estimate"] for k, row in summary["parameters"].items()}
    for rate, published in MAXIMUM_LIKELIHOOD.items():
        assert [found[f"{rate}[{gene}]"] for gene in P53] == pytest.approx(published, abs=0.002)
    assert found["lengthscale"] == pytest.approx(2.466, abs=0.002)
    assert summary["log_likelihood"] == pytest.approx(-24.2905, abs=0.002)


def test_p53_activity_has_the_published_shape(root, real_data):
    overrides = {"inference.method": "nuts"}
    result = gp.load(
        root / "configs/p53.toml", data=real_data("p53.csv"), overrides=overrides
    ).run()
    assert result.summary["divergences"] == 0
    assert max(row["r_hat"] for row in result.summary["parameters"].values()) < 1.01
    published = pd.read_csv(real_data("p53_published_activity.csv"))
    for replicate, theirs in published.groupby("replicate"):
        ours = result.predict("activity", theirs.t, replicate=int(replicate)).mean
        # From nothing to a peak at 4 hours, and to under half of that from 8 hours on.
        for curve in (ours, theirs.value.to_numpy()):
            assert curve[0] == pytest.approx(0, abs=1e-6)
            assert theirs.t.iloc[curve.argmax()] == 4
            assert 0 < curve[4:].mean() < curve.max() / 2


def test_the_fetched_table_is_the_published_one(real_data, tmp_path, capsys):
    out, source = tmp_path / "p53.csv", real_data("barencoPUMAtraining.RData")
    fetch_p53.main(["--source", str(source), "--out", str(out)])
    ours, theirs = (
        pd.read_csv(path).set_index(["gene", "replicate", "t"]).sort_index()
        for path in (out, real_data("p53.csv"))
    )
    pd.testing.assert_frame_equal(ours, theirs, check_index_type=False)


def test_fetching_checks_the_file_and_replaces_nothing(tmp_path, capsys):
    (wrong := tmp_path / "wrong.RData").write_text("mine")
    for out, message in ((tmp_path / "new.csv", "checksum"), (wrong, "exists")):
        with pytest.raises(SystemExit, match="2"):
            fetch_p53.main(["--source", str(wrong), "--out", str(out)])
        assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("name", "method"), [("rocke_durbin", "hmc"), ("michaelis_menten", "nuts")]
)
def test_a_simulation_is_recovered(root, name, method):
    overrides = {"inference.draws": 500, "inference.warmup": 200, "inference.method": method}
    experiment = gp.load(root / f"configs/simulated_{name}.toml", overrides=overrides)
    result = experiment.run()
    for parameter, true in spread(experiment.table.truth, experiment.parameters).items():
        logs = np.log(result.draws[parameter] / true)
        assert abs(logs.mean()) < 4 * logs.std()
    times = np.linspace(0, 12, 25)
    mean, variance = result.predict("activity", times, replicate=2)
    assert (abs(mean - experiment.table.true_activity(times)[:, 1]) < 4 * variance**0.5).all()
    # The band must also be narrow: under half the width of the prior's.
    assert np.median(variance) < 0.25


def test_many_genes_do_not_let_the_priors_decide_their_common_decay(root):
    design = {"genes": 120, "replicates": 1, "seed": 1}
    overrides = {f"data.simulate.{key}": value for key, value in design.items()}
    overrides |= {
        "inference.draws": 100,
        "inference.warmup": 100,
        "inference.chains": 2,
        "inference.starts": 2,
    }
    experiment = gp.load(root / "configs/simulated_transcription.toml", overrides=overrides)
    draws, truth = experiment.run().draws, experiment.table.truth
    for rate in ("decay", "sensitivity"):
        common = np.mean([np.log(draws[k] / truth[k]) for k in draws if k.startswith(rate)], axis=0)
        assert abs(common.mean()) < 4 * common.std() < 2


def test_units_and_origins_change_no_conclusion(write_genes):
    def estimates(rows):
        result = gp.load(write_genes(rows, '[inference]\nmethod = "map"', "")).run()
        return np.ravel([*result.draws.values()])

    rows = gene_oracles.ragged().drop(columns="variance").sort_values("gene")
    gain = {"a": 1e-6, "b": 1.0, "c": 1e7}
    moved = rows.assign(t=rows.t * 3600 + 1.7e9, value=rows.value * rows.gene.map(gain))
    gains = np.array([*gain.values()])
    factors = [*gains / 3600, *gains / 3600, *[1 / 3600] * 3, 3600, *gains]
    np.testing.assert_allclose(estimates(moved) / factors, estimates(rows), rtol=2e-3)


def test_a_run_is_saved_whole_and_odd_names_stay_text(write_genes, tmp_path):
    names = {"a": "=SUM(A1)", "b": "<b>$x$/1.2", "c": "NA"}
    rows = (
        gene_oracles.ragged()
        .assign(gene=lambda rows: rows.gene.map(names))
        .drop(columns="variance")
    )
    config, out = write_genes(rows, "[predictions]\ngrid = 5\ndraws = 10"), tmp_path / "out"
    options = ["--set", "parameters.decay[<b>$x$/1.2]=0.7", "--set", "inference.draws=500"]
    assert main(["run", str(config), "--out", str(out), *options]) == 0
    assert {"activity", "genes", "rates"} <= {path.stem for path in (out / "figures").iterdir()}
    assert "<b>" not in (out / "report.html").read_text(encoding="utf-8")
    predictions = pd.read_csv(out / "predictions.csv", na_filter=False)
    assert set(predictions.output) == {"activity", "'=SUM(A1)", "<b>$x$/1.2", "NA"}
    assert len(predictions) == 4 * 2 * 5
    with xr.open_datatree(out / "posterior.nc") as stored:
        constants = stored["constant_data"]
        for ours, theirs in (("output", "gene"), ("replicate", "replicate")):
            assert list(constants[ours].values[constants[f"{ours}_index"]]) == list(rows[theirs])
        decay = stored["posterior/decay"].sel(decay_of="NA").values
    np.testing.assert_array_equal(gp.load(out / "config.toml").run().draws["decay[NA]"], decay)


def test_the_pathway_keeps_its_protein_and_peaks_early():
    times = np.linspace(0, 100, 101)
    activity = noise_study.pathway()(times)[:, 0]
    assert activity[0] == 0
    assert 0.5 < activity.max() < 1
    # Once the signal is spent, Rpp' = -V Rpp / (Km + Rpp), whose integral is elementary.
    late = activity[[90, 100]]
    assert -np.diff(0.3 * np.log(late) + late)[0] == pytest.approx(0.017 * 10, rel=1e-3)


def test_equivalent_noise_has_the_same_total_variance():
    true = np.tile([0.1, 1.0, 3.0], 100_000)
    normals = np.asarray(jax.random.normal(jax.random.key(0), (2, len(true))))
    variances = {
        arm: noise_study.measure(arm, true, 0.3, normals).reshape(-1, 3).var(0).mean()
        for arm in "AVM"
    }
    assert variances["A"] == pytest.approx(0.09, rel=0.02)
    assert variances["V"] == pytest.approx(variances["M"], rel=0.02)


def test_a_small_noise_study_compiles_once_for_each_likelihood(root, tmp_path):
    text = (root / "configs/studies/noise.toml").read_text()
    for old, new in (
        ("[0.01, 0.03, 0.1, 0.3]", "[0.1]"),
        ("repeats = 10", "repeats = 2"),
        ('"in_all", "per_gene"', '"in_all"'),
        ("draws = 400", "draws = 50\nchains = 2"),
    ):
        text = text.replace(old, new)
    (tmp_path / "study.toml").write_text(text)
    noise_study.main([str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")])
    fits = pd.read_csv(tmp_path / "out/errors.csv").drop_duplicates(["arm", "repeat"])
    assert (fits.compiles > 0).tolist() == [True, False, False, True, *[False] * 4]
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert (summary.genes < 0.2).all()
    assert (tmp_path / "out/figures/in_all.png").exists()
