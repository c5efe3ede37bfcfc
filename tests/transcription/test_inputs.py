import gene_oracles
import numpy as np
import pytest

import gpjax_pde as gp
from gpjax_pde.files.tables import read_genes
from gpjax_pde.regulation import EXPRESSION

ROWS = gene_oracles.ragged().sort_values("gene")


@pytest.mark.parametrize("seed", range(5))
def test_any_table_is_read_back_row_for_row(tmp_path, seed):
    random = np.random.default_rng(seed)
    names = dict(zip("abc", random.permutation(["NA", "1e5", "007", "a,b", "x]["]), strict=False))
    rows = ROWS.sample(frac=1, random_state=seed).assign(gene=lambda rows: rows.gene.map(names))
    saved = rows.sample(frac=1, axis=1, random_state=seed).rename(
        columns=lambda name: f" {name.upper()}"
    )
    saved.to_csv(tmp_path / "genes.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    table = read_genes(tmp_path / "genes.csv")
    read = table.data[EXPRESSION]
    assert [table.genes[int(at)] for at in read.points[:, 2]] == rows.gene.tolist()
    assert [table.replicates[int(at)] for at in read.points[:, 1]] == rows.replicate.tolist()
    numbers = np.column_stack([read.points[:, 0], read.values, read.variances])
    np.testing.assert_array_equal(numbers, rows[["t", "value", "variance"]])


@pytest.mark.parametrize(
    ("rows", "settings", "model", "message"),
    [
        (ROWS.replace({"gene": {"a": ""}}), "", "", r"table.csv, lines 2, .*'gene': empty"),
        (ROWS.replace({"gene": {"a": "activity"}}), "", "", "Rename the gene"),
        (ROWS.rename(columns={"replicate": "rep"}), "", "", "looks like the replicate"),
        (ROWS.assign(gene=[*ROWS.gene[:-1], "Total"]), "", "", "looks like a summary"),
        (ROWS.assign(t=3.0), "", "", "every row is at t = 3"),
        (ROWS, "", "start = 1.0", "model.start is 1, but .* begins at t = 0"),
        (ROWS, "", 'response = "hill"', "model.response cannot be 'hill'"),
        (ROWS, '[parameters]\n"decay[A]" = 1', "", r"Did you mean 'decay\[a\]'"),
        (ROWS, "[parameters]\ndecay = 0", "", "parameters.decay is 0.0, but must be positive"),
        (ROWS, "[parameters]\ngamma = 1", "", "michaelis_menten"),
        (ROWS, "[parameters]\nsigma_mu = 1", "", "rocke_durbin"),
        (
            ROWS[:3].assign(variance=0, t=[0, 1, 2]),
            '[noise]\nkind = "rocke_durbin"',
            "",
            "additive part",
        ),
    ],
)
def test_bad_input_is_refused_by_name(write_genes, rows, settings, model, message):
    with pytest.raises(gp.InputError, match=message):
        gp.load(write_genes(rows, settings, model))


def test_names_that_differ_only_in_spelling_get_a_warning(write_genes):
    table = gp.load(write_genes(ROWS.replace({"b": "A", "one": "1", "two": "1.0"}))).table
    assert table.genes == ("a", "A", "c")
    assert len(table.warnings) == 2


@pytest.mark.parametrize(
    ("settings", "model", "fixed"),
    [
        ("", "", {"amplitude": 1}),
        ('[parameters]\n"sensitivity[b]" = 2', "", {"sensitivity[b]": 2}),
        ("", 'response = "michaelis_menten"', {}),
        ('[noise]\nkind = "rocke_durbin"', "", {"amplitude": 1, "c": 0}),
        (
            '[parameters]\ndecay = 2\n"decay[b]" = { prior = "half_normal", sigma = 1 }',
            "",
            {"amplitude": 1, "decay[a]": 2, "decay[c]": 2},
        ),
    ],
)
def test_what_is_fixed(write_genes, settings, model, fixed):
    assert gp.load(write_genes(ROWS, settings, model)).space.fixed == fixed


def test_a_gene_with_negative_values_may_have_a_negative_basal_rate(write_genes):
    rows = ROWS.assign(value=ROWS.value - 5 * (ROWS.gene == "a"))
    entries = gp.load(write_genes(rows)).config.parameters
    assert (entries["basal[a]"].prior, entries["basal[c]"].prior) == ("normal", "pooled")
