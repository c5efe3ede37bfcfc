import json

import gene_benchmarks
import gene_oracles
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import timing
from oracles import fixed

import gpjax_pde as gp
from gpjax_pde.cli import main

RATES = {"basal[d]": 1.0, "sensitivity[d]": 0.5, "decay[d]": 0.5}


def candidates(own_times):
    """Return the known targets' rows and those of a true target, d, and of a decoy, e."""
    genes, values = (*gene_oracles.GENES, "d"), gene_oracles.VALUES | RATES
    rows = gene_oracles.ragged(own_times=own_times, genes=genes, values=values)
    decoy = rows[rows.gene == "a"].assign(gene="e", value=lambda rows: 2 + np.sin(rows.t))
    return pd.concat([rows, decoy], ignore_index=True)


@pytest.mark.parametrize("own_times", [False, True])
def test_scores_match_scipy_on_the_dense_likelihood(write_genes, own_times):
    rows = candidates(own_times)
    ranking = gp.rank(write_genes(rows, fixed(gene_oracles.VALUES)), gene_oracles.GENES)
    known, typical = rows[rows.gene < "d"], np.prod([0.3, 0.7, 1.6]) ** (1 / 3)
    assert ranking.table.gene.tolist() == ["d", "e"]
    assert ranking.table.score[0] > 0 > ranking.table.score[1]
    for found in ranking.table.itertuples():
        own = rows[rows.gene == found.gene]

        def loss(numbers, given, own=own, gene=found.gene):
            scale, decay = own.value.std(ddof=0), typical * np.exp(numbers[2])
            rates = {
                f"basal[{gene}]": (own.value.mean() + scale * numbers[0]) * decay,
                f"sensitivity[{gene}]": scale * np.exp(numbers[1]) * np.hypot(decay, 1 / 1.8) / 1.3,
                f"decay[{gene}]": decay,
            }
            joint = gene_oracles.log_likelihood(
                gene_oracles.VALUES | rates, pd.concat([given, own])
            )
            return np.sum((numbers / [10, 2, 1.5]) ** 2) / 2 - joint

        # A gene that fits badly has several modes, so the decoy's search starts at our decay.
        start = np.array([0, 0, np.log(found.decay / typical) * (found.gene == "e")])
        regulated = scipy.optimize.minimize(loss, start, (known,))
        null = scipy.optimize.minimize(loss, np.zeros(3), (known[:0],))
        evidence = gene_oracles.log_likelihood(gene_oracles.VALUES, known)
        assert found.score == pytest.approx(null.fun - regulated.fun - evidence, abs=0.02)
        assert found.decay == pytest.approx(typical * np.exp(regulated.x[2]), rel=0.02)
        assert found.rows == len(own)

    best = ranking.table.iloc[0]
    values = gene_oracles.VALUES | {
        f"{rate}[d]": best[rate] for rate in ("basal", "sensitivity", "decay")
    }
    at = pd.DataFrame(
        {"gene": "d", "t": [2.0, 8.0], "replicate": ranking.targets.table.replicates[0]}
    )
    mean, covariance = gene_oracles.conditional(values, rows[rows.gene < "e"], at)
    profile = np.array(ranking._candidates.profile(0, dict(best), at.t.to_numpy()))[:, 0]
    np.testing.assert_allclose(profile, (mean, np.diag(covariance)), atol=1e-4)


def test_the_command_ranks_awkward_genes_last(write_genes, tmp_path):
    rows = candidates(False).drop(columns="variance")
    like = rows[rows.gene == "a"]
    odd = [
        like.assign(gene="=flat", value=0.1),
        like.assign(gene="zero", value=0.0),
        like[:1].assign(gene="once"),
    ]
    config, out = write_genes(pd.concat([rows, *odd])), tmp_path / "out"
    assert main(["rank", str(config), "--targets", "a, b,c", "--out", str(out)]) == 0
    table = pd.read_csv(out / "ranking.csv", index_col="gene")
    assert table.index[0] == "d"
    assert (table.score[["'=flat", "zero", "once"]] < 3).all()
    assert table.converged.all()
    assert json.loads((out / "summary.json").read_text())["ranking"]["candidates"] == 5
    assert (out / "figures/ranking.png").exists()
    assert main(["rank", str(out / "config.toml"), "--out", str(tmp_path / "again")]) == 0
    assert (tmp_path / "again/ranking.csv").read_text() == (out / "ranking.csv").read_text()
    assert main(["rank", str(config), "--targets", "a", "--out", str(out)]) == 2


def test_the_targets_noise_and_levels_are_recovered(root):
    overrides = {"data.simulate.decoys": 0}
    config = root / "configs/simulated_ranking.toml"
    table, truth = (
        gp.rank(config, overrides=overrides).table,
        gp.load(config, overrides=overrides).table.truth,
    )
    levels = [truth[f"basal[{gene}]"] / truth[f"decay[{gene}]"] for gene in table.gene]
    assert table.noise.median() == pytest.approx(0.2, rel=0.1)
    assert np.median(table.basal / table.decay / levels) == pytest.approx(1, rel=0.1)
    assert (table.log_likelihood > table.constant_log_likelihood).all()


@pytest.mark.parametrize(
    ("targets", "overrides", "message"),
    [
        (None, {}, "--targets"),
        (["A"], {}, "Did you mean 'a'"),
        (list("abcde"), {}, "every gene is a known target"),
        (["a"], {"noise.kind": "rocke_durbin"}, "ranking needs"),
    ],
)
def test_bad_requests_are_refused(write_genes, targets, overrides, message):
    with pytest.raises(gp.InputError, match=message):
        gp.rank(write_genes(candidates(False)), targets, overrides=overrides)


def test_the_benchmark_separates_targets_from_decoys_and_agrees_with_scipy(root):
    settings = gene_benchmarks.Ranking(
        experiment="simulated_ranking.toml", targets=50, decoys=250, peer_genes=20
    )
    rows = gene_benchmarks.compare_ranking(timing.Bench(root / "configs"), settings)
    figures = {row["figure"]: row["value"] for row in rows}
    assert figures["candidates"] == 300
    assert figures["AUC"] > 0.9
