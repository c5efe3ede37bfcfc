"""The exact solver: one Cholesky factorisation of the whole covariance, O(n³) a step."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gpjax_pde.kernels import Points
from gpjax_pde.operators import Scalar
from gpjax_pde.process import Data, Observations, Process, count_rows
from gpjax_pde.solvers import density
from gpjax_pde.solvers.base import Conditional, HeldOut, Solver, Unconditioned
from gpjax_pde.solvers.latent import Expansion, LinearLink, Link
from gpjax_pde.solvers.linalg import Matrix, inverse, solve_lower

_TILE_ROWS, _MOST_TILES = 450, 6
"""Smaller tiles gain little, and the time to compile grows with the cube of their number."""
_JITTER = 1e-10


class DenseSolver(Solver):
    """The exact likelihood and conditional, for any kernel. It adds no jitter.

    A process's constraints are the first rows of the covariance, and the likelihood is that of the
    data given them. With constraints, the data may be empty.
    """

    data: dict[str, Observations]

    def __init__(self, data: Data):
        self.data = dict(data)

    @staticmethod
    def memory(rows: int) -> int:
        """Return an upper estimate of the bytes that one gradient takes."""
        return 8 * 8 * rows**2

    def log_likelihood(self, gp: Process) -> Scalar:
        if not self.data:
            return jnp.zeros(())
        most = max(_TILE_ROWS, -(-count_rows(self.data) // _MOST_TILES))
        system, points = self._system(gp, most)
        groups = _grouped([len(each) for each in points], len(gp.given), most)
        return density.log_density(system, points, groups, int(bool(gp.given)))

    def condition(self, gp: Process) -> Conditional:
        if not (self.data or gp.given):
            return Unconditioned(gp)
        factor, whitened = self.whiten(gp)
        return _DenseConditional(gp, self.data, factor, whitened, factor[:0])

    def held_out(self, gp: Process, rows: Data, index: Array) -> HeldOut:
        """Rasmussen and Williams (2006), eq. 5.12."""
        (factor, whitened), given = self.whiten(gp), count_rows(gp.given)
        factor, whitened = factor[given:, given:], whitened[given:]
        variance = 1 / jnp.diag(inverse(factor))[index]
        weights = solve_lower(factor, whitened, transpose=True)[index]
        return HeldOut.gaussian(weights * variance, variance)

    def whiten(self, gp: Process) -> tuple[Matrix, Array]:
        """Return the Cholesky factor of all rows, and its inverse times their residuals."""
        return _whole(*self._system(gp))

    def _system(self, gp: Process, most: int | None = None) -> tuple[density.System, list[Points]]:
        if gp.multiplicative is not None and self.data:
            raise ValueError("DenseSolver is for Gaussian noise. Use `Experiment.run` for this.")
        return _prior(gp, self.data, most)


class DenseExpansion(Expansion):
    """The rows' true values as a Cholesky factor times one coefficient for each row.

    Their covariance is singular without noise, so each variance is raised by 1e-10 of itself
    and of the row's additive noise.
    """

    data: dict[str, Observations]
    used: np.ndarray

    def __init__(self, data: Data):
        self.data, self.used = dict(data), np.ones((1, count_rows(data)), bool)

    @property
    def size(self) -> int:
        return self.used.size

    @property
    def exact(self) -> bool:
        return True

    def link(self, gp: Process) -> Link:
        factor, whitened, means = self._root(gp)
        below, own = jnp.split(factor[len(whitened) :], [len(whitened)], axis=1)
        return LinearLink((means + below @ whitened)[None], own[None])

    def condition(self, gp: Process, mean: Array, root: Array) -> Conditional:
        factor, whitened, _ = self._root(gp)
        padded = jnp.pad(root[0], ((0, 0), (len(whitened), 0)))
        return _DenseConditional(
            gp, self.data, factor, jnp.concatenate([whitened, mean[0]]), padded
        )

    def _root(self, gp: Process) -> tuple[Matrix, Array, Array]:
        """Return the factor, the constraints' whitened residuals, and the data's prior means."""
        (blocks, noise, residuals), points = _prior(gp, self.data)
        grams = {
            (i, j): density.gram(each, points[i], points[j]) for (i, j), each in blocks.items()
        }
        for at in range(len(gp.given), len(points)):
            noise[at] = _JITTER * (jnp.diag(grams[at, at]) + noise[at])
        factor, _ = _whole(density.System({**grams}, noise, residuals), points)
        values = jnp.concatenate([self.data[name].values for name in sorted(self.data)])
        first, rest = jnp.split(jnp.concatenate(residuals), [given := count_rows(gp.given)])
        return factor, solve_lower(factor[:given, :given], first), values - rest


class _DenseConditional(Conditional):
    gp: Process
    data: dict[str, Observations]
    factor: Matrix
    whitened: Array
    root: Array

    def project(self, output: str, points: Points) -> tuple[Array, Array, Array]:
        cross = [
            self.gp.covariance(output, name, points.shape[1]).gram(points, rows.points)
            for name, rows in _ordered(self.gp, self.data)
        ]
        explained = solve_lower(self.factor, jnp.concatenate(cross, axis=1).T)
        return self.whitened @ explained, explained, self.root @ explained


def _ordered(gp: Process, data: Data) -> list[tuple[str, Observations]]:
    # Sorted, because a dictionary comes out of `jit` in that order.
    return [(name, each[name]) for each in (gp.given, data) for name in sorted(each)]


def _prior(gp: Process, data: Data, most: int | None = None) -> tuple[density.System, list[Points]]:
    """Return the rows and their points, with each measured output in pieces of up to `most`."""
    names, points, noise, residuals = [], [], [], []
    for at, (name, rows) in enumerate(_ordered(gp, data)):
        count = -(-len(rows) // most) if most and at >= len(gp.given) else 1
        names += [name] * count
        points += jnp.array_split(jnp.asarray(rows.points), count)
        noise += jnp.array_split(jnp.asarray(gp.noise_variances(name, rows)), count)
        residuals += jnp.array_split(jnp.asarray(rows.values - gp.mean(name, rows.points)), count)
    covariance, blocks = functools.cache(lambda a, b: gp.covariance(a, b, points[0].shape[1])), {}
    for j, i in itertools.combinations_with_replacement(range(len(names)), 2):
        kernel = covariance(names[i], names[j])
        # A custom rule cannot take a function that closes over traced numbers.
        blocks[i, j] = kernel if kernel.self_contained else kernel.gram(points[i], points[j])
    return density.System(blocks, noise, residuals), points


def _grouped(sizes: list[int], given: int, most: int) -> density.Groups:
    """Put the `given` pieces in one tile, and as many of the others in each as fit."""
    edges = sorted({0, given})
    for at in range(given + 1, len(sizes)):
        if sum(sizes[edges[-1] : at + 1]) > most:
            edges.append(at)
    return tuple(itertools.starmap(range, itertools.pairwise([*edges, len(sizes)])))


def _whole(system: density.System, points: list[Points]) -> tuple[Matrix, Array]:
    ((factor,),), (whitened,) = density.whiten(system, points, (range(len(points)),))
    return factor, whitened
