"""The cell values of an xlsx workbook, with errors and uncalculated formulas kept visible."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from gpjax_pde.errors import InputError
from gpjax_pde.files.artifacts import UNCALCULATED_FORMULA


def read_worksheets(path: Path) -> dict[str, pd.DataFrame]:
    """Return the values of each worksheet, with None for an empty cell.

    `pandas.read_excel` returns an error value, or a formula without a stored value, as an empty
    cell. Here they become text such as `#DIV/0! in cell C2`, which a used column refuses.
    """
    worksheets: dict[str, list[list[Any]]] = {}
    formulas: dict[tuple[str, int, int], Any] = {}
    try:
        for title, row_index, cells in _iterate_rows(path, data_only=False):
            worksheets.setdefault(title, []).append([_get_value(cell) for cell in cells])
            for index, cell in enumerate(cells):
                if cell.data_type == "f":
                    formulas[title, row_index, index] = None
        # openpyxl returns either the formulas or their stored values, so formulas need two passes.
        for title, row_index, cells in _iterate_rows(path, data_only=True) if formulas else ():
            for index, cell in enumerate(cells):
                if (title, row_index, index) in formulas:
                    formulas[title, row_index, index] = cell
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{path}: not a whole workbook ({error}). Save it again as xlsx."
        ) from None
    # XlsxWriter does not calculate formulas either, but stores 0 for every one.
    has_placeholders = len(formulas) > 1 and all(cell.value == 0 for cell in formulas.values())
    for (title, row_index, index), cell in formulas.items():
        # A formula whose result is the empty string has no value, but has a string type.
        if has_placeholders or (cell.value is None and cell.data_type == "n"):
            worksheets[title][row_index][index] = (
                f"{UNCALCULATED_FORMULA} in cell {cell.coordinate}"
            )
        else:
            worksheets[title][row_index][index] = _get_value(cell)
    # Rows end at their last cell, so they are padded to one length.
    return {
        title: pd.DataFrame(list(itertools.zip_longest(*rows)), dtype=object).T
        for title, rows in worksheets.items()
    }


def _iterate_rows(path: Path, *, data_only: bool) -> Iterator[tuple[str, int, tuple[Any, ...]]]:
    # Imported here, so that reading a CSV file does not pay for it.
    import openpyxl

    # openpyxl warns about styles and extensions that do not affect the values.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        workbook = openpyxl.load_workbook(
            file, read_only=True, data_only=data_only, keep_links=False
        )
        with contextlib.closing(workbook):
            for worksheet in workbook.worksheets:
                # Some programs store wrong dimensions, which would truncate the rows.
                worksheet.reset_dimensions()
                for row_index, cells in enumerate(worksheet.rows):
                    yield worksheet.title, row_index, cells


def _get_value(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "e" and value not in ("#N/A", None):
        return f"{value} in cell {cell.coordinate}"
    # A label such as replicate 1 may be stored as 1.0.
    return int(value) if isinstance(value, float) and value.is_integer() else value
