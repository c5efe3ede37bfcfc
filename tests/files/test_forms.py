import html

import gene_oracles
import numpy as np
import oracles
import pandas as pd
import pytest
import xarray as xr
from matplotlib.text import Text

import gpjax_pde as gp
from gpjax_pde.cli import main
from gpjax_pde.files.rows import rows_of

FIELDS = oracles.waves(20).assign(x=lambda rows: rows.index // 2 * 0.5, t=1.25)
NAMES = ["NA", "1e5", "=SUM(A1)"]
GENES = pd.DataFrame(
    [
        (gene, t, replicate, np.cos(t + at / 7 + len(replicate)), 0.01 * (1 + at))
        for at, gene in enumerate(NAMES)
        for t in (0.0, 1.5, 4.0)
        for replicate in ("a", "bb")
    ],
    columns=["gene", "t", "replicate", "value", "variance"],
)
MODELS = {
    "reaction_diffusion": ('kind = "reaction_diffusion"', FIELDS),
    "equations": (
        'kind = "equations"\naxes = ["x", "t"]\noutputs = { protein = "u", mRNA = "diff(u, t)" }',
        FIELDS,
    ),
    "transcription": ('kind = "transcription"', GENES),
}


@pytest.fixture(params=MODELS)
def kind(request):
    return request.param


@pytest.fixture
def clean(kind):
    return MODELS[kind][1]


@pytest.fixture
def load(kind, tmp_path):
    def load(data, **form):
        (tmp_path / "config.toml").write_text(f"[model]\n{MODELS[kind][0]}")
        overrides = {f"data.{key}": value for key, value in form.items()}
        return gp.load(tmp_path / "config.toml", data=data, overrides=overrides)

    return load


def assert_holds(experiment, clean):
    found = rows_of(experiment.table, experiment.model)
    expected = clean.rename(columns={"gene": "output"})
    found, expected = (each[expected.columns].sort_values("value") for each in (found, expected))
    pd.testing.assert_frame_equal(
        found.reset_index(drop=True), expected.reset_index(drop=True), check_dtype=False, rtol=1e-14
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_csv_file_in_any_dialect(load, clean, tmp_path, seed):
    random = np.random.default_rng(seed)
    separator, decimal = ",;\t"[seed % 3], ".,"[seed % 2]
    saved = clean.assign(note="é").sample(frac=1, random_state=seed)
    saved = saved[random.permutation(saved.columns)].rename(columns=lambda k: f" {k.upper()} ")
    text = saved.to_csv(index=False, sep=separator, decimal=decimal, lineterminator="\r\n")
    title = "Measured on Monday, by t\r\n\r\n" * int(random.integers(2))
    encoding = ["utf-8-sig", "cp1252", "utf-16"][seed // 2]
    (path := tmp_path / "saved.csv").write_bytes((title + text + "\r\n").encode(encoding))
    assert_holds(load(path, encoding=encoding if seed > 1 else None), clean)
    if seed > 1:
        with pytest.raises(gp.InputError, match=r"saved.csv: this is not UTF-8 .* encoding"):
            load(path)


def test_a_workbook(load, clean, tmp_path):
    def save(*names):
        with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
            pd.DataFrame({"About": ["nothing"]}).to_excel(book, sheet_name="notes")
            for name in names:
                clean.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
                for cell in (cell for row in book.sheets[name] for cell in row):
                    cell.data_type = "s" if cell.data_type == "f" else cell.data_type
        return tmp_path / "book.xlsx"

    assert_holds(load(save("one")), clean)
    assert_holds(load(path := save("one", "two"), sheet="two"), clean)
    with pytest.raises(gp.InputError, match="sheets one, two all have"):
        load(path)
    with pytest.raises(gp.InputError, match="Did you mean 'two'"):
        load(path, sheet="twoo")
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(gp.InputError, match=r"book.xlsx: not a whole workbook"):
        load(path)


def test_a_dataframe(load, clean):
    assert_holds(load(clean.set_index("t")), clean)
    gappy = pd.concat([clean, clean.head(2).assign(value=np.nan)]).convert_dtypes()
    experiment = load(gappy)
    assert_holds(experiment, clean)
    assert "skipped 2 row(s) with no value" in experiment.table.warnings[0]


def test_own_names_and_selected_rows(load, clean):
    others = [clean.assign(embryo=3, stain="kni"), clean.assign(embryo=1, stain="gt")]
    whole = pd.concat([*others, clean.assign(embryo=1 + clean.index % 2, stain="kni")])
    whole = whole.rename(columns={"t": "Time (min)", "value": "Signal"}).assign(value=0)
    form = {"columns": {"t": "time (min)", "value": "Signal"}}
    assert_holds(load(whole, select={"stain": "kni", "embryo": [1, 2.0]}, **form), clean)
    for change, message in (
        ({"select": {"stain": "knii"}}, "stain = 'knii'.* Did you mean 'kni'"),
        ({"select": {"stian": "kni"}}, "no such columns. Did you mean 'stain'"),
        ({"columns": {"vlaue": "Signal"}}, "Did you mean 'value'"),
        ({"columns": {"t": "Signal", "value": "Signal"}}, "'Signal' twice"),
        ({"wide": "outputs"}, "none named 'value'"),
        ({"wide": "time"}, "Did you mean 'times'"),
        ({"encoding": "klingon"}, "no encoding 'klingon'"),
    ):
        with pytest.raises(gp.InputError, match=message):
            load(whole, **(form | change))


def test_a_column_for_each_output(load, clean):
    label = "gene" if "gene" in clean else "output"
    keys = list(clean.columns.drop([label, "value", "variance"]))
    wide = clean.pivot(index=keys, columns=label)
    table = wide["value"].join(wide["variance"].add_suffix("_variance"))
    assert_holds(load(table, wide="outputs"), clean)
    labelled = table.assign(id=range(len(table)), embryo=1)
    assert_holds(load(labelled, wide="outputs", select={"embryo": 1}), clean)
    table = table.astype(object)
    table.iloc[3, 1] = "high"
    with pytest.raises(gp.InputError, match="line 5, column 'value': 'high'"):
        load(table, wide="outputs")


@pytest.mark.parametrize("kind", ["transcription"])
def test_genes_by_times(load, clean, tmp_path):
    wide = clean.pivot(index=["gene", "replicate", "variance"], columns="t", values="value")
    wide.rename(columns=lambda t: str(t).replace(".", ",")).to_csv(
        tmp_path / "wide.csv", sep=";", decimal=","
    )
    assert_holds(load(tmp_path / "wide.csv", wide="times"), clean)


@pytest.mark.parametrize("kind", ["reaction_diffusion"])
def test_the_decimal_mark_settles_a_doubt(load, tmp_path):
    (path := tmp_path / "doubt.csv").write_text("x;t;output;value\n1;2;mRNA;1,250\n")
    assert load(path, decimal=",").data["mRNA"].values.tolist() == [1.25]
    path.write_text("x;t;output;value\n0,5;2;mRNA;1.250\n")
    with pytest.raises(gp.InputError, match=r"line 2, column 'value': '1.250' has a point"):
        load(path, decimal=",")


def test_a_run_from_a_dataframe_keeps_its_rows(write_genes, tmp_path):
    rows = gene_oracles.ragged().replace({"gene": {"a": "=a"}})
    held = {k.replace("[a]", "[=a]"): v for k, v in gene_oracles.VALUES.items()}
    config = write_genes(rows, 'columns = { t = "hours" }\n' + oracles.fixed(held))
    gp.load(config, data=rows.rename(columns={"t": "hours"})).run().save(tmp_path / "out")
    assert_holds(gp.load(tmp_path / "out/config.toml"), rows)


def test_odd_names_stay_text_in_every_output(write_genes, tmp_path, monkeypatch):
    names = ["NA", "1e5", "=SUM(A1)", "<b>", r"$\x$", "a/b", "007", "[/red]"]
    times = np.tile(np.arange(6.0), len(names))
    rows = pd.DataFrame({"gene": np.repeat(names, 6), "t": times, "replicate": "$1$"})
    rows["value"] = np.random.default_rng(0).normal(
        2 + np.sin(times) * (1 + rows.index // 6) / 9, 0.1
    )
    rows["variance"], out = 0.01, tmp_path / "run"
    config, drawn, draw = write_genes(rows, '[inference]\nmethod = "map"'), set(), Text.draw

    def spy(self, renderer):
        drawn.add((self.get_text(), self.get_parse_math()))
        draw(self, renderer)

    monkeypatch.setattr(Text, "draw", spy)
    assert main(["run", str(config), "--quiet", "--out", str(out)]) == 0
    assert {(name, False) for name in names} <= drawn
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert all(f"decay[{html.escape(name)}]" in page for name in names)
    with xr.open_datatree(out / "posterior.nc") as stored:
        assert stored["posterior/decay_of"].values.tolist() == names
    assert (
        main(["predict", str(out), "--at", str(out / "loo.csv"), "--out", str(out / "at.csv")]) == 0
    )
    assert gp.compare([out, out]).difference.tolist() == [0, 0]
    gp.rank(config, names[:2], data=rows, out=tmp_path / "rank")
    guarded = {name.replace("=", "'=") for name in names}
    for file, column, others in (
        ("run/predictions.csv", "output", {"activity"}),
        ("run/loo.csv", "output", set()),
        ("run/at.csv", "output", set()),
        ("rank/arrays.csv", "gene", set()),
        ("rank/ranking.csv", "gene", set(names[:2])),
    ):
        assert (
            set(pd.read_csv(tmp_path / file, dtype=str, na_filter=False)[column]) ^ guarded
            == others
        )
    again = gp.rank(tmp_path / "rank/config.toml").table
    assert set(again.gene) == set(names[2:])
