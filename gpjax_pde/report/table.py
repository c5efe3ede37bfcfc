"""The table of estimates as text, for the terminal and the report alike."""

import math
from collections.abc import Mapping
from typing import Any

_COLUMNS = {
    "estimate": ("estimate", ".5g"),
    "mean": ("mean", ".4g"),
    "sd": ("sd", ".3g"),
    "q05": ("5%", ".4g"),
    "q95": ("95%", ".4g"),
    "ess_bulk": ("bulk ESS", ".0f"),
    "ess_tail": ("tail ESS", ".0f"),
    "r_hat": ("R-hat", ".3f"),
}


def estimates(
    summary: dict[str, Any], truth: Mapping[str, float] | None = None
) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows for a summary's free parameters."""
    parameters = summary["parameters"]
    keys = [key for key in _COLUMNS if key in next(iter(parameters.values()), {})]
    rows = [[name, *(_text(row, key) for key in keys)] for name, row in parameters.items()]
    headings = ["parameter", *(_COLUMNS[key][0] for key in keys)]
    if truth:
        headings.append("true")
        rows = [[*row, f"{truth[row[0]]:.4g}" if row[0] in truth else ""] for row in rows]
    return headings, rows


def _text(row: Mapping[str, float], key: str) -> str:
    """Give a value far from zero the digits in which its interval's ends differ."""
    value, width = row[key], row["q95"] - row["q05"]
    if key in ("estimate", "mean", "q05", "q95") and 0 < 100 * width < abs(value) < math.inf:
        return f"{value:.{3 + int(math.log10(abs(value) / width))}g}"
    return format(value, _COLUMNS[key][1])
