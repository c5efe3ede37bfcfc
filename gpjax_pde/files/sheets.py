"""The text of a table's cells, from a CSV file, a workbook or a DataFrame."""

import csv
import itertools
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gpjax_pde.conversion import to_float_array
from gpjax_pde.errors import InputError, listed, suggest
from gpjax_pde.files.schema import TableForm
from gpjax_pde.files.workbooks import read_worksheets
from gpjax_pde.limits import require_rows

_SEPARATORS = ",;\t"
_TITLE_LINES = 100
_UNSUPPORTED_FORMATS = {
    ".xls": "an Excel 97-2003 workbook",
    ".xlsb": "an Excel binary workbook",
    ".ods": "an OpenDocument spreadsheet",
    ".numbers": "an Apple Numbers document",
    **dict.fromkeys((".gz", ".bz2", ".xz", ".zst"), "a compressed file"),
    **dict.fromkeys((".zip", ".7z", ".rar", ".tar", ".tgz"), "an archive"),
    **dict.fromkeys(
        (".parquet", ".feather", ".h5", ".hdf5", ".nc", ".npy", ".npz", ".mat", ".pkl", ".rds"),
        "a binary data file",
    ),
}


class Sheet(NamedTuple):
    """Stripped text by line number, without blank rows. The first row is the header."""

    name: str
    cells: pd.DataFrame
    separator: str = ""


def read_sheet(
    source: Path | pd.DataFrame,
    form: TableForm,
    wanted: Collection[str],
    coordinate_names: Collection[str] = (),
) -> Sheet:
    """Read a table whose header is the first row with the most of the `wanted` lower-case names.

    A DataFrame's header counts as line 1. In its columns with the lower-case `coordinate_names`,
    datetimes and durations become seconds.
    """
    if isinstance(source, pd.DataFrame):
        require_rows(len(source), "the DataFrame")
        frame = source.reset_index(drop=not any(source.index.names), allow_duplicates=True)
        for index, (name, column) in enumerate(frame.items()):
            is_coordinate = str(name).strip().lower() in coordinate_names
            if is_coordinate and pd.api.types.infer_dtype(column).startswith(("date", "timedelta")):
                frame.isetitem(index, to_float_array(column))
        header = pd.DataFrame([list(frame.columns)], dtype=object)
        rows = frame.astype(object).set_axis(header.columns, axis=1)
        return _sheet("the DataFrame", pd.concat([header, rows]), 0)
    try:
        if source.suffix.lower() in (".xlsx", ".xlsm"):
            return _workbook(source, form, wanted)
        # Some instruments export tab-separated text with the suffix .xls.
        if source.suffix.lower() != ".xls":
            _refuse_unsupported_format(source)
        return _text(source, form, wanted)
    except OSError as error:
        raise InputError(
            f"{source}: cannot read the data ({error.strerror}). Correct [data] path, or pass "
            "--data."
        ) from None


def _refuse_unsupported_format(path: Path) -> None:
    if description := _UNSUPPORTED_FORMATS.get(path.suffix.lower()):
        raise InputError(
            f"{path}: this is {description} ({path.suffix}), which is not supported. Extract or "
            "save the table as an uncompressed CSV file or as xlsx."
        ) from None


def _text(path: Path, form: TableForm, wanted: Collection[str]) -> Sheet:
    with path.open("rb") as raw:
        ends = sum(chunk.count(b"\n") for chunk in iter(lambda: raw.read(2**20), b""))
    require_rows(ends - 1, path)
    try:
        with path.open(encoding=form.encoding or "utf-8-sig", newline="") as file:
            lines = list(itertools.islice(file, _TITLE_LINES))
            headers = {
                separator: _header(
                    (next(csv.reader([k], delimiter=separator)) for k in lines), wanted
                )
                for separator in _SEPARATORS
            }
            separator = max(headers, key=lambda each: headers[each][0])
            file.seek(0)
            for _ in range(title := headers[separator][1]):
                file.readline()
            # With no header declared, pandas refuses a long row instead of making an index of it.
            cells = pd.read_csv(
                file, sep=separator, header=None, dtype=str, na_filter=False, skip_blank_lines=False
            )
    except UnicodeError:
        _refuse_unsupported_format(path)
        raise InputError(
            f"{path}: this is not {form.encoding or 'UTF-8'} text. Save the table as CSV in UTF-8 "
            'or as xlsx, or give its [data] encoding, such as "cp1252" or "utf-16".'
        ) from None
    except pd.errors.EmptyDataError:
        raise InputError(f"{path}: there is no header. Add one, and then the rows.") from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(
            f"{path}: {str(error).strip()}, counting the header as line 1. Give every row the "
            "header's columns, and quote any cell that holds the separator."
        ) from None
    return _sheet(str(path), cells, title)._replace(separator=separator)


def _workbook(path: Path, form: TableForm, wanted: Collection[str]) -> Sheet:
    sheets = read_worksheets(path)
    if form.sheet is not None:
        if form.sheet not in sheets:
            hint = suggest(form.sheet, map(str, sheets))
            raise InputError(f"{path}: [data] sheet is {form.sheet!r}, which it lacks. {hint}")
        sheets = {form.sheet: sheets[form.sheet]}
    headers = {k: _header(v.head(_TITLE_LINES).values, wanted) for k, v in sheets.items() if v.size}
    if not headers:
        raise InputError(f"{path}: there is no header. Add one, and then the rows.")
    most = max(count for count, _ in headers.values())
    name, *others = (name for name, (count, _) in headers.items() if count == most)
    if others and most:
        raise InputError(
            f"{path}: the sheets {listed([name, *others])} all have such a table. Name one as "
            "[data] sheet."
        )
    return _sheet(str(path), sheets[name].iloc[headers[name][1] :], headers[name][1])


def _header(rows: Iterable[Sequence[object]], wanted: Collection[str]) -> tuple[int, int]:
    """Return how many of `wanted` the best row has, and how many rows are above it."""
    counts = [len({str(cell).strip().lower() for cell in row} & set(wanted)) for row in rows] or [0]
    return max(counts), counts.index(max(counts))


def _sheet(name: str, cells: pd.DataFrame, title: int) -> Sheet:
    cells = cells.fillna("").apply(lambda column: column.astype(str).str.strip())
    cells = cells.set_axis(pd.RangeIndex(title + 1, title + 1 + len(cells)))
    return Sheet(name, cells[(cells != "").any(axis=1) | (cells.index == title + 1)])
