"""Figures of the parameters' draws (Niu et al., Figs. 2, 3, 5 and 6)."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from gpjax_pde.report.style import COLOURS, wrapped

Draws = Mapping[str, np.ndarray]

_POINTS_A_TRACE = 500


def densities_figure(draws: Draws, truth: Mapping[str, float]) -> Figure:
    """Draw each marginal posterior, with its 90% interval shaded and any true value dashed."""
    figure, axes = wrapped(len(draws), columns=3, height=1.3)
    for panel, (name, values) in zip(axes, draws.items(), strict=True):
        (x,), density = _smoothed([values.ravel()], bins=200)
        low, high = np.quantile(values, (0.05, 0.95))
        panel.fill_between(
            x, density, where=(low <= x) & (x <= high), color=COLOURS[0], alpha=0.25, lw=0
        )
        panel.plot(x, density, color=COLOURS[0], linewidth=1.2)
        if name in truth:
            panel.axvline(truth[name], color="black", linestyle="--", linewidth=0.8)
        panel.set(xlabel=name, ylabel="density", ylim=(0, None))
    return figure


def traces_figure(draws: Draws, diverging: np.ndarray) -> Figure:
    """Draw each chain in its own colour, with a tick below each divergence."""
    figure, axes = wrapped(len(draws), columns=2, height=1.0)
    length = diverging.shape[1]
    shown = np.arange(0, length, -(-length // _POINTS_A_TRACE))
    for panel, (name, values) in zip(axes, draws.items(), strict=True):
        for chain, colour in zip(values, itertools.cycle(COLOURS)):
            panel.plot(shown, chain[shown], color=colour, linewidth=0.35, alpha=0.7)
        at = np.nonzero(diverging)[1]
        panel.plot(at, np.zeros(len(at)), "|", color="black", transform=panel.get_xaxis_transform())
        panel.set(xlabel="draw", ylabel=name, xlim=(0, length))
    return figure


def joint_figure(draws: Draws, names: Sequence[str], truth: Mapping[str, float]) -> Figure:
    """Draw each pair of `names`, with the contours that hold 50% and 90% of the posterior."""
    pairs = list(itertools.combinations(names, 2))
    figure, axes = wrapped(len(pairs), columns=3, height=1.65)
    for panel, pair in zip(axes, pairs, strict=True):
        x, y = (draws[name].ravel() for name in pair)
        every = -(-len(x) // 2000)
        panel.plot(x[::every], y[::every], ".", color=COLOURS[0], markersize=2, alpha=0.3, mew=0)
        if x.std() > 0 and y.std() > 0:
            centres, density = _smoothed([x, y], bins=60)
            ordered = np.sort(density, axis=None)
            levels = ordered[
                np.searchsorted(ordered.cumsum(), np.array([0.1, 0.5]) * ordered.sum())
            ]
            panel.contour(*centres, density.T, np.unique(levels), colors="black", linewidths=0.7)
            panel.set_title(f"correlation {np.corrcoef(x, y)[0, 1]:.2f}")
        if set(pair) <= set(truth):
            panel.plot(
                *(truth[name] for name in pair), "+", color=COLOURS[1], markersize=9, mew=1.5
            )
        panel.set(xlabel=pair[0], ylabel=pair[1])
    return figure


def _smoothed(samples: Sequence[np.ndarray], bins: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return a binned kernel density estimate, reflected at the ends so that none leaks past 0."""
    ranges = [tuple(np.quantile(each, (0.0005, 0.9995))) for each in samples]
    density, edges = np.histogramdd(samples, bins, ranges, density=True)
    # Silverman's rule, on the interquartile range so that a long tail does not blur the peak.
    spreads = [np.ptp(np.quantile(each, (0.25, 0.75))) / 1.35 for each in samples]
    bandwidths = np.array(spreads) * len(samples[0]) ** (-1 / (len(samples) + 4))
    widths = np.array([each[1] - each[0] for each in edges])
    centres = [(each[1:] + each[:-1]) / 2 for each in edges]
    return centres, gaussian_filter(density, bandwidths / widths, mode="reflect")
