"""Priors, each with the map from the real line on which its parameter is fitted.

`log_density` is that of the unconstrained number, up to a constant, so the Jacobian is in it.
All methods are elementwise, but for the density of `Pooled`.
"""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import special


class Prior(eqx.Module):
    """A distribution of one parameter."""

    @property
    def logarithmic(self) -> bool:
        """Whether the parameter is fitted on the log scale."""
        return type(self).constrain is Prior.constrain

    def constrain(self, free: Array) -> Array:
        """Map the real line to the parameter's support; by default, to positive numbers."""
        return jnp.exp(free)

    def unconstrain(self, value: float) -> float:
        """Invert `constrain`; NaN outside the support."""
        return np.log(value) if value > 0 else np.nan

    @abc.abstractmethod
    def log_density(self, free: Array) -> Array:
        """Return the log density of the unconstrained number, up to a constant."""

    @abc.abstractmethod
    def typical(self) -> float:
        """Return a value in the bulk of the prior."""

    @abc.abstractmethod
    def moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation of the unconstrained number."""


class LogNormal(Prior):
    """log(y) is normal about log(`median`), with standard deviation `sigma`.

    The value is y, or if `signed` is 1, y - median² / y = 2 median sinh(log(y / median)). That is
    symmetric about zero, with the lognormal's upper tail on both sides. `signed` is a leaf, so
    both forms share compiled code.
    """

    median: float
    sigma: float
    signed: float = 0.0

    @property
    def logarithmic(self) -> bool:
        return not self.signed

    def constrain(self, free: Array) -> Array:
        reflected = jnp.exp(self.signed * (2 * jnp.log(self.median) - free))
        return jnp.exp(free) - self.signed * reflected

    def unconstrain(self, value: float) -> float:
        if self.signed:
            return np.log(self.median) + np.arcsinh(value / (2 * self.median))
        return super().unconstrain(value)

    def log_density(self, free: Array) -> Array:
        return -0.5 * ((free - jnp.log(self.median)) / self.sigma) ** 2

    def typical(self) -> float:
        return 0.0 if self.signed else self.median

    def moments(self) -> tuple[float, float]:
        return np.log(self.median), self.sigma


class Pooled(Prior):
    """A joint prior for one rate of many genes: lognormal, with a factor that they all share.

    The shared factor's logarithm has standard deviation `common`. With `freedom`, the genes'
    scatter about it is multivariate Student's t, so that its size is learnt from all of them.
    """

    median: float
    sigma: float
    common: float
    freedom: float | None = eqx.field(static=True, default=None)

    def log_density(self, free: Array) -> Array:
        scores = (free - jnp.log(self.median)) / self.sigma
        loadings = jnp.asarray(self.common / self.sigma)
        shared = (loadings @ scores) ** 2 / (loadings @ loadings)
        scatter = scores @ scores - shared
        if self.freedom is not None:
            scatter = (self.freedom + len(free) - 1) * jnp.log1p(scatter / self.freedom)
        return -0.5 * (shared / (1 + loadings @ loadings) + scatter)

    def typical(self) -> float:
        return self.median

    def moments(self) -> tuple[float, float]:
        return np.log(self.median), np.hypot(self.sigma, self.common)


class Gamma(Prior):
    """Density proportional to value^(`shape` - 1) exp(-`rate` value)."""

    shape: float
    rate: float

    def log_density(self, free: Array) -> Array:
        return self.shape * free - self.rate * jnp.exp(free)

    def typical(self) -> float:
        return self.shape / self.rate

    def moments(self) -> tuple[float, float]:
        mean, variance = special.polygamma([0, 1], self.shape)
        return mean - np.log(self.rate), np.sqrt(variance)


class InverseGamma(Prior):
    """1 / value is `Gamma` with this `shape`, and with `scale` as its rate."""

    shape: float
    scale: float

    def log_density(self, free: Array) -> Array:
        return Gamma(self.shape, self.scale).log_density(-free)

    def typical(self) -> float:
        return self.scale / self.shape

    def moments(self) -> tuple[float, float]:
        mean, sd = Gamma(self.shape, self.scale).moments()
        return -mean, sd


class PositiveNormal(Prior):
    """A normal cut off below zero; with `mean` 0, the half-normal."""

    sigma: float
    mean: float = 0.0

    def log_density(self, free: Array) -> Array:
        return free - 0.5 * ((jnp.exp(free) - self.mean) / self.sigma) ** 2

    def typical(self) -> float:
        return self.mean / 2 + np.hypot(self.mean / 2, self.sigma)

    def moments(self) -> tuple[float, float]:
        tails = np.log((np.arange(4000) + 0.5) / 4000) + special.log_ndtr(self.mean / self.sigma)
        logs = np.log(self.mean - self.sigma * special.ndtri_exp(tails))
        return logs.mean(), logs.std()


class Normal(Prior):
    """A normal on the whole line."""

    mean: float
    sigma: float

    def constrain(self, free: Array) -> Array:
        return self.mean + self.sigma * free

    def unconstrain(self, value: float) -> float:
        return (value - self.mean) / self.sigma

    def log_density(self, free: Array) -> Array:
        return -0.5 * free**2

    def typical(self) -> float:
        return self.mean

    def moments(self) -> tuple[float, float]:
        return 0.0, 1.0


class Uniform(Prior):
    """Uniform from `low` to `high`."""

    low: float
    high: float

    def constrain(self, free: Array) -> Array:
        return self.low + (self.high - self.low) * jax.nn.sigmoid(free)

    def unconstrain(self, value: float) -> float:
        inside = self.low < value < self.high
        return np.log((value - self.low) / (self.high - value)) if inside else np.nan

    def log_density(self, free: Array) -> Array:
        return jax.nn.log_sigmoid(free) + jax.nn.log_sigmoid(-free)

    def typical(self) -> float:
        return (self.low + self.high) / 2

    def moments(self) -> tuple[float, float]:
        return 0.0, np.pi / np.sqrt(3)
