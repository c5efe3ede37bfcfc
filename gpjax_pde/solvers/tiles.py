"""Factorising and inverting a symmetric matrix that is held as the tiles of its lower triangle.

XLA's passes over one large matrix, to join, mask and transpose it, cost more than LAPACK's
arithmetic. Tiles need none of those, and turn most of the arithmetic into matrix products.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jaxtyping import Array

from gpjax_pde.solvers.linalg import cholesky, inverse, solve_lower

Tiles = list[list[Any]]
"""Row i holds the tiles in columns 0 to i."""


def factorise(matrix: Tiles) -> Tiles:
    """Return the Cholesky factor. Of a tile on the diagonal, only the lower triangle is read."""
    factor: Tiles = []
    for i, row in enumerate(matrix):
        own: list[Array] = []
        factor.append(own)
        for j, tile in enumerate(row):
            for left, right in zip(own, factor[j], strict=False):
                tile = tile - left @ right.T
            own.append(cholesky(tile) if i == j else _divided(tile, factor[j][j]))
    return factor


def solve(factor: Tiles, parts: Sequence[Array]) -> list[Array]:
    """Return factor⁻¹ times a vector, in parts like its own."""
    found: list[Array] = []
    for row, part in zip(factor, parts, strict=True):
        rest = part - sum(tile @ each for tile, each in zip(row, found, strict=False))
        found.append(solve_lower(row[-1], rest))
    return found


def solve_transposed(factor: Tiles, parts: Sequence[Array]) -> list[Array]:
    """Return factor⁻ᵀ times a vector, in parts like its own."""
    found = list(parts)
    for j in reversed(range(len(factor))):
        rest = found[j] - sum(found[i] @ factor[i][j] for i in range(j + 1, len(factor)))
        found[j] = solve_lower(factor[j][j], rest, transpose=True)
    return found


def invert(factor: Tiles, given: int = 0) -> Tiles:
    """Return (factor factorᵀ)⁻¹, less the inverse of its first `given` rows of tiles alone.

    This is Takahashi's recurrence. What would cancel in that difference is never added.
    """
    result: Tiles = [[None] * len(row) for row in factor]

    def at(i: int, k: int) -> Array:
        return result[i][k] if k <= i else result[k][i].T

    for j in reversed(range(len(factor))):
        below, corner = range(j + 1, len(factor)), factor[j][j]
        slopes = {k: _divided(factor[k][j], corner, transpose=True) for k in below}
        for i in below:
            result[i][j] = -sum(at(i, k) @ slopes[k] for k in below)
        own = inverse(corner) if j >= given else 0.0
        result[j][j] = own - sum(slopes[k].T @ result[k][j] for k in below)
    return result


def _divided(tile: Array, corner: Array, transpose: bool = False) -> Array:
    """Return tile corner⁻ᵀ, or tile corner⁻¹."""
    # LAPACK's columns are XLA's rows, so both transposes are free unless XLA folds them away.
    solved = solve_lower(corner, jax.lax.optimization_barrier(tile).T, transpose=transpose)
    return jax.lax.optimization_barrier(solved.T)
