"""What all the figures share: their size in print, their type and their colours."""

import contextlib
import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from gpjax_pde.errors import listed
from gpjax_pde.files.writing import replacing

WIDTH = 7.0
"""Inches: the text width of a journal's page."""
DPI = 300
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
"""From Okabe and Ito's palette, which stays distinct under colour blindness."""
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.fontsize": 7,
    "legend.frameon": False,
    # Names come from users, and a dollar sign in one is not mathematics.
    "text.parse_math": False,
    # A fixed position spares matplotlib from measuring every tick label to place the title.
    "axes.titley": 1.0,
    # Leaves room for an axis's offset, such as 1e9.
    "axes.titlepad": 11,
}
_MISSING_GLYPH = r"(?s)Glyph (\d+) .*missing from font"


def save_figures(folder: Path, figures: Iterable[tuple[str, Figure]]) -> list[Path]:
    """Write figures/<name>.png for each. Pass a generator, so that they are drawn in this style."""
    paths = []
    with matplotlib.rc_context(STYLE), _summarize_missing_glyphs():
        for name, figure in figures:
            paths.append(folder / "figures" / f"{name}.png")
            with replacing(paths[-1]) as file:
                figure.savefig(file, format="png", dpi="figure", pil_kwargs={"compress_level": 3})
    return paths


@contextlib.contextmanager
def _summarize_missing_glyphs() -> Iterator[None]:
    """Log one message in place of matplotlib's warning for each character that the font lacks."""
    with warnings.catch_warnings(record=True) as records:
        warnings.filterwarnings("always", _MISSING_GLYPH)
        yield
    characters = set()
    for record in records:
        if match := re.match(_MISSING_GLYPH, str(record.message)):
            characters.add(chr(int(match[1])))
        else:
            warnings.showwarning(record.message, record.category, record.filename, record.lineno)
    if characters:
        logging.getLogger(__name__).warning(
            "Warning: the figures show a box for each character that their font lacks: %s. Change "
            "the names, or add a font that has them to font.family in matplotlibrc.",
            listed(sorted(characters)),
        )


def panels(
    rows: int, columns: int, height: float, gap: float = 0.6, right: float = 0.2
) -> tuple[Figure, np.ndarray]:
    """Return a page-wide figure and its grid of axes, each `height` tall and `gap` apart.

    The margins are in inches and fixed, since a layout engine would draw everything twice.
    """
    left, bottom, top, between = 0.6, 0.45, 0.35, 0.72
    total = bottom + top + rows * height + (rows - 1) * between
    width = (WIDTH - left - right - (columns - 1) * gap) / columns
    figure = Figure(figsize=(WIDTH, total), dpi=DPI)
    margins = {
        "left": left / WIDTH,
        "right": 1 - right / WIDTH,
        "bottom": bottom / total,
        "top": 1 - top / total,
        "wspace": gap / width,
        "hspace": between / height,
    }
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins)
    for panel in axes.flat:
        panel.locator_params(nbins=5)
    return figure, axes


def logarithmic(panel: Axes, axes: str) -> None:
    """Put "x", "y" or "xy" on a log scale."""
    for name in axes:
        panel.set(**{f"{name}scale": "log"})
        # The default labels are written as mathematics, which the style turns off.
        labels = {"major_formatter": "{x:g}", "minor_formatter": NullFormatter()}
        getattr(panel, f"{name}axis").set(**labels)


def wrapped(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels, in rows of `columns`."""
    figure, grid = panels(-(-count // columns), columns, height)
    for spare in grid.flat[count:]:
        spare.remove()
    return figure, list(grid.flat[:count])
