"""Validation of a table's unused columns, which may hold groups or a missing coordinate."""

import json
import re
from collections.abc import Collection, Sequence

import pandas as pd

from gpjax_pde.errors import InputError, listed
from gpjax_pde.files.numbers import coerce_numbers
from gpjax_pde.files.schema import EquationsData, TableForm
from gpjax_pde.files.sheets import Sheet

ROW_INDEX_NAMES = ("index", "row", "unnamed: 0")
REPLICATE_NAME = re.compile(r"(bio\w*[ ._-]?)?rep(s|l.*|eats?|etitions?|[ ._-].*)?")
IDENTIFIER_NAME = re.compile(
    r"(.*[ ._-])?(id|identifier)"
    r"|(u?subj(ect)?|patient|participant|individual|volunteer|donor|animal|mouse|embryo|group"
    r"|sample|specimen|well)s?"
    r"[ ._-]?(id|no\.?|nr\.?|num|number|name|code|#)?"
)
_SAMPLE_SIZE = 1000


def validate_unused_columns(
    sheet: Sheet, form: TableForm, unused: Collection[str], axes: Sequence[str], label: str
) -> None:
    """Refuse an unused column that divides the rows into groups, or may be a missing axis.

    Args:
        sheet: The table before a wide one is melted, so that a row label is still unique.
        form: The `[data]` section.
        unused: The lower-case names of the columns to validate.
        axes: The lower-case names of the coordinates' columns.
        label: The name of the column that says what was measured: `output` or `gene`.
    """
    header = [name.lower() for name in sheet.cells.iloc[0]]
    rows = sheet.cells.iloc[1:]
    if unused and (first_key := label if form.wide == "times" else axes[0]) in header:
        # A row without coordinates, such as a footer, belongs to no group.
        rows = rows[rows.iloc[:, header.index(first_key)] != ""]
    series_names = [label, "replicate"] if label == "gene" else [label]
    series = [rows.iloc[:, header.index(name)] for name in series_names if name in header]
    coordinates = [rows.iloc[:, header.index(name)] for name in axes if name in header]
    is_equations = isinstance(form, EquationsData)
    # Identifiers come first, because other columns, such as a dose, often depend on them.
    for index in sorted(range(len(header)), key=lambda i: not IDENTIFIER_NAME.fullmatch(header[i])):
        if header[index] not in unused:
            continue
        name, column = sheet.cells.iat[0, index], rows.iloc[:, index]
        location = f"{sheet.name}, line {sheet.cells.index[0]}: the column {name!r}"
        if IDENTIFIER_NAME.fullmatch(header[index]):
            has_groups = _identifies_groups(name, column, series, coordinates, label)
        elif is_equations and coerce_numbers(column[column != ""]).notna().mean() > 0.5:
            raise InputError(
                f"{location} holds numbers, but the model does not use it. If it is a coordinate, "
                "add it to [model] axes. If not, remove it, or list it in [data] ignore."
            )
        elif not 1 < column.nunique() <= len(column) / 2 or (column == "").any():
            has_groups = False
        elif is_equations and not series and not form.wide:
            has_groups = True
        else:
            # Replicates of a field measure the same solution, so pooling them is correct.
            is_replicate = label == "output" and REPLICATE_NAME.fullmatch(header[index])
            has_groups = not is_replicate and _share_points(column, [*coordinates, *series])
        if has_groups:
            raise InputError(f"{location} {_describe_groups(name, column, header, label, form)}")


def _identifies_groups(
    name: str, column: pd.Series, series: list[pd.Series], coordinates: list[pd.Series], label: str
) -> bool:
    """Return whether an identifier has several values, and one covers several points."""
    if coordinates and column.is_unique:
        return False
    is_filled = column != ""
    if column[is_filled].nunique() < 2:
        return False
    if is_filled.mean() <= 0.5:
        # Merged cells, or a label on only the first row of each group.
        column, is_filled = column.mask(~is_filled).ffill(), is_filled.cummax()
    # One value for each gene and replicate, such as a probe's ID, pools nothing.
    if label == "gene" and _is_function_of(column, series):
        return False
    if not coordinates:
        # With a column for each time, each row is a whole series. Only `id` may be a row label.
        return name.lower() != "id" or not column.is_unique
    # Another name for an axis, such as a sample for each time, pools nothing either.
    if any(_is_function_of(column, [k]) and _is_function_of(k, [column]) for k in coordinates):
        return False
    return bool(pd.concat([column, *series], axis=1)[is_filled].duplicated().any())


def _is_function_of(column: pd.Series, keys: list[pd.Series]) -> bool:
    """Return whether `column` has one value for each combination of the `keys`."""
    return bool(keys) and column.groupby(keys, sort=False).nunique().max() < 2


def _share_points(column: pd.Series, keys: list[pd.Series]) -> bool:
    """Return whether most of the points in `keys` are measured under several of the labels."""
    # Sampling by the first key keeps all the rows of each sampled point.
    is_sampled = keys[0].isin(keys[0].head(_SAMPLE_SIZE))
    label_counts = column[is_sampled].groupby([key[is_sampled] for key in keys]).nunique()
    return (label_counts > 1).mean() > 0.5


def _describe_groups(
    name: str, column: pd.Series, header: list[str], label: str, form: TableForm
) -> str:
    groups = [group for group in column.unique() if group]
    key, first_group = (json.dumps(text, ensure_ascii=False) for text in (name, groups[0]))
    remedies = [
        f"To fit one group, keep only its rows: [data] select = {{ {key} = {first_group} }}.",
        f"To pool them, remove the column or set [data] ignore = [{key}].",
    ]
    if label == "gene" and "replicate" not in header:
        remedies.append(
            f"To give each its own activity, set [data] columns = {{ replicate = {key} }}."
        )
    may_be_output = label == "output" and label not in header and not form.wide
    if may_be_output and not IDENTIFIER_NAME.fullmatch(name.lower()):
        remedies.append("If the column says what was measured, name it 'output'.")
    return (
        f"divides the rows into {len(groups)} groups ({listed(groups, 3)}), which the fit would "
        f"pool. Fitting groups (`group`) is not supported yet. {' '.join(remedies)}"
    )
