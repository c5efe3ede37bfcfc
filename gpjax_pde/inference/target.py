"""The function that is optimised or sampled."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gpjax_pde.compiling import jit_unoptimized
from gpjax_pde.inference.devices import local_devices
from gpjax_pde.models.base import Model
from gpjax_pde.models.parameters import ParameterSpace, Position
from gpjax_pde.operators import Scalar
from gpjax_pde.process import Process
from gpjax_pde.solvers.base import Solver


class Target(eqx.Module):
    """A model's log posterior on the unconstrained scale, or without the prior its likelihood.

    The data are leaves, so a compiled function serves every target of the same shapes. A position
    holds the free parameters, and then the solver's latent numbers if it has any. Without those,
    the target is a Laplace approximation of the parameters' own.
    """

    model: Model
    space: ParameterSpace
    solver: Solver
    with_prior: bool = eqx.field(static=True, default=True)

    def __call__(self, position: Position) -> Scalar:
        value = self.solver_at(position).log_likelihood(self.process(position))
        if self.with_prior:
            value += self.space.log_prior(position)
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    def process(self, position: Position) -> Process:
        """Return the process at a position."""
        return self.model.process(self.space.constrain(position))

    def solver_at(self, position: Position) -> Solver:
        """Return the solver, given the position's latent numbers if it has any."""
        latent = position[len(self.space.names) :]
        return self.solver.given(jnp.asarray(latent)) if len(latent) else self.solver

    def on(self, solver: Solver) -> Target:
        """Return the same target on another solver, with its arrays on the device."""
        return jax.device_put(dataclasses.replace(self, solver=solver), local_devices()[0])

    def processes(self, positions: np.ndarray) -> list[Any]:
        """Return the process at each position, with NumPy leaves, for work on the host."""
        return [jax.device_get(_process(self.model, self.space, each)) for each in positions]

    def typical(self, positions: np.ndarray) -> Any:
        """Return the process at the median of `positions`, with NumPy leaves."""
        return self.processes(np.median(positions[:, : len(self.space.names)], 0, keepdims=True))[0]

    def log_likelihoods(self, positions: np.ndarray) -> np.ndarray:
        """Return the log likelihood at each position, one at a time."""
        return np.array([float(_log_likelihood(self, each)) for each in positions])


@jit_unoptimized
def _process(model: Model, space: ParameterSpace, position: Position) -> Process:
    return model.process(space.constrain(position))


@jax.jit
def _log_likelihood(target: Target, position: Position) -> Scalar:
    return target.solver.log_likelihood(target.process(position))


@jax.jit
def value_and_grad(target: Any, position: Position) -> tuple[Scalar, Position]:
    """Return a density and its gradient; traced once, however many callers inline it."""
    return jax.value_and_grad(target)(position)
