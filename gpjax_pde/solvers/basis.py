"""The reduced solver's basis: products of a few functions per axis.

Along each axis the field is represented by its values at Chebyshev nodes, rotated into the
kernel's eigenvectors. Their covariance is formed from the kernel's square root, which resolves
variances far under the rounding error of the kernel itself. Plentiful data can see those.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.polynomial import chebyshev

from gpjax_pde.kernels import RBF
from gpjax_pde.kernels.profiles import GaussianProfile
from gpjax_pde.normal_form import Part, is_differential, parts_of
from gpjax_pde.operators import Orders
from gpjax_pde.process import MultiOutputGP
from gpjax_pde.solvers.linalg import cholesky

MAX_NODES = 640
FLOOR = 1e-22
"""The least variance of a field's coefficient, relative to that of all together."""
_OWN_ROUNDING = 1e-14
_REACH, _SPARE_SOURCES = 5.5, 28
"""The white noise extends this many lengthscales past the interval, on about so many points."""


class BasisError(ValueError):
    """No basis of an affordable size represents the process."""


class AxisBasis(eqx.Module):
    """Polynomials on one interval. Those with even numbers are even about its centre."""

    centre: float
    half_width: float
    directions: Float[np.ndarray, "nodes k"]
    """Each polynomial's values at the nodes; the columns are orthonormal."""
    floor: float
    """Added to each coefficient's prior variance, to keep it clear of rounding errors."""

    @property
    def offsets(self) -> Float[np.ndarray, " nodes"]:
        """The nodes, measured from the centre so that a distant origin costs no precision."""
        return self.half_width * chebyshev.chebpts1(len(self.directions))

    def evaluate(self, x: np.ndarray, order: int) -> Float[np.ndarray, "n k"]:
        """Return each polynomial's `order`-th derivative at the coordinates `x`."""
        nodes = len(self.directions)
        series = to_series(nodes) @ self.directions
        series = chebyshev.chebder(series, order, scl=1 / self.half_width)
        return chebyshev.chebvander((x - self.centre) / self.half_width, len(series) - 1) @ series

    def loadings(self, lengthscale: Array, offsets: Any, order: int = 0) -> Float[Array, "m n"]:
        """Return the weights of m standard normals in a derivative, at offsets from the centre.

        The RBF field is white noise, smoothed by a Gaussian that is narrower by √2.
        """
        sources, weight = _sources(len(self.directions), 2 * self.half_width / lengthscale)
        gaps = offsets[None] - lengthscale * sources[:, None]
        return weight * RBF.factor(lengthscale / 2**0.5, gaps, order)

    def root(self, lengthscale: Array) -> tuple[Float[Array, "k k"], Float[Array, "m k"]]:
        """Return the Cholesky factor of the coefficients' prior covariance, and their loadings."""
        size = self.directions.shape[1]
        own = self.loadings(lengthscale, self.offsets) @ self.directions
        # A stationary kernel leaves even and odd functions uncorrelated.
        kept = (np.add.outer(np.arange(size), np.arange(size)) % 2 == 0).astype(float)
        covariance = own.T @ own * (kept + _OWN_ROUNDING * np.eye(size))
        return cholesky(covariance + self.floor * np.eye(size)), own


class Basis(eqx.Module):
    """Products of one direction per axis.

    With each product it holds every product of earlier directions, so the inverse Cholesky
    factor of its prior covariance is the elementwise product of the axes' own. Products are
    grouped by their parities, which makes that matrix block diagonal.
    """

    axes: tuple[AxisBasis, ...]
    index: Int[np.ndarray, "size d"]
    members: Int[np.ndarray, "groups most d"]
    """For each group, the stretch of `index` from its start, with -1 for other groups' products."""
    starts: Int[np.ndarray, " groups"]

    def __init__(self, axes: Sequence[AxisBasis], index: np.ndarray):
        parity, groups = (index % 2) @ 2 ** np.arange(len(axes)), 2 ** len(axes)
        self.index = index[np.argsort(parity, kind="stable")]
        counts = np.bincount(parity, minlength=groups)
        most = min(rounded_up(max(counts.max(), len(index) / groups * 1.05), 8), len(index))
        self.starts = np.minimum(np.cumsum(counts) - counts, len(index) - most)
        places = self.starts[:, None] + np.arange(most)
        own = np.sort(parity)[places] == np.arange(groups)[:, None]
        self.members = np.where(own[..., None], self.index[places], -1)
        self.axes = tuple(
            dataclasses.replace(axis, directions=axis.directions[:, : rounded_up(last + 1, 8)])
            for axis, last in zip(axes, index.max(0), strict=True)
        )

    def __len__(self) -> int:
        return len(self.index)

    def features(self, points: np.ndarray, terms: Sequence[Orders]) -> list[np.ndarray]:
        """Return, for each mixed derivative, that of every product at every point."""
        return [
            functools.reduce(np.multiply, map(np.take, values, self.index.T, itertools.repeat(1)))
            for values in axis_values(self.axes, points, terms)
        ]


