"""The solver for models in which the field cannot be integrated out.

The field is a sum of functions with standard normal coefficients. Those are written as
centre + factor⁻ᵀ z, from a Gaussian approximation of their conditional at the current parameters,
and z is sampled beside the parameters. The approximation only makes z nearly standard normal and
independent of them, however precise the data are. The density that is sampled is the model's own.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.polynomial.hermite_e import hermegauss

from gpjax_pde.noise import Gaussian, Noise
from gpjax_pde.operators import Scalar
from gpjax_pde.process import Data, Observations, Process
from gpjax_pde.solvers.base import Conditional, HeldOut, Pointwise, Readout, Solver, without_own_row
from gpjax_pde.solvers.linalg import (
    cholesky,
    log_integral,
    solve_lower,
    triangular_inverse,
    weighted_gram,
)

Coefficients = Float[Array, "blocks size"]
Rows = Float[Array, "#blocks rows"]
Features = Float[Array, "#blocks rows size"]

_HELD_OUT_NODES = 9


class Link(eqx.Module):
    """The map from the coefficients to the true value of each row."""

    @abc.abstractmethod
    def __call__(self, coefficients: Coefficients) -> Rows:
        """Return the rows' true values."""

    @abc.abstractmethod
    def tangent(self, coefficients: Coefficients | None) -> LinearLink:
        """Return the linear map that agrees with this one there; for None, at a good start."""


class LinearLink(Link):
    """offset + features coefficients."""

    offset: Rows
    features: Features

    def __call__(self, coefficients: Coefficients) -> Rows:
        return self.offset + (self.features @ coefficients[..., None])[..., 0]

    def tangent(self, coefficients: Coefficients | None) -> LinearLink:
        return self

    def system(self, values: Rows, weights: Rows) -> tuple[Array, Coefficients]:
        """Return the coefficients' precision and shift, given Gaussian rows with these weights."""
        shift = ((weights * (values - self.offset))[:, None] @ self.features)[:, 0]
        return jnp.eye(shift.shape[-1])[None] + weighted_gram(self.features, weights), shift


class Expansion(eqx.Module):
    """A data set in independent blocks, each with `size` coefficients of its own."""

    data: eqx.AbstractVar[dict[str, Observations]]
    """In the order of their names, the outputs' rows fill the blocks."""
    used: eqx.AbstractVar[Bool[np.ndarray, "blocks rows"]]
    """False for the rows that only pad a block."""

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of coefficients in a block."""

    @property
    def exact(self) -> bool:
        """Whether nothing of the field is left out."""
        return False

    @abc.abstractmethod
    def link(self, gp: Any) -> Link:
        """Return the map from the coefficients to the rows."""

    @abc.abstractmethod
    def condition(self, gp: Any, mean: Coefficients, root: Array) -> Conditional:
        """Return the process, if each block's coefficients are N(mean, rootᵀ root)."""

    def cells(self, index: Array) -> Array:
        """Return where in the blocks, laid end to end, some of the data's rows are."""
        return index

    def readout(self, points: dict[str, np.ndarray], gp: Any) -> Readout:
        """As `Solver.readout`."""
        return Pointwise(points)


