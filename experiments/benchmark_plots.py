"""The benchmark's figures, from its tables."""

from collections.abc import Iterator

import pandas as pd
from command_benchmarks import COLUMNS
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from timing import Rows

from gpjax_pde.report.style import COLOURS, logarithmic, panels


def figures(tables: dict[str, Rows]) -> Iterator[tuple[str, Figure]]:
    """Yield a figure for each table that has one."""
    drawn = {"commands": _stages, "gradient": _gradients, "scale": _scale, "sampling": _rates}
    for name, draw in drawn.items():
        if tables.get(name):
            yield name, draw(pd.DataFrame(tables[name]))


def _bars(labels: pd.Series) -> tuple[Figure, Axes]:
    figure, ((panel,),) = panels(1, 1, height=0.4 + 0.14 * len(labels))
    panel.set_position([0.34, panel.get_position().y0, 0.62, panel.get_position().height])
    panel.set_yticks(range(len(labels)), labels)
    panel.set_ylim(len(labels) - 0.5, -0.5)
    return figure, panel


def _stages(table: pd.DataFrame) -> Figure:
    figure, panel = _bars(table["case"] + ", " + table["cache"])
    ends = table[list(COLUMNS)].cumsum(axis=1)
    for name, colour in zip(COLUMNS, ("0.6", *COLOURS), strict=True):
        left = ends[name] - table[name]
        panel.barh(table.index, table[name], left=left, color=colour, label=name)
    panel.set(xlabel="seconds")
    figure.legend(loc="upper center", ncols=len(COLUMNS))
    return figure


def _rates(table: pd.DataFrame) -> Figure:
    estimated = table["how"].str.startswith("gradient").map({True: " (estimate)", False: ""})
    figure, panel = _bars(table["case"] + ": " + table["contender"] + estimated)
    panel.plot(table["ESS/s"], table.index, "o", color=COLOURS[0], markersize=4)
    panel.set(xlabel="effective samples per second")
    logarithmic(panel, "x")
    panel.grid(axis="y", color="0.9")
    return figure


def _gradients(table: pd.DataFrame) -> Figure:
    figure, (row,) = panels(1, table["layout"].nunique(), height=2.2)
    names = [name for name in table if name.endswith(" ms") and "," not in name]
    for panel, (layout, own) in zip(row, table.groupby("layout"), strict=True):
        for name, colour in zip(names, COLOURS, strict=False):
            panel.plot(own["rows"], own[name], ".-", color=colour, label=name.removesuffix(" ms"))
        panel.set(xlabel="rows", ylabel="ms for a value and gradient", title=layout)
        logarithmic(panel, "xy")
    row[0].legend()
    return figure


def _scale(table: pd.DataFrame) -> Figure:
    figure, (row,) = panels(1, 3, height=1.6)
    for panel, name in zip(row, ("total", "gradient ms", "peak GB"), strict=True):
        for (layout, own), colour in zip(table.groupby("layout"), COLOURS, strict=False):
            panel.plot(own["rows"], own[name], ".-", color=colour, label=layout)
        logarithmic(panel, "x")
        panel.set(xlabel="rows", ylim=(0, 1.1 * table[name].max()))
        panel.set_ylabel(name.replace("total", "seconds"))
    row[0].legend()
    return figure
