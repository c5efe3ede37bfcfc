"""What the command line prints. Imports no JAX."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpjax_pde.errors import escape_control_characters

Rows = tuple[list[str], list[list[str]]]
"""Headings, and the rows under them."""

_ROWS_SHOWN = 60


class _EscapingConsole(Console):
    """Escapes the control characters, newlines included, in every string and table cell."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escape_control_characters(text), **options)


def show(tables: Sequence[Rows], lines: Iterable[str] = ()) -> Console:
    """Print tables, and then lines of plain text."""
    # Wide, so that a narrow terminal wraps lines and no number is cut short.
    console = _EscapingConsole(
        markup=False, highlight=False, emoji=False, width=1000, soft_wrap=True
    )
    for headings, rows in tables:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for at, heading in enumerate(headings):
            table.add_column(heading, justify="right" if at else "left")
        for row in rows[:_ROWS_SHOWN]:
            table.add_row(*row)
        if rows:
            console.print(table)
        if len(rows) > _ROWS_SHOWN:
            console.print(f"summary.json has {len(rows) - _ROWS_SHOWN} more.")
    for line in lines:
        console.print(line)
    return console


def show_run(summary: dict[str, Any], tables: Sequence[Rows], last: str) -> None:
    """Print the outcome of a fit."""
    console = show(tables)
    if "log_likelihood" not in summary:
        console.print(f"Divergences: {summary['divergences']}")
    elif summary["data"]["rows"]:
        console.print(f"Log likelihood: {summary['log_likelihood']:.4f}")
    if checks := summary.get("leave_one_out"):
        each = (f"{row['coverage_90']:.0%} of {name}" for name, row in checks["outputs"].items())
        console.print(
            f"Leave-one-out score: {checks['score']:.1f} ± {checks['standard_error']:.1f}. "
            f"The 90% intervals hold {', '.join(each)}."
        )
        shapes = [row["max_pareto_k"] for row in checks["outputs"].values()]
        if not any(map(math.isnan, shapes)):
            console.print(f"Largest Pareto k: {max(shapes):.2f}")
    console.print(f"Solver: {summary['solver']['name']}.", *summary["solver"]["decisions"])
    for note in summary["notes"]:
        console.print(f"Note: {note}")
    for warning in summary["warnings"]:
        console.print(f"Warning: {warning}", style="yellow")
    if not summary["sound"]:
        console.print("Do not trust this result.", *summary["failures"], sep="\n- ", style="red")
    elif checks and not checks["passed"]:
        console.print("The model fails its leave-one-out check: see the warnings.", style="red")
    console.print(last)