class LatentSolver(Solver):
    """A likelihood through an expansion: exact if the model is Gaussian, otherwise Laplace's.

    Attributes:
        steps: The Gauss-Newton steps that place the approximation; 0 for a Gaussian model.
        latent: The z of a draw. With it, `log_likelihood` is the joint density of z and the data.
    """

    expansion: Expansion
    steps: int = eqx.field(static=True)
    latent: Array | None = None

    @property
    def latent_size(self) -> int:
        return len(self.expansion.used) * self.expansion.size if self.steps else 0

    @property
    def basis_size(self) -> int | None:
        return None if self.expansion.exact else self.expansion.size

    def given(self, latent: Array) -> Solver:
        return dataclasses.replace(self, latent=latent)

    def readout(self, points: dict[str, np.ndarray], gp: Process) -> Readout:
        return self.expansion.readout(points, gp)

    def log_likelihood(self, gp: Process) -> Scalar:
        if self.steps:
            return self.latent_density(gp)(self.latent)
        link, (values, noise) = self.expansion.link(gp).tangent(None), self._measurements(gp)
        system = link.system(values, self.expansion.used / noise.variance(values))
        return self._total(noise, values, link.offset) + jax.vmap(log_integral)(*system).sum()

    def latent_density(self, gp: Process) -> Callable[[Any], Scalar]:
        """Return the joint log density of the data and z, as a function of z; None stands for 0."""
        link, (values, noise) = self.expansion.link(gp), self._measurements(gp)
        centre, factor = self._approximation(link, values, noise)
        log_jacobian = -jnp.log(jnp.diagonal(factor, axis1=1, axis2=2)).sum()

        def density(latent: Array | None) -> Scalar:
            coefficients = _coefficients(centre, factor, latent)
            prior = -0.5 * jnp.sum(coefficients**2)
            return self._total(noise, values, link(coefficients)) + prior + log_jacobian

        return density

    def condition(self, gp: Process) -> Conditional:
        centre, factor = self._approximation(self.expansion.link(gp), *self._measurements(gp))
        root = jax.vmap(triangular_inverse)(factor) if self.latent is None else factor[:, :0]
        return self.expansion.condition(gp, _coefficients(centre, factor, self.latent), root)

    def held_out(self, gp: Process, rows: Data, index: Array) -> HeldOut:
        """The other rows enter by the Gaussian approximation, and the row's own noise exactly."""
        link, (values, noise) = self.expansion.link(gp), self._measurements(gp)
        centre = self._approximation(link, values, noise)[0]
        tangent, own = link.tangent(centre), noise.variance(link(centre))
        centre, factor = self._step(tangent, noise.level(values), own)
        spread = jax.vmap(triangular_inverse)(factor) @ tangent.features.mT
        values, noise, own, mean, variance = jax.tree.map(
            lambda each: each.ravel()[self.expansion.cells(index)],
            (values, noise, own, tangent(centre), (spread**2).sum(1)),
        )
        levels = noise.level(values)
        error, total = without_own_row(levels - mean, variance, own)
        others = Gaussian(jnp.maximum(total - own, 1e-12 * own))
        # Nodes follow the true value's distribution given all rows, the narrower of the two.
        narrow = Gaussian(1 / (1 / others.variances + 1 / own))

        def log_ratio(node: Array) -> Array:
            true = mean + node * narrow.variances**0.5
            prior = others.log_density(true, levels - error) - narrow.log_density(true, mean)
            return noise.log_density(values, true) + prior

        nodes, weights = hermegauss(_HELD_OUT_NODES)
        logs = jax.vmap(log_ratio)(jnp.asarray(nodes)) + np.log(weights / weights.sum())[:, None]
        slope = 1 / jax.jvp(noise.level, (values,), (jnp.ones_like(values),))[1]
        total = others.variances + noise.variance(jnp.hypot(levels - error, others.variances**0.5))
        return HeldOut(slope * error, slope**2 * total, jax.nn.logsumexp(logs, 0))

    def _approximation(self, link: Link, values: Rows, noise: Noise) -> tuple[Coefficients, Array]:
        """Return the coefficients' approximate mean, and the Cholesky factor of their precision."""
        levels = noise.level(values)

        def step(tangent: LinearLink, fitted: Rows) -> tuple[Coefficients, Array]:
            return self._step(tangent, levels, noise.variance(fitted))

        centre, factor = step(link.tangent(None), levels)
        if self.steps > 1:
            centre, factor = jax.lax.fori_loop(
                1,
                self.steps,
                lambda _, last: step(link.tangent(last[0]), link(last[0])),
                (centre, factor),
            )
        return centre, factor

    def _step(self, link: LinearLink, levels: Rows, variances: Rows) -> tuple[Coefficients, Array]:
        precision, shift = link.system(levels, self.expansion.used / variances)
        factor = jax.vmap(cholesky)(precision)
        return _solve_upper(factor, jax.vmap(solve_lower)(factor, shift)), factor

    def _measurements(self, gp: Process) -> tuple[Rows, Noise]:
        data = sorted(self.expansion.data.items())

        def blocks(*parts: Any) -> Rows:
            whole = [
                jnp.broadcast_to(x, len(rows)) for x, (_, rows) in zip(parts, data, strict=True)
            ]
            return jnp.concatenate(whole).reshape(self.expansion.used.shape)

        return jax.tree.map(blocks, *((rows.values, gp.noise_of(k, rows)) for k, rows in data))

    def _total(self, noise: Noise, values: Rows, true: Rows) -> Scalar:
        return jnp.where(self.expansion.used, noise.log_density(values, true), 0.0).sum()


def _coefficients(centre: Coefficients, factor: Array, latent: Array | None) -> Coefficients:
    return centre if latent is None else centre + _solve_upper(factor, latent.reshape(centre.shape))


_solve_upper = jax.vmap(functools.partial(solve_lower, transpose=True))
