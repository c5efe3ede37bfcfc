"""The cells of a table: choosing columns and reading numbers, with messages by line."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpjax_pde.errors import InputError, listed, suggest
from gpjax_pde.files import artifacts, forms, groups
from gpjax_pde.files.forms import NOISE_COLUMNS
from gpjax_pde.files.numbers import normalize_numbers
from gpjax_pde.files.schema import TableForm
from gpjax_pde.files.sheets import Sheet, read_sheet

type Source = Path | pd.DataFrame
_NO_VALUE = ("", "na", "nan", "n/a", "#n/a", "n.a.", "<na>", "null", "none")
_NOISE_SYNONYMS = ("var", "std", "stdev", "stddev", "sigma", "se", "sem", "stderr")


class Cells(NamedTuple):
    """The text of the columns in use, with points for decimal marks."""

    name: str
    """What messages call the table."""
    columns: pd.DataFrame
    lines: pd.Index
    """The line of each row. In a wide table, several rows share one."""

    def at(self, chosen: pd.Series) -> str:
        """Name the first few lines at which a mask is true."""
        numbers = self.lines[chosen.index[chosen]].unique().tolist()
        return f"line{'s' * (len(numbers) > 1)} {listed(numbers, 5)}" if numbers else ""

    def refusal(self, chosen: pd.Series, column: object, fault: str) -> InputError:
        """Return the error for a column's cells at which a mask is true."""
        return InputError(f"{self.name}, {self.at(chosen)}, column {column!r}: {fault}")


def measured_cells(
    source: Source,
    form: TableForm,
    axes: list[str],
    outputs: Sequence[str] | None,
) -> tuple[Cells, list[str]]:
    """Return the rows that have a value, and warnings of what was left out.

    `outputs` is None for genes, which the table itself names.
    """
    label, optional = ("gene", ["replicate"]) if outputs is None else ("output", [])
    required = [*axes, label, "value"]
    if outputs is not None and len(outputs) == 1:
        required, optional = [*axes, "value"], [label]
    wide = [f"{k}{end}" for k in outputs or () for end in ("", "_sd", "_variance") if form.wide]
    known = [*required, *optional, *NOISE_COLUMNS, *wide]
    wanted = [name.strip().lower() for name in (*known, *(form.columns or {}).values())]
    own_names = {key.lower(): name.strip().lower() for key, name in (form.columns or {}).items()}
    sheet = read_sheet(source, form, wanted, [own_names.get(axis, axis) for axis in axes])
    sheet = original = forms.renamed(forms.selected(sheet, form), form, known)
    if form.wide == "times" and outputs is not None:
        raise InputError('[data] wide = "times" is for genes. Use "outputs", or remove it.')
    exempt = [*groups.ROW_INDEX_NAMES, *_get_listed_columns(form)]
    if form.wide:
        others = [label, *optional] if form.wide == "times" else [*axes, *optional]
        others += [*exempt, *filter(groups.IDENTIFIER_NAME.fullmatch, _get_header(sheet))]
        sheet = forms.lengthened(sheet, "t" if form.wide == "times" else label, others, outputs)
    columns, ignored = select_columns(sheet, required, optional, form)
    groups.validate_unused_columns(original, form, set(ignored) - set(exempt), axes, label)
    empty = columns["value"].str.lower().isin(_NO_VALUE).reset_index(drop=True)
    numeric = [name for name in (*axes, "value", *NOISE_COLUMNS) if name in columns]
    cells, warnings = as_cells(sheet, form, columns, numeric), []
    if (title := sheet.cells.index[0] - 1) > 0:
        warnings.append(f"skipped {title} line(s) above the header.")
    if ignored:
        warnings.append(f"these columns were not used: {', '.join(ignored)}.")
    if empty.any():
        warnings.append(f"skipped {empty.sum()} row(s) with no value: {cells.at(empty)}.")
    if empty.all():
        raise InputError(f"{sheet.name}: no row has a value. Add one row for each measurement.")
    cells = cells._replace(columns=cells.columns[~empty])
    for name in cells.columns.columns.intersection(list(NOISE_COLUMNS)):
        if all(text.lower() in _NO_VALUE for text in cells.columns[name]):
            warnings.append(f"the column {name!r} has no values, so the noise is inferred.")
    for name in cells.columns.columns.intersection([label, "replicate"]):
        warnings += _validate_labels(cells, cells.columns[name])
    return cells, [f"{Path(sheet.name).name}: {each}" for each in warnings]


def _get_header(sheet: Sheet) -> list[str]:
    return [name.lower() for name in sheet.cells.iloc[0]]


def _get_listed_columns(form: TableForm) -> list[str]:
    """Return the lower-case names of the columns in `[data] select` and `[data] ignore`."""
    return [name.strip().lower() for name in (*(form.select or ()), *(form.ignore or ()))]


def _validate_labels(cells: Cells, column: pd.Series) -> list[str]:
    """Refuse names that a spreadsheet replaced with an error value or a date; return warnings."""
    labels = column.unique()
    _refuse_error_values(cells, column, labels)
    dates = artifacts.find_dates(labels)
    if not dates:
        return []
    if column.name == "replicate" and len(dates) == len(labels):
        # Replicates are often labelled with the day of the experiment.
        lines = cells.at(~column.duplicated())
        return [f"every replicate's name is a date ({lines}): {listed(dates, 5)}."]
    raise cells.refusal(column.isin(dates), column.name, artifacts.describe_dates(dates))


