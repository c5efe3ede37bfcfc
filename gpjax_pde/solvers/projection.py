"""A field in terms of a basis's coefficients, at one value of its parameters."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gpjax_pde.kernels import RBF, Points
from gpjax_pde.normal_form import Part, moved
from gpjax_pde.operators import Scalar
from gpjax_pde.process import Data, MultiOutputGP, Observations, count_rows
from gpjax_pde.solvers.base import Conditional
from gpjax_pde.solvers.basis import Basis, output_parts
from gpjax_pde.solvers.latent import Expansion, LinearLink, Link
from gpjax_pde.solvers.linalg import Matrix, triangular_inverse, weighted_gram

BYTES_A_FEATURE = 8 * 32
"""Of a kept row, with the copies for each operator term, the gradient and a second chain."""


class Projection(eqx.Module):
    """The field over its amplitude is Σ w_r φ_r, where w = root z ~ N(0, P) and z ~ N(0, I)."""

    gp: MultiOutputGP
    basis: Basis
    lengthscales: Array
    roots: list[Array]
    whiteners: list[Array]
    """Each axis's own Cholesky factor, and its inverse."""
    loadings: list[Array]
    """Along each axis, those of its share of z."""

    def __init__(self, gp: MultiOutputGP, basis: Basis):
        self.gp, self.basis = gp, basis
        self.lengthscales = cast(RBF, gp.kernel).lengthscales(len(basis.axes))
        factors = [axis.root(self.lengthscales[at]) for at, axis in enumerate(basis.axes)]
        self.roots = [root for root, _ in factors]
        self.whiteners = list(map(triangular_inverse, self.roots))
        self.loadings = [own @ W.T for (_, own), W in zip(factors, self.whiteners, strict=True)]

    def root(self) -> Matrix:
        """Return the Cholesky factor of P."""
        return _products(self.basis.index, self.roots)

    def precision(self) -> tuple[Matrix, Scalar]:
        """Return P⁻¹, and half its log determinant."""
        blocks = _products(self.basis.members, self.whiteners)
        log_whitener: Any = sum(
            jnp.log(jnp.diag(whitener)) @ _one_hot(index, whitener).sum(0)
            for whitener, index in zip(self.whiteners, self.basis.index.T, strict=True)
        )
        return self._block_diagonal(weighted_gram(blocks, jnp.ones(blocks.shape[:2]))), log_whitener

    def features(self, output: str, points: Any) -> Float[Array, "size n"]:
        """Return the covariance of z with an output.

        The coefficients are linear functionals of the field itself, so this holds outside the
        basis's box too, where its polynomials would diverge.
        """
        parts = output_parts(self.gp, output, points.shape[1])
        total = sum(self._features(part, jnp.asarray(points)) for part in parts)
        return cast(RBF, self.gp.kernel).amplitude * total

    def transport(self, shift: Mapping[int, Any]) -> Matrix:
        """Return the map from w to the expected w of the shifted field."""
        result = jnp.ones(())
        for at, (axis, index) in enumerate(zip(self.basis.axes, self.basis.index.T, strict=True)):
            if at not in shift:
                result = result * (index[:, None] == index[None])
                continue
            shifted = axis.loadings(self.lengthscales[at], axis.offsets + shift[at])
            along = (shifted @ axis.directions).T @ self.loadings[at] @ self.whiteners[at]
            select = _one_hot(index, along)
            result = result * (select @ along @ select.T)
        return result

    def _features(self, part: Part, points: Points) -> Array:
        shifted = moved(points, part.shift)

        @functools.cache
        def along(at: int, order: int) -> Array:
            axis = self.basis.axes[at]
            own = axis.loadings(self.lengthscales[at], shifted[:, at] - axis.centre, order)
            cross = self.loadings[at].T @ own
            return _one_hot(self.basis.index[:, at], cross) @ cross

        total: Any = sum(
            math.prod(itertools.starmap(along, enumerate(orders)), start=coefficient)
            for orders, coefficient in part.operator.terms(points.shape[1]).items()
        )
        return total if part.weight is None else total * jax.vmap(part.weight)(points)[None]

    def _block_diagonal(self, blocks: Array) -> Matrix:
        corners, size = jnp.stack([self.basis.starts] * 2, axis=1), len(self.basis)
        layout = jax.lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
        blank = jnp.zeros((size, size))
        return jax.lax.scatter_add(blank, corners, blocks, layout, mode="promise_in_bounds")


class ProjectedConditional(Conditional):
    """The exact process given z, averaged over its posterior N(mean, rootᵀ root)."""

    gp: MultiOutputGP
    projection: Projection
    mean: Array
    root: Matrix

    def project(self, output: str, points: Points) -> tuple[Array, Array, Array]:
        explained = self.projection.features(output, points)
        return self.mean @ explained, explained, self.root @ explained


class FieldExpansion(Expansion):
    """A basis with the rows kept, for noise that no fixed sums describe."""

    basis: Basis
    data: dict[str, Observations]
    used: np.ndarray

    def __init__(self, data: Data, basis: Basis):
        self.basis, self.data, self.used = basis, dict(data), np.ones((1, count_rows(data)), bool)

    @property
    def size(self) -> int:
        return len(self.basis)

    def link(self, gp: MultiOutputGP) -> Link:
        projection, data = Projection(gp, self.basis), sorted(self.data.items())
        means = [jnp.broadcast_to(gp.mean(name, rows.points), len(rows)) for name, rows in data]
        features = [projection.features(name, rows.points).T for name, rows in data]
        return LinearLink(jnp.concatenate(means)[None], jnp.concatenate(features)[None])

    def condition(self, gp: MultiOutputGP, mean: Array, root: Array) -> Conditional:
        return ProjectedConditional(gp, Projection(gp, self.basis), mean[0], root[0])


def _products(index: Array | np.ndarray, factors: Sequence[Array]) -> Float[Array, "*b r r"]:
    """Return the axes' factors multiplied together, between each pair of `index`."""
    result = jnp.ones(())
    for axis, factor in enumerate(factors):
        select = _one_hot(index[..., axis], factor)
        result = result * (select @ factor @ select.mT)
    return result


def _one_hot(index: Array | np.ndarray, factor: Array) -> Array:
    """Return a matrix that selects, since the gradient of indexing is a slow scatter."""
    return (index[..., None] == jnp.arange(len(factor))).astype(factor.dtype)
