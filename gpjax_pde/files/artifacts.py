"""Text that a spreadsheet leaves in place of a cell's content: error values and dates."""

import re
from collections.abc import Iterable

from gpjax_pde.errors import listed

UNCALCULATED_FORMULA = "#FORMULA!"
"""Stands for a formula whose result is not stored in the workbook."""

_ERROR_VALUE = re.compile(r"#N/A|#\S+ in cell [A-Z]+\d+|#[^\W\d_][\w/]*[!?]|Err:\d{3}")
_MONTH = r"(jan|feb|mar|mär|mrz|apr|may|mai|jun|jul|aug|sept?|oct|okt|nov|dec|dez)"
_DATE = re.compile(
    r"(\d{4}([-/])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d)([ T]\d\d?:\d\d.*)?"
    rf"|\d\d?(-|\. ?| ){_MONTH}\.?([- ]\d\d(\d\d)?)?"
    # A spreadsheet writes two digits after the month. Oct-4 and sep-1 are real gene names.
    rf"|{_MONTH}[- ]\d\d",
    re.IGNORECASE,
)


def find_error_values(texts: Iterable[str]) -> list[str]:
    """Return the texts that are error values, such as `#DIV/0!`, or uncalculated formulas."""
    return list(filter(_ERROR_VALUE.fullmatch, texts))


def find_dates(texts: Iterable[str]) -> list[str]:
    """Return the texts that have the form of a date, such as `2-Sep`."""
    return list(filter(_DATE.fullmatch, texts))


def describe_error_values(error_values: list[str]) -> str:
    """Return the cause and the remedy for a non-empty result of `find_error_values`."""
    formulas = [text.split()[-1] for text in error_values if text.startswith(UNCALCULATED_FORMULA)]
    if formulas:
        return (
            f"the formula in cell {listed(formulas, 5)} has no stored value. Recalculate and save "
            "the workbook in a spreadsheet program, or replace the formulas with their values."
        )
    return (
        f"the spreadsheet has an error value: {listed(error_values, 5)}. Correct the formula, or "
        "remove the row."
    )


def describe_dates(dates: list[str]) -> str:
    """Return the cause and the remedy for names that `find_dates` returned."""
    return (
        f"{listed([repr(date) for date in dates], 5)} is a date, not a name. Spreadsheets convert "
        "names such as SEPT2 and 1-2 to dates. Format the cells as text, and enter the names again."
    )
