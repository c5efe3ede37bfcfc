"""Figures of the outputs over their axes, beside the data."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpjax_pde.files.results import Field
from gpjax_pde.report.style import COLOURS, panels

_SLICES = 4


def fields_figure(fields: Mapping[str, Field], axes: Sequence[str]) -> Figure:
    """Draw each output's mean under its data, and its uncertainty (Niu et al., Figs. 1 and 4)."""
    varying = np.flatnonzero(np.ptp(next(iter(fields.values())).points, axis=0))
    if len(varying) > 2:
        return _slices_figure(fields, axes, varying)
    figure, grid = panels(len(fields), 2, height=2.1, gap=0.65)
    for (left, right), (name, field) in zip(grid, fields.items(), strict=True):
        left.set_title(f"{name}: posterior mean" + " and data" * (field.rows is not None))
        right.set_title(f"{name}: posterior standard deviation")
        if len(varying) == 2:
            _maps(left, right, field, axes, varying)
        else:
            along = int(varying.sum())
            _curves(left, right, field, along, axes[along], name)
    return figure


def residuals_figure(fields: Mapping[str, Field], axes: Sequence[str]) -> Figure:
    """Draw each measured output's leave-one-out residuals along each axis, and their histogram."""
    measured = [
        (name, field.rows.points, field.residuals)
        for name, field in fields.items()
        if field.rows is not None and field.residuals is not None
    ]
    figure, grid = panels(len(measured), len(axes) + 1, height=1.4)
    for (*scatters, histogram), (name, points, residuals) in zip(grid, measured, strict=True):
        finite = residuals[np.isfinite(residuals)]
        reach = max(3.5, 1.05 * abs(finite).max(initial=0))
        for panel, label, coordinates in zip(scatters, axes, points.T, strict=False):
            panel.axhspan(-2, 2, color="0.92", linewidth=0)
            panel.axhline(0, color="0.4", linewidth=0.5)
            panel.plot(coordinates, residuals, ".", color=COLOURS[0], markersize=2.5, alpha=0.7)
            panel.set(xlabel=label, ylabel=f"{name} residual", ylim=(-reach, reach))
        counts, edges = np.histogram(finite, bins=25, range=(-reach, reach))
        density = counts / max(1, len(finite)) / np.diff(edges)
        histogram.stairs(density, edges, fill=True, color=COLOURS[0], alpha=0.5)
        z = np.linspace(-4, 4, 101)
        histogram.plot(z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), color="black", linewidth=0.8)
        histogram.set(xlabel=f"{name} residual", ylabel="density")
    return figure


def _maps(left: Axes, right: Axes, field: Field, axes: Sequence[str], plane: np.ndarray) -> None:
    points = field.points[:, plane]
    colours = _map(left, points, field.mean, _limits(field), "viridis")
    spread = _map(right, points, field.sd, (0, field.sd.max()), "magma_r")
    if field.rows is not None:
        _dots(left, field.rows.points[:, plane], field.rows.values, colours)
    for panel, scale in ((left, colours), (right, spread)):
        panel.figure.colorbar(scale, ax=panel, pad=0.03, fraction=0.13, ticks=MaxNLocator(5))
        panel.set(xlabel=axes[plane[0]], ylabel=axes[plane[1]])


def _slices_figure(fields: Mapping[str, Field], axes: Sequence[str], varying: np.ndarray) -> Figure:
    """Map the first two axes at steps along the last, with any other axis at its middle."""
    figure, grid = panels(2 * len(fields), _SLICES, height=1.15, gap=0.3, right=0.85)
    plane, others = varying[:2], varying[2:]
    for (means, sds), (name, field) in zip(
        grid.reshape(-1, 2, _SLICES), fields.items(), strict=True
    ):
        *middles, steps = (np.unique(field.points[:, axis]) for axis in others)
        chosen = steps[np.linspace(0, len(steps) - 1, _SLICES).round().astype(int)]
        for upper, lower, step in zip(means, sds, chosen, strict=True):
            at = np.array([*(each[len(each) // 2] for each in middles), step])
            own = (field.points[:, others] == at).all(1)
            points = field.points[own][:, plane]
            colours = _map(upper, points, field.mean[own], _limits(field), "viridis")
            spread = _map(lower, points, field.sd[own], (0, field.sd.max()), "magma_r")
            if (rows := field.rows) is not None:
                reach = np.ptp(field.points[:, others], axis=0) / (2 * _SLICES)
                near = (abs(rows.points[:, others] - at) <= reach).all(1)
                _dots(upper, rows.points[near][:, plane], rows.values[near], colours)
            title = ", ".join(f"{axes[k]} = {v:.3g}" for k, v in zip(others, at, strict=True))
            for panel in (upper, lower):
                panel.set(xlabel=axes[plane[0]])
                panel.set_title(title, pad=4)
                panel.tick_params(labelleft=step == chosen[0])
        for row, scale, label in ((means, colours, "mean"), (sds, spread, "sd")):
            row[0].set_ylabel(axes[plane[1]])
            bar = row[-1].inset_axes((1.1, 0, 0.07, 1))
            figure.colorbar(scale, cax=bar, ticks=MaxNLocator(4), label=f"{name}: {label}")
    return figure


def _limits(field: Field) -> tuple[float, float]:
    values = field.mean if field.rows is None else np.concatenate([field.mean, field.rows.values])
    return values.min(), values.max()


def _dots(panel: Axes, points: np.ndarray, values: np.ndarray, colours: ScalarMappable) -> None:
    panel.scatter(
        points[:, 0],
        points[:, 1],
        c=colours.to_rgba(values),
        s=np.clip(4000 / max(1, len(values)), 5, 22),
        edgecolors="white",
        linewidths=0.3 if len(values) > 200 else 0.6,
        clip_on=False,
        zorder=3,
    )


def _map(
    panel: Axes, points: np.ndarray, values: np.ndarray, limits: tuple[float, float], palette: str
) -> ScalarMappable:
    x, y = (np.unique(coordinates) for coordinates in points.T)
    levels = MaxNLocator(24).tick_values(*limits)
    colours = ScalarMappable(Normalize(levels[0], levels[-1]), palette)
    panel.contourf(x, y, values.reshape(len(x), len(y)).T, levels, cmap=palette, norm=colours.norm)
    return colours


def _curves(left: Axes, right: Axes, field: Field, along: int, axis: str, name: str) -> None:
    x, mean, sd = field.points[:, along], field.mean, field.sd
    left.fill_between(x, mean - 2 * sd, mean + 2 * sd, color=COLOURS[0], alpha=0.25, linewidth=0)
    left.plot(x, mean, color=COLOURS[0])
    right.plot(x, sd, color=COLOURS[0])
    if field.rows is not None:
        left.plot(field.rows.points[:, along], field.rows.values, ".", color="black", markersize=3)
    left.set(xlabel=axis, ylabel=f"{name} ± 2 sd")
    right.set(xlabel=axis, ylabel="sd", ylim=(0, None))
