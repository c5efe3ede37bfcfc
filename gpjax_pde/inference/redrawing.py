"""Drawing the latent numbers again for stored draws of the parameters, which lack them."""

from typing import cast

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from gpjax_pde.inference.parallel import map_compiled, workers
from gpjax_pde.inference.target import Target
from gpjax_pde.solvers.latent import LatentSolver

_TRANSITIONS, _LEAPS, _DRAWS_AT_ONCE = 20, 6, 8


def with_latent(target: Target, positions: np.ndarray) -> np.ndarray:
    """Return each position followed by a draw of the latent numbers given it."""

    def at(number: int) -> np.ndarray:
        return np.asarray(_latent(target, positions[number], jax.random.key(number)))

    with workers(_DRAWS_AT_ONCE) as pool:
        return np.hstack([positions, map_compiled(pool, at, range(len(positions)))])


@jax.jit
def _latent(target: Target, position: Array, key: PRNGKeyArray) -> Array:
    """They are nearly standard normal, so a short chain from such a draw reaches their own law."""
    density = cast(LatentSolver, target.solver).latent_density(target.process(position))
    size, transition = target.solver.latent_size, blackjax.hmc.build_kernel()

    def step(state: blackjax.mcmc.hmc.HMCState, key: PRNGKeyArray) -> tuple:
        length_key, key = jax.random.split(key)
        length = jax.random.uniform(length_key, minval=0.1, maxval=1.0) / size**0.25
        return transition(key, state, density, length, jnp.ones(size), _LEAPS)[0], None

    keys = jax.random.split(key, _TRANSITIONS + 1)
    start = blackjax.hmc.init(jax.random.normal(keys[0], (size,)), density)
    return jax.lax.scan(step, start, keys[1:])[0].position
