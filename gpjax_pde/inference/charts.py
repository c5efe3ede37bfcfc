"""Coordinates in which the transcription model's posterior is straighter.

The data determine a gene's swing, about sensitivity / sqrt(decay² + frequency²), and its level,
basal / decay, far better than any of the three rates. On the log scale the first is a ridge with a
bend, and so is the second if the basal rate may be negative. The sampler moves in those two.
"""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gpjax_pde.inference.modes import Mode, Objective
from gpjax_pde.inference.sampling import Records
from gpjax_pde.inference.target import Target
from gpjax_pde.models.base import family_of, label_of
from gpjax_pde.models.parameters import Position
from gpjax_pde.models.priors import Normal
from gpjax_pde.operators import Scalar


class GeneChart(eqx.Module):
    """A target in those coordinates. Each entry's map depends on its own gene's decay alone."""

    target: Target
    swings: np.ndarray
    levels: np.ndarray
    """Which entries of a position are log sensitivities, and which are signed basal rates."""
    decays: np.ndarray
    """For each of those entries, where its gene's log decay is."""
    zeros: np.ndarray
    """For each signed basal rate, the entry that stands for 0."""
    log_frequency: float
    """Of the activity's own rate of change."""

    @classmethod
    def at(cls, target: Target, mode: Mode) -> GeneChart | None:
        """Return the chart, or None if it would change nothing."""
        size, priors = len(mode.position), target.space.priors
        logs = {name: at for at, (name, prior) in enumerate(priors.items()) if prior.logarithmic}
        (swings, levels), decays, zeros = (
            np.zeros((2, size), bool),
            np.zeros(size, int),
            np.zeros(size),
        )
        for at, (name, prior) in enumerate(priors.items()):
            if (decay := f"decay[{label_of(name)}]") in logs:
                decays[at] = logs[decay]
                swings[at] = family_of(name) == "sensitivity" and name in logs
                if family_of(name) == "basal" and isinstance(prior, Normal):
                    levels[at], zeros[at] = True, prior.unconstrain(0.0)
        if not (swings | levels).any():
            return None
        lengthscale = target.typical(mode.position[None]).kernel.lengthscale
        return cls(target, swings, levels, decays, zeros, -np.log(lengthscale))

    def __call__(self, u: Position) -> Scalar:
        position, log_scales = self._position(u, jnp)
        return self.target(position) + log_scales.sum()

    def restore(self, records: Records) -> Records:
        """Return a sampler's records with the target's own positions and densities."""
        positions, log_scales = self._position(records["position"], np)
        return records | {"position": positions, "lp": records["lp"] - log_scales.sum(-1)}

    def mode(self, mode: Mode) -> Mode:
        """Return a mode in the chart's coordinates."""
        shifts, log_scales = self._terms(mode.position, np)
        u = (mode.position - shifts - self.zeros) * np.exp(-log_scales) + self.zeros
        slopes = np.eye(len(u))
        slopes[np.arange(len(u)), self.decays] -= self._slopes(mode.position)
        slopes *= np.exp(-log_scales)[:, None]
        covariance, value = slopes @ mode.covariance @ slopes.T, mode.value + log_scales.sum()
        return dataclasses.replace(mode, position=u, value=value, covariance=covariance)

    def objective(self, objective: Objective) -> Objective:
        """Return the target's objective in the chart's coordinates, with no new compile."""

        def evaluate(u: np.ndarray) -> tuple[float, np.ndarray]:
            position, log_scales = self._position(u, np)
            value, gradient = objective(position)
            pulled = gradient * np.exp(log_scales)
            np.add.at(pulled, self.decays, gradient * self._slopes(position) + self.levels)
            return value + log_scales.sum(), pulled

        return evaluate

    def _position(self, u: Any, xp: Any) -> tuple[Any, Any]:
        """Return the position, and the terms of the map's log Jacobian. Leading axes are kept."""
        shifts, log_scales = self._terms(u, xp)
        return (u - self.zeros) * xp.exp(log_scales) + self.zeros + shifts, log_scales

    def _terms(self, u: Any, xp: Any) -> tuple[Any, Any]:
        relative = u[..., self.decays] - self.log_frequency
        return self.swings * xp.logaddexp(2 * relative, 0.0) / 2, self.levels * relative

    def _slopes(self, position: np.ndarray) -> np.ndarray:
        """Return each entry's derivative in its gene's log decay."""
        bend = (1 + np.tanh(position[self.decays] - self.log_frequency)) / 2
        return self.swings * bend + self.levels * (position - self.zeros)
