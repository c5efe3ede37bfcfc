"""The interface that all solvers share."""

import abc
import functools
import itertools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from gpjax_pde.kernels import Points
from gpjax_pde.noise import Gaussian
from gpjax_pde.operators import Scalar
from gpjax_pde.process import Data, Process

_POINTS_AT_ONCE = 512


class Conditional(eqx.Module):
    """The process given the data, at one value of its parameters (Niu et al., eqs. 15, 16).

    Everything here is of the outputs themselves, without measurement noise.
    """

    gp: eqx.AbstractVar[Process]

    @abc.abstractmethod
    def project(self, output: str, points: Points) -> tuple[Array, Array, Array]:
        """Return the change in the mean, A and B; the covariance is the prior's - AᵀA + BᵀB."""

    def moments(self, output: str, points: ArrayLike) -> tuple[Array, Array]:
        """Return the mean and the variance of `output` at each of the (m, d) `points`."""
        points = jnp.asarray(points, dtype=float)
        prior = self.gp.covariance(output, output, points.shape[-1]).diagonal(points)
        mean, explained, left = self._project(output, points)
        # Rounding can leave a tiny negative number at a noiseless observation.
        return mean, jnp.maximum(prior - (explained**2).sum(0) + (left**2).sum(0), 0.0)

    def joint(self, points: dict[str, ArrayLike]) -> tuple[Array, Float[Array, "m m"]]:
        """Return the mean and covariance of several outputs, stacked in the order given."""
        at = {name: jnp.asarray(P, dtype=float) for name, P in points.items()}
        prior = jnp.block(
            [
                [self.gp.covariance(a, b, P.shape[-1]).gram(P, Q) for b, Q in at.items()]
                for a, P in at.items()
            ]
        )
        projections = zip(*(self._project(name, P) for name, P in at.items()), strict=True)
        mean, explained, left = (jnp.concatenate(parts, axis=-1) for parts in projections)
        return mean, prior - explained.T @ explained + left.T @ left

    def sample(
        self, key: PRNGKeyArray, points: dict[str, ArrayLike], draws: int = 1
    ) -> dict[str, Float[Array, "draws m"]]:
        """Draw several outputs jointly, each at its own points."""
        mean, covariance = self.joint(points)
        edges = list(itertools.accumulate(jnp.shape(P)[0] for P in points.values()))[:-1]
        # Scaling keeps an output with small values from drowning in another's rounding errors.
        parts = jnp.split(jnp.diag(covariance), edges)
        largest = jnp.concatenate([jnp.full_like(part, part.max()) for part in parts])
        scale = jnp.sqrt(jnp.where(largest > 0, largest, 1.0))
        # Close points make the covariance singular, where Cholesky would need a jitter.
        variances, directions = jnp.linalg.eigh(covariance / scale / scale[:, None])
        noise = jax.random.normal(key, (draws, len(mean))) * jnp.sqrt(jnp.maximum(variances, 0.0))
        values = mean + noise @ directions.T * scale
        return dict(zip(points, jnp.split(values, edges, axis=1), strict=True))

    def _project(self, output: str, points: Points) -> tuple[Array, Array, Array]:
        change, explained, left = self.project(output, points)
        return self.gp.mean(output, points) + change, explained, left


class Unconditioned(Conditional):
    """The process before any data: its prior means, variances and draws."""

    gp: Process

    def __check_init__(self) -> None:
        if self.gp.given:
            raise ValueError("This process has constraints. Use `DenseSolver({}).condition(gp)`.")

    def project(self, output: str, points: Points) -> tuple[Array, Array, Array]:
        nothing = jnp.zeros((0, len(points)))
        return jnp.zeros(len(points)), nothing, nothing


class Readout(eqx.Module):
    """Points of some outputs, prepared for predicting there under many conditionals."""

    @abc.abstractmethod
    def moments(self, conditional: Conditional) -> dict[str, Float[Array, "2 m"]]:
        """Return each output's means and variances."""

    @abc.abstractmethod
    def sample(
        self, conditional: Conditional, key: PRNGKeyArray, draws: int
    ) -> dict[str, Float[Array, "draws m"]]:
        """Draw all the outputs jointly."""


class Pointwise(Readout):
    """Asks the conditional itself, in batches that bound the memory."""

    points: dict[str, Any]

    def moments(self, conditional: Conditional) -> dict[str, Float[Array, "2 m"]]:
        found = {}
        for name, P in self.points.items():
            count = -(-len(P) // _POINTS_AT_ONCE)
            batches = jnp.resize(P, (count, -(-len(P) // count), P.shape[1]))
            moments = jax.lax.map(functools.partial(conditional.moments, name), batches)
            found[name] = jnp.stack(moments).reshape(2, -1)[:, : len(P)]
        return found

    def sample(
        self, conditional: Conditional, key: PRNGKeyArray, draws: int
    ) -> dict[str, Float[Array, "draws m"]]:
        return conditional.sample(key, self.points, draws)


class HeldOut(NamedTuple):
    """How well each of some rows is predicted from all the others."""

    error: Any
    """The value, less its predicted mean."""
    variance: Any
    """Of that error, measurement noise included."""
    log_density: Any

    @classmethod
    def gaussian(cls, error: Array, variance: Array) -> HeldOut:
        """Return the record of normal predictions."""
        return cls(error, variance, Gaussian(variance).log_density(error, 0.0))


def without_own_row(misfit: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
    """Return the error and variance of a row's prediction from the others, noise included.

    Args:
        misfit: The value, less the mean of its true value given all rows.
        variance: The variance of its true value given all rows.
        noise: Its noise's variance.
    """
    share = jnp.maximum(1 - variance / noise, 1e-12)
    return misfit / share, noise / share


class Solver(eqx.Module):
    """A data set, prepared for evaluating a process on it."""

    @property
    def latent_size(self) -> int:
        """How many latent numbers are sampled beside the parameters."""
        return 0

    @property
    def basis_size(self) -> int | None:
        """How many functions approximate the field; None for a solver that needs no verifying."""
        return None

    def readout(self, points: dict[str, np.ndarray], gp: Process) -> Readout:
        """Prepare each output's points for predicting, at parameters like those of `gp`."""
        return Pointwise(points)

    @abc.abstractmethod
    def log_likelihood(self, gp: Any) -> Scalar:
        """Return the log marginal likelihood, with its normalising constant."""

    @abc.abstractmethod
    def condition(self, gp: Any) -> Conditional:
        """Return the process given the data."""

    @abc.abstractmethod
    def held_out(self, gp: Any, rows: Data, index: Array) -> HeldOut:
        """Predict each of some rows from all the others.

        Args:
            gp: The process.
            rows: Some of the data.
            index: Where they are among all rows. Both are in the order of the outputs' names.
        """

    def given(self, latent: Array) -> Solver:
        """Return the solver with its latent numbers held at a sampler's draw."""
        return self