def rounded_up(size: float | np.integer, step: int) -> int:
    """Return a size from a ladder, so that the bases for similar data share their compiled code."""
    step = max(step, 2 ** int(math.log2(size)) // 8)
    return step * math.ceil(size / step)


def require_reducible(gp: MultiOutputGP, dimension: int) -> None:
    """Refuse a process that no basis of polynomials represents."""
    if len(gp.kernels) > 1:
        raise BasisError("there are several fields")
    if not isinstance(gp.kernel, RBF) or gp.kernel.axes is not None:
        raise BasisError("the kernel is not one RBF product over all axes")
    for name in gp.names:
        if not all(is_differential(part.operator) for part in output_parts(gp, name, dimension)):
            raise BasisError(f"{name} takes more than derivatives and shifts")


def output_parts(gp: MultiOutputGP, output: str, dimension: int) -> list[Part]:
    """Return the parts of the operator that an output applies to the only field."""
    (operator,) = gp.operators(output).values()
    return parts_of(operator, dimension)


def term_pairs(terms: int) -> list[tuple[int, int]]:
    """Return each pair a <= b of an operator's terms."""
    return list(itertools.combinations_with_replacement(range(terms), 2))


def nodes_for(span: float) -> int:
    """Return how many Chebyshev nodes represent the kernel over `span` lengthscales."""
    for nodes in range(12 + 4 * int(min(span, MAX_NODES) / 2), MAX_NODES + 1, 4):
        root = _root(nodes, span)
        if abs(to_series(nodes)[-2:] @ root.T @ root).max() < 1e-13:
            return nodes
    raise BasisError("the data span too many lengthscales")


def eigenvectors(
    nodes: int, spans: np.ndarray
) -> tuple[Float[np.ndarray, "nodes nodes"], Float[np.ndarray, "spans nodes"]]:
    """Return the average kernel's eigenvectors at the nodes, and their variance at each span."""
    roots = np.array([_root(nodes, span) for span in spans])
    identity, half = np.eye(nodes), nodes // 2
    directions = np.empty((nodes, nodes))
    for parity, sign in enumerate((1, -1)):
        fold = (identity + sign * identity[::-1])[:, :half] / np.sqrt(2)
        triangle = np.linalg.qr(np.concatenate(roots) @ fold, mode="r")
        directions[:, parity::2] = fold @ np.linalg.svd(triangle).Vh.T
    return directions, ((roots @ directions) ** 2).sum(1)


def _sources(nodes: int, span: Any) -> tuple[Any, Any]:
    """Return a lattice in lengthscales, and the weight that gives its smoothed noise variance 1."""
    count, reach = nodes + _SPARE_SOURCES, span / 2 + _REACH
    spacing = 2 * reach / (count - 1)
    return np.linspace(-1, 1, count) * reach, (spacing * (2 / np.pi) ** 0.5) ** 0.5


def _root(nodes: int, span: float) -> Float[np.ndarray, "m nodes"]:
    sources, weight = _sources(nodes, span)
    gaps = chebyshev.chebpts1(nodes) * span / 2 - sources[:, None]
    return weight * np.exp(GaussianProfile().exponent(gaps * 2**0.5))


def scaled_terms(gp: MultiOutputGP, output: str, part: Part, terms: Sequence[Orders]) -> list[Any]:
    """Return a part's coefficients times the amplitude, in units of the output's noise."""
    coefficients = part.operator.terms(len(terms[0]))
    if set(coefficients) != set(terms):
        raise BasisError(f"{output}'s operator is not the one the basis is for")
    scale = cast(RBF, gp.kernel).amplitude / gp.noise[output]
    return [scale * coefficients[orders] for orders in terms]


def axis_values(
    axes: Sequence[AxisBasis], points: np.ndarray, terms: Sequence[Orders]
) -> list[list[np.ndarray]]:
    """Return, for each mixed derivative, that of each axis's polynomials at the points."""
    values = functools.cache(lambda axis, order: axes[axis].evaluate(points[:, axis], order))
    return [[values(axis, order) for axis, order in enumerate(orders)] for orders in terms]


def to_series(nodes: int) -> Float[np.ndarray, "nodes nodes"]:
    """Return the map from values at the Chebyshev nodes to the coefficients of their series."""
    transform = chebyshev.chebvander(chebyshev.chebpts1(nodes), nodes - 1).T * 2 / nodes
    transform[0] /= 2
    return transform
