"""Standing a small grid of weighted points in for any number of rows.

All that the reduced solver needs of the rows are weighted sums of polynomials. Interpolating a
polynomial on enough nodes is exact, so each row's weight can be handed to the nodes instead.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.polynomial import chebyshev

from gpjax_pde.process import Observations

_POINTS_AT_ONCE = 2048
_LONGEST_GRID = 20_000


class Condensed(NamedTuple):
    """Points at which a polynomial's weighted sums are those at the rows."""

    rows: Observations
    centre: float
    """The values' weighted mean."""
    points: Float[np.ndarray, "m d"]
    weights: Float[np.ndarray, "2 m"]
    """In place of 1 / variance, and of (value - centre) / variance. They may be negative."""

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield some points and their weights, so that memory does not grow with their number."""
        for start in range(0, len(self.points), _POINTS_AT_ONCE):
            part = slice(start, start + _POINTS_AT_ONCE)
            yield self.points[part], self.weights[:, part]


def condense(rows: Observations, degrees: Sequence[int]) -> Condensed:
    """Condense the rows for polynomials up to each axis's degree. Few rows stand for themselves."""
    centre = float(np.average(rows.values, weights=1 / rows.variances))
    weights = np.stack([np.ones(len(rows)), rows.values - centre]) / rows.variances
    whole = Condensed(rows, centre, rows.points, weights)
    axes = [_Axis(np.unique(x), n + 1) for x, n in zip(rows.points.T, degrees, strict=True)]
    if 2 * math.prod(len(axis.nodes) for axis in axes) > len(rows):
        return whole
    sizes = [len(axis.distinct) for axis in axes]
    on_grid = math.prod(sizes) <= 2 * len(rows) and max(sizes) <= _LONGEST_GRID
    sums = _of_grid(whole, axes) if on_grid else _of_scattered(whole, axes)
    weights = _along_axes(sums, [axis.to_nodes() for axis in axes])
    points = np.stack(np.meshgrid(*(axis.nodes for axis in axes), indexing="ij"), axis=-1)
    return Condensed(rows, centre, points.reshape(-1, len(axes)), weights.reshape(2, -1))


class _Axis:
    """Chebyshev nodes, or the rows' own coordinates if there are no more of those."""

    def __init__(self, distinct: np.ndarray, most: int):
        self.distinct, self.nodes, self.own = distinct, distinct, len(distinct) <= most
        self.centre, self.half_width = (distinct[0] + distinct[-1]) / 2, np.ptp(distinct) / 2
        if not self.own:
            self.nodes = self.centre + self.half_width * chebyshev.chebpts1(most)

    def functions(self, x: np.ndarray) -> Float[np.ndarray, "nodes n"]:
        if self.own:
            return (self.nodes[:, None] == x).astype(float)
        return chebyshev.chebvander(self._scaled(x), len(self.nodes) - 1).T

    def to_nodes(self) -> Float[np.ndarray, "nodes nodes"]:
        """Return the map from the sums of `functions` to the nodes' weights."""
        # Far from the origin the nodes are rounded, so the map is for where they really are.
        return np.linalg.inv(self.functions(self.nodes))

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        return (x - self.centre) / self.half_width


def _of_grid(whole: Condensed, axes: list[_Axis]) -> np.ndarray:
    """Add the weights up in the grid's cells, and then sum along one axis at a time."""
    shape = [len(axis.distinct) for axis in axes]
    places = map(np.searchsorted, (axis.distinct for axis in axes), whole.points.T, strict=True)
    cells = np.ravel_multi_index(tuple(places), shape)
    table = np.reshape(
        [np.bincount(cells, w, math.prod(shape)) for w in whole.weights], [2, *shape]
    )
    return _along_axes(table, [axis.functions(axis.distinct) for axis in axes])


def _of_scattered(whole: Condensed, axes: list[_Axis]) -> np.ndarray:
    def times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left[:, None] * right).reshape(-1, left.shape[-1])

    sums = np.zeros([2, *(len(axis.nodes) for axis in axes)])
    for points, weights in whole.batches():
        *first, last = map(_Axis.functions, axes, points.T, strict=True)
        sums += (functools.reduce(times, first, weights) @ last.T).reshape(sums.shape)
    return sums


def _along_axes(table: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    for matrix in matrices:
        table = np.tensordot(table, matrix, (1, 1))
    return table
