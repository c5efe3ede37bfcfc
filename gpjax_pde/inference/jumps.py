"""Jumps between separate modes, which no trajectory would cross.

A jump takes a position to the like place in another mode's Laplace approximation, and the true
density accepts or rejects it. Each mode then gets its own share of the draws.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gpjax_pde.inference.metric import DENSE_LIMIT
from gpjax_pde.inference.modes import Mode


class Jumps(NamedTuple):
    """Each mode's centre, log density, and covariance's root, with its inverse and log volume."""

    centres: Any
    heights: Any
    roots: Any
    whiteners: Any
    log_volumes: Any

    @classmethod
    def among(cls, modes: Sequence[Mode]) -> Jumps | None:
        """Return None for one mode, or where a jump would cost more than a trajectory."""
        if len(modes) < 2 or len(modes[0].position) > DENSE_LIMIT:
            return None
        roots = np.linalg.cholesky([mode.covariance for mode in modes])
        centres, heights = map(np.array, zip(*((m.position, m.value) for m in modes), strict=True))
        return cls(centres, heights, roots, np.linalg.inv(roots), np.linalg.slogdet(roots)[1])

    def propose(self, key: Array, position: Array) -> tuple[Array, Array]:
        """Return a position, and what to add to the log ratio of the densities to accept it."""
        count, (own_key, other_key) = len(self.heights), jax.random.split(key)
        before = self._log_shares(position)
        own = jax.random.categorical(own_key, before)
        other = (own + jax.random.randint(other_key, (), 1, count)) % count
        z = self.whiteners[own] @ (position - self.centres[own])
        moved = self.centres[other] + self.roots[other] @ z
        stretch = self.log_volumes[other] - self.log_volumes[own]
        return moved, stretch + self._log_shares(moved)[other] - before[own]

    def _log_shares(self, position: Array) -> Array:
        """Return the log probability that a position belongs to each mode."""
        z = jnp.einsum("mij,mj->mi", self.whiteners, position - self.centres)
        return jax.nn.log_softmax(self.heights - (z**2).sum(1) / 2)
