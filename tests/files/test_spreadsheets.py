import datetime
import gzip
import io
import os
import zipfile

import openpyxl
import pandas as pd
import pytest

from gpjax_pde.errors import InputError
from gpjax_pde.files.results import write_csv
from gpjax_pde.files.tables import read_points

MINUS = "\N{MINUS SIGN}"
GENE_ROWS = [
    ["gene", "replicate", "t", "value", "sd", "note"],
    *([gene, "r1", t, t + 0.5, 0.5, "ok"] for gene in ("a", "b") for t in (0, 1)),
]


@pytest.fixture
def write_workbook(tmp_path):
    """Return a function that saves `GENE_ROWS` with some cells replaced.

    `stored` is the XML attribute and value that a spreadsheet program stores for each formula.
    """

    def write_workbook(cells, stored=None):
        workbook, buffer, path = openpyxl.Workbook(), io.BytesIO(), tmp_path / "book.xlsx"
        for row in GENE_ROWS:
            workbook.active.append(row)
        for coordinate, value in cells.items():
            workbook.active[coordinate] = value
        workbook.save(buffer)
        with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(path, "w") as target:
            for name in source.namelist():
                text = source.read(name).decode()
                if stored:
                    text = text.replace("><f>", f" {stored[0]}><f>").replace("<v />", "<v></v>")
                    text = text.replace("<v></v>", f"<v>{stored[1]}</v>")
                target.writestr(name, text)
        return path

    return write_workbook


@pytest.fixture
def write_text(tmp_path):
    def write_text(text, name="table.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_text


@pytest.mark.parametrize("content", ["=1/2", "#DIV/0!", "#REF!"])
@pytest.mark.parametrize(("letter", "column"), list(zip("ABCDE", GENE_ROWS[0], strict=False)))
def test_invalid_cells_in_used_column_are_named(
    load_table, write_workbook, letter, column, content
):
    path = write_workbook({f"{letter}{line}": content for line in range(2, 6)})
    cause = "no stored value" if content.startswith("=") else "error value"
    with pytest.raises(InputError, match=f"lines 2, 3, 4, 5, column '{column}'.*{cause}") as error:
        load_table("transcription", path)
    assert f"{letter}2" in str(error.value)
    assert f"{letter}5" in str(error.value)


def test_invalid_cells_matter_in_selected_column_only(load_table, write_workbook):
    expected = load_table("transcription", write_workbook({})).digest
    path = write_workbook({"F2": "=1/2", "F3": "#DIV/0!"})
    assert load_table("transcription", path).digest == expected
    with pytest.raises(InputError, match=r"line 2, column 'note'.*F2"):
        load_table("transcription", path, select={"note": "ok"})


def test_stored_formula_results_are_read(load_table, write_workbook):
    formulas = {f"E{line}": "=1/4" for line in range(2, 6)}
    table = load_table("transcription", write_workbook(formulas, ('t="n"', 0.25)))
    assert table.data["expression"].variances.tolist() == [0.0625] * 4
    table = load_table("transcription", write_workbook({"D2": '=""'}, ('t="str"', "")))
    assert table.data["expression"].values.tolist() == [1.5, 0.5, 1.5]
    with pytest.raises(InputError, match="#NUM! in cell E2"):
        load_table("transcription", write_workbook(formulas, ('t="e"', "#NUM!")))
    with pytest.raises(InputError, match="E2, E3, E4, E5 has no stored value"):
        load_table("transcription", write_workbook(formulas, ('t="n"', 0)))


@pytest.mark.parametrize("marker", ["n/a", "N/A", "#N/A"])
def test_missing_value_markers_skip_row(load_table, write_workbook, write_text, marker):
    table = load_table("transcription", write_workbook({"D2": marker, "E2": "#DIV/0!"}))
    assert table.data["expression"].values.tolist() == [1.5, 0.5, 1.5]
    table = load_table("equations", write_text(f"t,value\n0,1\n1,{marker}\n2,3\n"))
    assert table.data["u"].values.tolist() == [1, 3]
    assert "skipped 1 row(s) with no value: line 3" in table.warnings[0]


@pytest.mark.parametrize(
    "name", ["2-Sep", "02-sep", "Mar-01", "2-Sep-24", "9/2/2024", "02.09.2024", "01. Mrz", "#N/A"]
)
@pytest.mark.parametrize("column", ["gene", "replicate"])
def test_corrupted_name_in_csv_is_refused(load_table, write_text, name, column):
    frame = pd.DataFrame(GENE_ROWS[1:], columns=GENE_ROWS[0])
    frame.loc[2, column] = name
    with pytest.raises(InputError, match=f"line 4, column '{column}'.*{name}"):
        load_table("transcription", write_text(frame.to_csv(index=False)))


def test_date_as_gene_name_is_refused_in_workbook_and_frames(load_table, write_workbook):
    date = datetime.datetime(2024, 9, 2)
    frame = pd.DataFrame(GENE_ROWS[1:], columns=GENE_ROWS[0]).assign(gene=["a", "a", date, date])
    for source in (write_workbook({"A4": date, "A5": date}), frame):
        with pytest.raises(InputError, match=r"lines 4, 5, column 'gene': '2024-09-02.*is a date"):
            load_table("transcription", source)
    wide = pd.DataFrame({"t": [0, 1], "a": [1, 2], date: [3, 4]})
    with pytest.raises(InputError, match=r"line 1: the column name '2024-09-02.*is a date"):
        load_table("transcription", wide, wide="outputs")


def test_date_like_gene_names_and_dated_replicates_are_accepted(load_table):
    genes = ("SEPT2", "Oct-4", "sep-1", "MARCH1", "14-3-3", "DEC1")
    rows = [(gene, t, f"2024-09-0{t + 1}", t) for gene in genes for t in (0, 1)]
    frame = pd.DataFrame(rows, columns=["gene", "t", "replicate", "value"])
    table = load_table("transcription", frame)
    assert table.genes == genes
    assert "every replicate's name is a date (lines 2, 3)" in table.warnings[0]


@pytest.mark.parametrize("twin", ["e\N{COMBINING ACUTE ACCENT}", "é\0", "é\N{ZERO WIDTH SPACE}"])
def test_gene_names_that_look_identical_get_warning(load_table, twin):
    frame = pd.DataFrame({"gene": ["é", twin], "t": [0, 1], "value": [1, 2]})
    assert "these names count as different" in load_table("transcription", frame).warnings[0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([f"{MINUS}1.5", f"2e{MINUS}3", "\N{EN DASH}4"], [-1.5, 2e-3, -4]),
        (["40,5", "1.215,8", "2.000"], [40.5, 1215.8, 2000]),
        (["40.5", "1,215.8", "-1,000,000"], [40.5, 1215.8, -1e6]),
        (["40,5", "1 215,8", f"{MINUS}2\N{NARROW NO-BREAK SPACE}000"], [40.5, 1215.8, -2000]),
        (["40.5", "1'215.8", "3"], [40.5, 1215.8, 3]),
    ],
)
def test_number_formats_are_read(load_table, write_text, cells, expected):
    path = write_text("t;value\n" + "".join(f"{t};{cell}\n" for t, cell in enumerate(cells)))
    assert load_table("equations", path).data["u"].values.tolist() == expected


