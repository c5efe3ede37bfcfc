"""Cholesky factors, Gaussian integrals, and the inverse that their gradients need."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Matrix = Float[Array, "n n"]


@jax.custom_jvp
def cholesky(matrix: Matrix) -> Matrix:
    """Return the lower factor from the lower triangle alone; NaN unless positive definite."""
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Matrix], tangents: tuple[Matrix]) -> tuple[Matrix, Matrix]:
    # JAX's own rule reads both triangles of the tangent.
    mirrored = jnp.tril(tangents[0]) + jnp.tril(tangents[0], -1).T
    return jax.jvp(cholesky.fun, primals, (mirrored,))


def solve_lower(factor: Matrix, right: Array, *, transpose: bool = False) -> Array:
    """Return factor⁻¹ right, or factor⁻ᵀ right."""
    return jax.scipy.linalg.solve_triangular(factor, right, lower=True, trans=int(transpose))


def log_determinant(factor: Matrix) -> Array:
    """Return log |factor factorᵀ|."""
    return 2 * jnp.log(jnp.diag(factor)).sum()


def inverse(factor: Matrix, leaf: int | None = None) -> Matrix:
    """Return (factor factorᵀ)⁻¹ by halving, which turns most of the work into matrix products.

    JAX has no `potri`, and two solves against the identity take over twice as long.
    """
    size = len(factor)
    # Halving more than three times gains little and costs compile time.
    leaf = leaf or max(64, size // 8 + 1)
    if size <= leaf:
        root = triangular_inverse(factor)
        return root.T @ root
    half = size // 2
    head, below = factor[:half, :half], factor[half:, :half]
    if half <= leaf:
        root = triangular_inverse(head)
        first, slope = root.T @ root, below @ root
    else:
        first = inverse(head, leaf)
        slope = jax.lax.linalg.triangular_solve(head, below, lower=True)
    last = inverse(factor[half:, half:], leaf)
    corner = -last @ slope
    return jnp.block([[first - slope.T @ corner, corner.T], [corner, last]])


def triangular_inverse(factor: Matrix) -> Matrix:
    """Return factor⁻¹."""
    # An identity that depends on nothing is built by XLA on another thread, and at 100 rows
    # that hand-over is a sixth of the whole gradient's time.
    one = factor[0, 0] / factor[0, 0]
    return solve_lower(factor, one * jnp.eye(len(factor)))


@jax.custom_jvp
def weighted_gram(features: Float[Array, "*b n r"], weights: Float[Array, "*b n"]) -> Array:
    """Return featuresᵀ diag(weights) features. By symmetry, its gradient is one product."""
    return (features * weights[..., None]).mT @ features


@weighted_gram.defjvp
def _weighted_gram_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (features, weights), (d_features, d_weights) = primals, tangents
    change = d_features * weights[..., None] + 0.5 * features * d_weights[..., None]
    half = jnp.einsum("...nr,...ns->...rs", change, features)
    return weighted_gram(features, weights), half + half.mT


def _whitened_integral(factor: Matrix, whitened: Array) -> Array:
    return 0.5 * (whitened @ whitened - log_determinant(factor))


@jax.custom_jvp
def log_integral(precision: Matrix, shift: Array) -> Array:
    """Return log ∫ exp(shiftᵀ w - wᵀ precision w / 2) dw, less (R / 2) log 2π."""
    factor = cholesky(precision)
    return _whitened_integral(factor, solve_lower(factor, shift))


@log_integral.defjvp
def _log_integral_jvp(
    primals: tuple[Matrix, Array], tangents: tuple[Matrix, Array]
) -> tuple[Array, Array]:
    factor = cholesky(primals[0])
    whitened = solve_lower(factor, primals[1])
    mean = solve_lower(factor, whitened, transpose=True)
    second_moment = inverse(factor) + mean[:, None] * mean
    change = mean @ tangents[1] - 0.5 * jnp.sum(second_moment * tangents[0])
    return _whitened_integral(factor, whitened), change


def inner(gradient: Any, tangent: Any) -> Any:
    """Return the inner product of two pytrees; a tangent of None is zero."""
    products = jax.tree.map(
        lambda t, g: None if t is None else jnp.sum(g * t),
        tangent,
        gradient,
        is_leaf=lambda leaf: leaf is None,
    )
    return sum(jax.tree.leaves(products))
