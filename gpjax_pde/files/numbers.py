"""Normalisation of numbers as text: minus signs, thousands separators and decimal marks."""

import pandas as pd

from gpjax_pde.characters import ASCII_TRANSLATION
from gpjax_pde.errors import InputError
from gpjax_pde.files.schema import TableForm
from gpjax_pde.files.sheets import Sheet

_LEADING_DIGITS = r"[+-]?[1-9]\d{0,2}"
_OTHER_MARK = {".": ",", ",": "."}
_UNAMBIGUOUS_SEPARATORS = " '\u2019"


def normalize_numbers(sheet: Sheet, form: TableForm, numbers: pd.DataFrame) -> pd.DataFrame:
    """Return columns of numbers as text that `float` accepts. Invalid cells stay invalid.

    Raises:
        InputError: If the decimal mark is ambiguous, or a point conflicts with decimal commas.
    """
    decimal, marks, numbers = form.decimal, set(), numbers.copy()
    for name, column in numbers.items():
        # One search of the joined text is much faster than a string operation on every cell.
        text = "".join(column.tolist())
        if not text.isascii():
            column = column.str.translate(ASCII_TRANSLATION).str.strip()
            text = "".join(column.tolist())
        separators = [separator for separator in _UNAMBIGUOUS_SEPARATORS if separator in text]
        if "." in text and "," in text:
            for mark in [decimal] if decimal else _OTHER_MARK:
                # A cell such as 1.215,8 determines both marks.
                if column.str.fullmatch(_build_pattern(_OTHER_MARK[mark], rf"[{mark}]\d+")).any():
                    decimal = mark  # type: ignore[assignment]
                    separators.append(_OTHER_MARK[mark])
                    break
        for separator in separators:
            is_grouped = column.str.fullmatch(_build_pattern(separator, r"([.,]\d*)?"))
            column = column.mask(is_grouped, column.str.replace(separator, ""))
            text = "".join(column.tolist())
        marks |= {mark for mark in _OTHER_MARK if mark in text}
        numbers[name] = column
    if (decimal or _infer_decimal_mark(sheet, numbers, marks)) == ".":
        return numbers
    if "." in marks and not (with_point := _find_numbers(numbers, ".")).empty:
        raise InputError(
            f"{_describe_cell(sheet, with_point)} has a point, but the table's decimal mark is a "
            "comma. Use one decimal mark throughout, without thousands separators."
        )
    return numbers.apply(lambda column: column.str.replace(",", "."))


def coerce_numbers(column: pd.Series) -> pd.Series:
    """Return a column of text with either decimal mark as numbers, and NaN for other text."""
    codes, texts = pd.factorize(column)
    texts = texts.str.translate(ASCII_TRANSLATION | {ord(","): "."})
    return pd.Series(pd.to_numeric(texts, errors="coerce")[codes], column.index)


def _build_pattern(separator: str, suffix: str) -> str:
    """Return the regular expression for an integer with a thousands separator, then `suffix`."""
    return rf"{_LEADING_DIGITS}([{separator}]\d{{3}})+{suffix}"


def _infer_decimal_mark(sheet: Sheet, numbers: pd.DataFrame, marks: set[str]) -> str:
    if len(marks) == 2:
        # The majority decides, so that the error names a cell of the minority.
        excess = len(_find_numbers(numbers, ",")) - len(_find_numbers(numbers, "."))
        return "," if excess > 0 or (excess == 0 and sheet.separator == ";") else "."
    mark = next(iter(marks), ".")
    if marks and (mark == "," or sheet.separator == ";"):
        cells = numbers.stack()
        marked = cells[cells.str.contains(mark, regex=False)]
        if marked.str.fullmatch(_build_pattern(mark, "")).all():
            raise InputError(
                f"{_describe_cell(sheet, marked)} may have decimals or thousands. If they are "
                f'decimals, set [data] decimal = "{mark}". If not, save the numbers without '
                "thousands separators."
            )
    return mark


def _find_numbers(numbers: pd.DataFrame, mark: str) -> pd.Series:
    """Return the numeric cells that contain `mark`, indexed by line and column."""
    cells = numbers.stack()
    return cells[cells.str.fullmatch(rf"[\d.,+-]*[{mark}][\d.,eE+-]*")]


def _describe_cell(sheet: Sheet, cells: pd.Series) -> str:
    line, column = cells.index[0]
    return f"{sheet.name}, line {line}, column {column!r}: {cells.iloc[0]!r}"