def _refuse_error_values(cells: Cells, column: pd.Series, texts: Iterable[str]) -> None:
    if errors := artifacts.find_error_values(texts):
        fault = artifacts.describe_error_values(errors)
        raise cells.refusal(column.isin(errors), column.name, fault)


def as_cells(sheet: Sheet, form: TableForm, columns: pd.DataFrame, numeric: list[str]) -> Cells:
    """Return what `select_columns` gave as `Cells`."""
    numbers = normalize_numbers(sheet, form, columns[numeric]).reset_index(drop=True)
    text = columns.drop(columns=numeric).reset_index(drop=True)
    for name in text.columns.intersection(["gene", "replicate", "output"]):
        # Undoes the apostrophe with which `write_csv` guards a name from a spreadsheet.
        guarded = {k: k[1:] for k in text[name].unique() if re.match(r"'[=+\-@]", k)}
        text[name] = text[name].replace(guarded)
    return Cells(sheet.name, pd.concat([numbers, text], axis=1), columns.index)


def select_columns(
    sheet: Sheet, required: list[str], optional: Sequence[str], form: TableForm
) -> tuple[pd.DataFrame, list[str]]:
    """Return the columns to use, under their names, and the names of the others."""
    cells, place = sheet.cells, f"{sheet.name}, line {sheet.cells.index[0]}"
    header = _get_header(sheet)
    measured = "value" in required
    # Its column could be one that the model uses.
    if formulas := [k for k in cells.iloc[0] if k.startswith(artifacts.UNCALCULATED_FORMULA)]:
        raise InputError(f"{place}: {artifacts.describe_error_values(formulas)}")
    for name in required:
        if name not in header:
            raise InputError(
                f"{place}: there is no column {name!r}; the header has {header}. Name the "
                f"columns {', '.join(required)}"
                + ", or give your own names as [data.columns], or set [data] wide" * measured
                + "."
            )
    noise = [name for name in NOISE_COLUMNS if name in header]
    if len(noise) > 1:
        raise InputError(f"{place}: there are both 'variance' and 'sd'. Remove one.")
    used = required + noise + [name for name in optional if name in header]
    for name in used:
        if header.count(name) > 1:
            raise InputError(f"{place}: two columns are named {name!r}. Rename one.")
    chosen_by = [name.lower() for name in form.select or ()]
    ignored = [name for name in header if name and name not in (*used, *chosen_by)]
    for name in ignored:
        if name in _get_listed_columns(form):
            continue
        # Ignoring it would infer a noise level where the user gave one.
        alike = name in _NOISE_SYNONYMS or difflib.get_close_matches(name, NOISE_COLUMNS, 1, 0.7)
        if alike and not noise and measured:
            raise InputError(
                f"{place}: the column {name!r} looks like the noise. Name it 'variance' or "
                "'sd' to use it, or remove it to have the noise inferred."
            )
        # Ignoring it would pool replicates that each have their own activity.
        lacks_replicate = "gene" in required and "replicate" not in header
        if lacks_replicate and groups.REPLICATE_NAME.fullmatch(name):
            raise InputError(
                f"{place}: the column {name!r} looks like the replicate. Name it "
                "'replicate' to give each its own activity, or remove it to pool them."
            )
    return cells.iloc[1:, [header.index(name) for name in used]].set_axis(used, axis=1), ignored


def read_numbers(cells: Cells, column: pd.Series) -> pd.Series:
    """Return a column of text as finite numbers."""
    if (bad := ~(pd.to_numeric(column, errors="coerce").astype(float).abs() < np.inf)).any():
        _refuse_error_values(cells, column, column[bad].unique())
        raise cells.refusal(
            bad,
            column.name,
            f"{column[bad].iloc[0]!r} is not a finite number. Write one such as 1.5 or 2e-3, with "
            "the same decimal mark throughout, or remove the row.",
        )
    # `to_numeric` can be off in the last digit.
    return column.astype(float)


def output_names(cells: Cells, column: pd.Series, outputs: Sequence[str]) -> pd.Series:
    """Return a column of outputs' names in the model's own spelling."""
    names = column.str.lower().map({name.lower(): name for name in outputs})
    # Genes' names may differ only in case.
    names = column.where(column.isin(outputs), names)
    if (unknown := names.isna()).any():
        _refuse_error_values(cells, column, column[unknown].unique())
        word = column[unknown].iloc[0]
        fault = f"the model has no output {word!r}. {suggest(word, outputs)}"
        raise cells.refusal(column == word, column.name, fault)
    return names


def read_variances(cells: Cells, outputs: pd.Series) -> pd.Series:
    """Return each row's variance; NaN throughout an output that has none."""
    name = next((name for name in NOISE_COLUMNS if name in cells.columns), None)
    if name is None:
        return pd.Series(np.nan, outputs.index)
    given = ~cells.columns[name].str.lower().isin(_NO_VALUE)
    if (gaps := ~given & given.groupby(outputs).transform("any")).any():
        raise cells.refusal(
            gaps,
            name,
            f"empty, though other rows of the same {outputs.name} have one. Fill it in, or empty "
            "it in all of them to have that noise level inferred.",
        )
    numbers = read_numbers(cells, cells.columns[name][given])
    if (negative := numbers < 0).any():
        fault = f"{numbers[negative].iloc[0]} is negative. Give zero or more, or remove the row."
        raise cells.refusal(negative, name, fault)
    return (numbers**2 if name == "sd" else numbers).reindex(outputs.index)
