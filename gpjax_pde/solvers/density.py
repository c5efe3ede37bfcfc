"""The exact Gaussian log density of rows, with a gradient that goes straight to the kernels."""

import itertools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from gpjax_pde.kernels import Kernel, Points
from gpjax_pde.operators import Scalar
from gpjax_pde.solvers import tiles
from gpjax_pde.solvers.linalg import inner, log_determinant

Block = Kernel | Array
"""A kernel whose gradient has a fast path, or any other kernel's Gram matrix."""
Groups = tuple[range, ...]
"""For each row of tiles, its pieces."""


class System(NamedTuple):
    """Rows in pieces, each of one output."""

    blocks: dict[tuple[int, int], Block]
    """The covariance of each piece with itself and the earlier ones."""
    noise: list[Array]
    residuals: list[Array]


def gram(block: Block, P: Points, Q: Points) -> Array:
    """Return a block as a matrix."""
    return block.gram(P, Q) if isinstance(block, Kernel) else block


def whiten(system: System, points: list[Points], groups: Groups) -> tuple[tiles.Tiles, list[Array]]:
    """Return the Cholesky factor of the covariance, and its inverse times the residuals."""

    def piece(i: int, j: int) -> Array:
        if j > i:
            return jnp.zeros((len(points[i]), len(points[j])))
        matrix = gram(system.blocks[i, j], points[i], points[j])
        return matrix + jnp.diag(system.noise[i]) if i == j else matrix

    factor = tiles.factorise(
        [
            [jnp.block([[piece(i, j) for j in columns] for i in rows]) for columns in groups[:end]]
            for end, rows in enumerate(groups, start=1)
        ]
    )
    parts = [jnp.concatenate([system.residuals[i] for i in rows]) for rows in groups]
    return factor, tiles.solve(factor, parts)


@eqx.filter_custom_jvp
def log_density(system: System, points: list[Points], groups: Groups, given: int) -> Scalar:
    """Return the log density of the rows, given those of the first `given` groups."""
    return _whitened_density(*whiten(system, points, groups), given)


def _whitened_density(factor: tiles.Tiles, whitened: list[Array], given: int) -> Scalar:
    terms = [
        part @ part + log_determinant(row[-1]) + len(part) * math.log(2 * math.pi)
        for row, part in zip(factor[given:], whitened[given:], strict=True)
    ]
    return -0.5 * jnp.stack(terms).sum()


@log_density.def_jvp
def _log_density_jvp(primals: Any, tangents: Any) -> tuple[Scalar, Scalar]:
    """Niu et al.'s eq. 21 with its trace term: 2 d log p / dK = a aᵀ - K⁻¹, for a = K⁻¹ residuals.

    With given rows, it is that of all rows less that of those, with what cancels left out.
    """
    (system, points, groups, given), moved = primals, tangents[0]
    factor, whitened = whiten(system, points, groups)
    precision, places = tiles.invert(factor, given), _places(points, groups)

    def by_piece(parts: list[Array]) -> list[Array]:
        return [parts[group][part] for group, part in places if group < len(parts)]

    of_data = [part * (at >= given) for at, part in enumerate(whitened)]
    a = by_piece(tiles.solve_transposed(factor, of_data))
    prior = by_piece(tiles.solve_transposed(factor[:given], whitened[:given]))
    change = jnp.zeros(())
    for (i, j), block in system.blocks.items():
        (row, own_rows), (column, own_columns) = places[i], places[j]
        weights = a[i][:, None] * a[j] - precision[row][column][own_rows, own_columns]
        if column < given:
            weights += a[i][:, None] * prior[j]
        if row < given:
            weights += prior[i][:, None] * a[j]
        gradient = _weighted_gradient(block, points[i], points[j], weights)
        change += (0.5 if i == j else 1.0) * inner(gradient, moved.blocks[i, j])
        point_tangents = tangents[1][i], tangents[1][j]
        if isinstance(block, Kernel) and any(tangent is not None for tangent in point_tangents):
            _, pullback = jax.vjp(block.gram, points[i], points[j])
            change += (0.5 if i == j else 1.0) * inner(pullback(weights), point_tangents)
        if i == j:
            change += inner((0.5 * jnp.diag(weights), -a[i]), (moved.noise[i], moved.residuals[i]))
    return _whitened_density(factor, whitened, given), change


def _places(points: list[Points], groups: Groups) -> list[tuple[int, slice]]:
    """Return each piece's group, and its rows within that."""
    return [
        (at, slice(*ends))
        for at, group in enumerate(groups)
        for ends in itertools.pairwise([0, *itertools.accumulate(len(points[i]) for i in group)])
    ]


def _weighted_gradient(kernel: Block, P: Points, Q: Points, weights: Array) -> Block:
    """Return the gradient of Σ weights ∘ gram(P, Q) in a block's numbers."""
    return _contracted(kernel, P, Q, weights) if isinstance(kernel, Kernel) else weights


@jax.jit
def _contracted(kernel: Kernel, P: Points, Q: Points, weights: Array) -> Kernel:
    # Evaluating the kernel again is quicker than keeping its intermediate matrices until now.
    P, Q = jax.lax.optimization_barrier((P, Q))
    pair = jax.grad(lambda kernel, p, q, weight: weight * kernel.evaluate(p, q))
    row = jax.vmap(pair, (None, None, 0, 0))
    rows = jax.vmap(jax.vmap(row, (None, 0, None, 0)), (None, 0, None, 0))
    # One reduction computes all the numbers in one pass. XLA vectorises only one this short.
    odd = ((0, len(P) % 2), (0, 0))
    P, weights = jnp.pad(P, odd, "edge"), jnp.pad(weights, odd)
    halves = rows(kernel, P.reshape(2, len(P) // 2, -1), Q, weights.reshape(2, len(P) // 2, -1))
    zeros = jax.tree.map(lambda _: 0.0, kernel)
    folded = jax.lax.reduce(halves, zeros, lambda a, b: jax.tree.map(jnp.add, a, b), (0,))
    return jax.tree.map(jnp.sum, folded)
