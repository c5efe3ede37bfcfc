"""Figures of the transcription model: the activity, the genes' fits, and their rates."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpjax_pde.files.results import Field
from gpjax_pde.files.tables import Table
from gpjax_pde.inference.verdict import Summaries
from gpjax_pde.models.transcription import Transcription
from gpjax_pde.noise import Noise
from gpjax_pde.process import Observations
from gpjax_pde.regulation import GENE, REPLICATE, TIME
from gpjax_pde.report.style import COLOURS, logarithmic, panels, wrapped

GENES_A_PAGE = 24
_NAMED_GENES = 40


def activity_figure(field: Field, table: Table) -> Figure:
    """Draw each replicate's activity, with the truth if it is known."""
    count = len(table.replicates)
    figure, axes = wrapped(count, columns=min(count, 3), height=1.6)
    reach = (field.mean - 2.2 * field.sd).min(), (field.mean + 2.2 * field.sd).max()
    for at, (panel, name) in enumerate(zip(axes, table.replicates, strict=True)):
        own = field.points[:, REPLICATE] == at
        _band(panel, field, own, COLOURS[at % len(COLOURS)])
        if table.true_activity is not None:
            times = field.points[own, TIME]
            panel.plot(times, table.true_activity(times)[:, at], "--", color="black", linewidth=0.8)
        panel.update_datalim([(field.points[0, TIME], end) for end in reach])
        panel.set(xlabel="t", ylabel="activity f", title=f"replicate {_short(name)}" * (count > 1))
    return figure


def gene_figures(
    field: Field, rows: Observations, noise: Noise, titles: Sequence[str], replicates: Sequence[str]
) -> Iterator[Figure]:
    """Draw each gene's fit under its measurements, a page at a time."""
    levels = np.asarray(noise.level(rows.values))
    for first in range(0, len(titles), GENES_A_PAGE):
        page = titles[first : first + GENES_A_PAGE]
        figure, axes = wrapped(len(page), columns=3 if len(titles) <= 12 else 4, height=1.15)
        for gene, (panel, title) in enumerate(zip(axes, page, strict=True), start=first):
            for (at, name), colour in zip(enumerate(replicates), itertools.cycle(COLOURS)):
                curve, dots = (
                    (P[:, GENE] == gene) & (P[:, REPLICATE] == at)
                    for P in (field.points, rows.points)
                )
                _band(panel, field, curve, colour)
                label = f"replicate {_short(name)}"
                panel.plot(rows.points[dots, TIME], levels[dots], ".", c=colour, ms=3, label=label)
            panel.set_xlabel("t")
            panel.set_title(_short(title, 32), pad=3)
        if 1 < len(replicates) <= len(COLOURS):
            figure.legend(handles=axes[0].get_legend_handles_labels()[0], **_LEGEND)
        yield figure


def rates_figure(
    model: Transcription,
    summaries: Summaries,
    fixed: Mapping[str, float],
    truth: Mapping[str, float],
) -> Figure:
    """Draw each gene's rates with their 90% intervals, one panel for each kind of rate."""
    count = len(model.genes)
    figure, grid = panels(1, len(model.rates), 0.5 + 0.14 * min(count, _NAMED_GENES), gap=0.25)
    figure.subplots_adjust(left=0.16)
    size = 3.5 if count <= _NAMED_GENES else 1.0
    for panel, rate in zip(grid[0], model.rates, strict=True):
        names = [f"{rate}[{gene}]" for gene in model.genes]
        rows = [summaries.get(name, {}) for name in names]
        low, high = ([row.get(key, np.nan) for row in rows] for key in ("q05", "q95"))
        panel.hlines(range(count), low, high, color=COLOURS[0], linewidth=size / 3)
        centres = [row.get("q50", row.get("estimate", np.nan)) for row in rows]
        panel.plot(centres, range(count), "o", color=COLOURS[0], markersize=size)
        for values, marker, colour in ((fixed, "s", "0.4"), (truth, "x", COLOURS[1])):
            marks = [values.get(name, np.nan) for name in names]
            panel.plot(marks, range(count), marker, color=colour, markersize=size, mew=size / 4)
        if panel.dataLim.x0 > 0 and panel.dataLim.x1 > 30 * panel.dataLim.x0:
            logarithmic(panel, "x")
        panel.set(xlabel=rate, ylim=(count - 0.5, -0.5), yticks=[])
    if count <= _NAMED_GENES:
        grid[0, 0].set_yticks(range(count), [_short(gene) for gene in model.genes])
    else:
        grid[0, 0].set_ylabel("genes, in the table's order")
    return figure


_LEGEND: dict = {"loc": "upper right", "ncols": 6, "borderaxespad": 0, "handletextpad": 0}


def _band(panel: Axes, field: Field, chosen: np.ndarray, colour: str) -> None:
    times, mean, sd = field.points[chosen, TIME], field.mean[chosen], field.sd[chosen]
    panel.fill_between(times, mean - 2 * sd, mean + 2 * sd, color=colour, alpha=0.22, linewidth=0)
    panel.plot(times, mean, color=colour, linewidth=1)


def _short(name: str, most: int = 13) -> str:
    return name if len(name) <= most else name[: most - 1] + "…"