@pytest.mark.parametrize("cell", ["1.215", "12.15,8", "7.5", "ca. 3"])
def test_invalid_cell_among_decimal_commas_is_named(load_table, write_text, cell):
    with pytest.raises(InputError, match=r"line 4, column 'value'"):
        load_table("equations", write_text(f"t;value\n0,5;40,5\n1;2,5\n2;{cell}\n"))


def test_unicode_minus_in_points_and_selected_column(load_table, write_text):
    path = write_text(f"t,value,level\n{MINUS}1,2,{MINUS}5\n1,3,5\n")
    assert read_points(path, ["t"], ["u"])["t"].tolist() == [-1, 1]
    assert load_table("equations", path, select={"level": -5}).data["u"].values.tolist() == [2]


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("table.xls", "Excel 97-2003"),
        ("table.csv.gz", "compressed"),
        ("table.ODS", "OpenDocument"),
        ("table.zip", "archive"),
    ],
)
def test_unsupported_format_is_refused_by_name(load_table, tmp_path, name, description):
    (tmp_path / name).write_bytes(gzip.compress(b"t,value\n0,1\n"))
    with pytest.raises(InputError, match=f"{name}: this is .*{description}.* CSV file or as xlsx"):
        load_table("equations", tmp_path / name)


def test_text_file_with_xls_suffix_is_read(load_table, write_text):
    table = load_table("equations", write_text("t\tvalue\n0\t1\n1\t2\n", "export.xls"))
    assert table.data["u"].values.tolist() == [1, 2]


def test_csv_on_windows_text_stream_has_one_line_ending(monkeypatch):
    monkeypatch.setattr(os, "linesep", "\r\n")
    stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="\r\n", write_through=True)
    write_csv(stream, pd.DataFrame({"t": [1]}))
    assert stream.buffer.getvalue() == b"t\r\n1\r\n"


def test_uncalculated_header_is_refused(load_table, write_workbook):
    with pytest.raises(InputError, match="line 1: the formula in cell E1 has no stored value"):
        load_table("transcription", write_workbook({"E1": '="sd"'}))


def test_noise_column_without_values_gets_warning(load_table, write_text):
    table = load_table("equations", write_text("t,value,sd\n0,1,#N/A\n1,2,#N/A\n"))
    assert table.unknown_noise == ("u",)
    assert table.warnings == (
        "table.csv: the column 'sd' has no values, so the noise is inferred.",
    )
