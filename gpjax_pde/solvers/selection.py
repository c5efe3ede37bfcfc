"""Choosing a basis for the data: a product of directions is kept if they can see it.

This runs once, in NumPy, because its shapes depend on the data.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Float

from gpjax_pde.kernels import RBF
from gpjax_pde.normal_form import Part
from gpjax_pde.process import Data, MultiOutputGP, bounding_box
from gpjax_pde.solvers.basis import (
    FLOOR,
    AxisBasis,
    Basis,
    axis_values,
    eigenvectors,
    nodes_for,
    output_parts,
    require_reducible,
    rounded_up,
    scaled_terms,
    term_pairs,
)
from gpjax_pde.solvers.condensing import Condensed, condense

_WEIGHTS_SEEN = 2048


class Ranking:
    """The candidate products, ordered by how well the data see them under any of `gps`.

    Args:
        data: The observations; every variance must be positive.
        gps: The process at each parameter value that the basis must serve.
        margin: The basis serves lengthscales shorter by this factor too.
        floor: The relative variance under which a direction is left out.

    Raises:
        BasisError: If no basis suits the process, or its lengthscale is too short.
    """

    def __init__(
        self,
        data: Data,
        gps: Sequence[MultiOutputGP],
        margin: float = 1.0,
        floor: float = FLOOR,
    ):
        dimension = len(bounding_box(data))
        require_reducible(gps[0], dimension)
        measured, data = list(data), {**data, **gps[0].given}
        parts = {name: [output_parts(gp, name, dimension) for gp in gps] for name in data}
        lengthscales = np.array([cast(RBF, gp.kernel).lengthscales(dimension) for gp in gps])
        if margin != 1:
            lengthscales = np.concatenate([lengthscales, margin * lengthscales])
        self.axes, variances = zip(
            *map(_fit_axis, _reach(data, parts), lengthscales.T, itertools.repeat(floor)),
            strict=True,
        )
        degrees = [2 * (len(axis.directions) - 1) for axis in self.axes]
        condensed = {name: condense(rows, degrees) for name, rows in data.items()}
        self.condensed = {name: condensed[name] for name in measured}
        visibility = sum(
            _visibility(self.axes, rows, name, gps, own)
            for name, rows in condensed.items()
            for own in zip(*parts[name], strict=True)
        )
        prior = np.array([_outer(each) for each in zip(*variances, strict=True)])
        signal = prior * np.resize(visibility, prior.shape)
        importance = signal.max(0)
        for axis in range(importance.ndim):
            importance = np.flip(np.maximum.accumulate(np.flip(importance, axis), axis), axis)
        # Stable, so that of two tied products the one with earlier directions comes first.
        order = np.argsort(-importance, axis=None, kind="stable")
        self.index = np.stack(np.unravel_index(order, importance.shape), axis=1)
        self.neglected = signal.reshape(len(signal), -1)[:, order[::-1]].cumsum(1).max(0)[::-1]

    def size_for(self, tolerance: float) -> int:
        """Return how many products leave out a signal-to-noise ratio of `tolerance` at most."""
        return max(1, int((self.neglected > tolerance).sum()))

    def basis(self, size: int) -> Basis:
        """Return the basis of the `size` most important products."""
        return Basis(self.axes, self.index[:size])


def _fit_axis(
    interval: np.ndarray, lengthscales: np.ndarray, floor: float
) -> tuple[AxisBasis, Float[np.ndarray, "gps k"]]:
    """Return the directions that rise above the floor, and their variance at each lengthscale."""
    # Derivatives need an interval even where the data have a single coordinate.
    half_width = max(np.ptp(interval) / 2, lengthscales.min() / 4)
    spans = 2 * half_width / lengthscales
    # A quarter more takes what the nodes miss from the kernel's rounding down to the floor.
    nodes = rounded_up(nodes_for(1.25 * spans.max()), 16)
    directions, variances = eigenvectors(nodes, spans)
    size = rounded_up(np.flatnonzero(variances.max(0) > floor * nodes).max() + 1, 8)
    basis = AxisBasis(
        float(interval.mean()), float(half_width), directions[:, :size], floor * nodes
    )
    return basis, variances[:, :size]


def _offsets(parts: Sequence[Part], dimension: int) -> Float[np.ndarray, "parts d"]:
    return np.array([[part.shift.get(axis, 0.0) for axis in range(dimension)] for part in parts])


def _reach(data: Data, parts: dict[str, list[list[Part]]]) -> Float[np.ndarray, "d 2"]:
    """Return the box around the rows, and around all the points that they are shifted to."""
    corners = [bounding_box(data).T]
    for name, rows in data.items():
        offsets = _offsets([*itertools.chain(*parts[name])], rows.points.shape[1])
        corners += [corner + offsets for corner in bounding_box({name: rows}).T]
    return np.stack([end(np.concatenate(corners), 0) for end in (np.min, np.max)], axis=1)


def _visibility(
    axes: Sequence[AxisBasis],
    rows: Condensed,
    output: str,
    gps: Sequence[MultiOutputGP],
    parts: Sequence[Part],
) -> np.ndarray:
    """Return Σ (a part applied to a product)² / noise variance, for each gp's part and product.

    A weight that varies counts as its root mean square.
    """
    terms = list(parts[0].operator.terms(len(axes)))
    shape = [axis.directions.shape[1] for axis in axes]
    sums = np.zeros((len(terms), len(terms), *shape))
    # The basis represents both the field where a shifted row reads it, and the shifted field.
    offsets = [0.0, _offsets(parts, len(axes)).mean(0)] if parts[0].shift else [0.0]
    for (points, weights), offset in itertools.product(rows.batches(), offsets):
        values = axis_values(axes, points + offset, terms)
        for a, b in term_pairs(len(terms)):
            operands: list[Any] = [weights[0], [0]]
            for axis, (left, right) in enumerate(zip(values[a], values[b], strict=True), start=1):
                operands += [left * right, [0, axis]]
            sums[a, b] += np.einsum(*operands, range(1, len(axes) + 1), optimize=True)
            sums[b, a] = sums[a, b]
    weights = np.array(
        list(map(scaled_terms, gps, [output] * len(gps), parts, [terms] * len(gps), strict=True))
    )
    if parts[0].weight is not None:
        some = rows.rows.points[:: 1 + len(rows.rows) // _WEIGHTS_SEEN]
        sizes = [np.mean(np.square(jax.vmap(cast(Any, part.weight))(some))) for part in parts]
        weights = weights * np.sqrt(sizes)[:, None]
    return np.einsum("ga,gb,ab...->g...", weights, weights, sums)


def _outer(vectors: Sequence[np.ndarray]) -> np.ndarray:
    return functools.reduce(np.multiply.outer, vectors)
