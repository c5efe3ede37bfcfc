import re
import tomllib

import numpy as np
import pandas as pd
import pytest

from gpjax_pde.errors import InputError

TIMES, VALUES = np.tile([0.0, 1.0, 2.0], 2), np.arange(1.0, 7.0)
LAYOUTS = {
    "equations": ("equations", {"t": TIMES, "value": VALUES}, None),
    "equations_output": ("equations", {"t": TIMES, "output": "u", "value": VALUES}, None),
    "equations_wide": ("equations", {"t": TIMES, "u": VALUES}, "outputs"),
    "fields": ("reaction_diffusion", {"x": 1, "t": TIMES, "output": "mRNA", "value": VALUES}, None),
    "fields_wide": (
        "reaction_diffusion",
        {"x": 1, "t": TIMES, "mRNA": VALUES, "protein": -VALUES},
        "outputs",
    ),
    "genes": ("transcription", {"gene": "a", "t": TIMES, "value": VALUES}, None),
    "genes_wide": ("transcription", {"t": TIMES, "a": VALUES, "b": -VALUES}, "outputs"),
    "genes_times": ("transcription", {"gene": list("abcabc"), "0": VALUES, "1": -VALUES}, "times"),
}


def count_rows(table):
    return sum(map(len, table.data.values()))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "labels"), [("ID", [1, 2]), ("subject", ["A", "B"]), ("Mouse no.", [7, 9])]
)
def test_group_column_is_refused_and_every_remedy_works(load_table, layout, name, labels):
    kind, columns, wide = LAYOUTS[layout]
    frame = pd.DataFrame(columns | {name: np.repeat(labels, 3)})
    message = f"'{name}' divides the rows into 2 groups.*`group`. is not supported yet"
    with pytest.raises(InputError, match=message) as error:
        load_table(kind, frame, wide=wide)
    remedies = re.findall(r"\[data\] (\w+ = [\[{].*?[\]}])", str(error.value))
    select, ignore, *rename = (
        load_table(kind, frame, wide=wide, **tomllib.loads(remedy)) for remedy in remedies
    )
    assert select.digest == load_table(kind, pd.DataFrame(columns).head(3), wide=wide).digest
    assert ignore.digest == load_table(kind, pd.DataFrame(columns), wide=wide).digest
    expected = [tuple(map(str, labels))] if kind == "transcription" else []
    assert [table.replicates for table in rename] == expected


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("labels", [range(6), list("uvwxyz"), 1])
def test_unique_or_constant_identifier_is_accepted(load_table, layout, labels):
    kind, columns, wide = LAYOUTS[layout]
    table = load_table(kind, pd.DataFrame(columns | {"ID": labels}), wide=wide)
    assert table.digest == load_table(kind, pd.DataFrame(columns), wide=wide).digest


@pytest.mark.parametrize("labels", [[1, 1, 2, 3, 4, 5], ["A", "", "", "B", "", ""]])
def test_sparse_groups_with_distinct_times_are_refused(load_table, labels):
    frame = pd.DataFrame({"t": VALUES, "output": "u", "value": VALUES, "subject": labels})
    with pytest.raises(InputError, match="'subject' divides the rows"):
        load_table("equations", frame)


@pytest.mark.parametrize("layout", ["equations_output", "fields", "fields_wide", "genes"])
def test_other_column_is_refused_only_if_its_groups_share_points(load_table, layout):
    kind, columns, wide = LAYOUTS[layout]
    frame = pd.DataFrame(columns)
    with pytest.raises(InputError, match="'condition' divides the rows"):
        load_table(kind, frame.assign(condition=np.repeat(["wt", "ko"], 3)), wide=wide)
    table = load_table(kind, frame.assign(stage=["early", "late", "late"] * 2), wide=wide)
    assert table.digest == load_table(kind, frame, wide=wide).digest


def test_identifier_of_gene_or_replicate_is_accepted(load_table):
    frame = pd.DataFrame(LAYOUTS["genes"][1])
    labels = np.repeat(["p", "q"], 3)
    for change in ({"gene": labels}, {"replicate": labels}):
        assert count_rows(load_table("transcription", frame.assign(ID=labels, **change))) == 6


def test_identifier_of_axis_value_is_accepted(load_table):
    frame = pd.DataFrame(LAYOUTS["fields"][1]).assign(x=[1, 1, 1, 2, 2, 2], sample=list("pqrpqr"))
    assert count_rows(load_table("reaction_diffusion", frame)) == 6


def test_footer_is_not_a_group(load_table):
    frame = pd.DataFrame({"ID": [1, 1, "Exported today"], "t": [0, 1, ""], "value": [1, 2, ""]})
    assert count_rows(load_table("equations", frame)) == 2


def test_one_subject_per_row_of_times_is_refused(load_table):
    frame = pd.DataFrame({"gene": "a", "subject": ["p", "q"], "0": [1, 2], "1": [2, 3]})
    with pytest.raises(InputError, match="'subject' divides the rows"):
        load_table("transcription", frame, wide="times")
