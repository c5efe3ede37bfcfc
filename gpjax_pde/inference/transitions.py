"""The compiled part of sampling: a stretch of a chain, by BlackJAX's NUTS or HMC."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.mcmc.hmc import HMCState
from jaxtyping import Array

from gpjax_pde.inference.jumps import Jumps
from gpjax_pde.inference.metric import for_blackjax
from gpjax_pde.inference.surrogate import PERIOD, Surrogate
from gpjax_pde.inference.target import value_and_grad as target_value_and_grad
from gpjax_pde.operators import Scalar

Sampler = Literal["nuts", "hmc"]
LogDensity = Callable[[Array], Scalar]
"""A pytree that can be called, such as a `Target` or a `jax.tree_util.Partial`."""
_Record = dict[str, Array]

STRETCH = 200
"""The most transitions in one call."""
MAX_DOUBLINGS = 10


class Tuning(NamedTuple):
    """What stays the same for all chains through one stage of a run."""

    metric: Any
    """As `metric.as_metric` returns it."""
    target_acceptance: Any
    step_size: Any
    """The step size, or where it starts if it adapts."""
    adapt_from: Any
    """The iteration at which adaptation of the step size begins anew; -1 for none."""
    surrogate: Surrogate | None
    surrogate_from: Any
    """The iteration from which the surrogate proposes; -1 for never."""
    jumps: Jumps | None


class Chain(NamedTuple):
    """All that a chain needs to go on. Its draws do not depend on where the stretches end."""

    key: Any
    state: HMCState
    adaptation: Any


def blank_adaptation() -> Any:
    """Return a dual-averaging state of the right shape, for a chain that has not begun."""
    shapes = jax.eval_shape(dual_averaging_adaptation(0.8)[0], 1.0)
    return jax.tree.map(lambda leaf: leaf.dtype.type(0), shapes)


def advance(
    log_density: LogDensity, tuning: Tuning, first: Any, count: Any, chain: Chain, sampler: Sampler
) -> tuple[Chain, _Record]:
    """Make `count` transitions from iteration `first`, of warm-up or sampling alike.

    Returns:
        The chain, and arrays of length `STRETCH` whose first `count` rows are its record.
    """
    restart, adapt, _ = dual_averaging_adaptation(tuning.target_acceptance)
    kernel = functools.partial(_move, sampler, for_blackjax(tuning.metric))
    exact = functools.partial(target_value_and_grad, log_density)

    @jax.jit
    def step(iteration: Any, chain: Chain) -> tuple[Chain, _Record]:
        adaptation = _choose(
            iteration == tuning.adapt_from, restart(tuning.step_size), chain.adaptation
        )
        adapted = jnp.exp(adaptation.log_step_size)
        size = jnp.where(tuning.adapt_from >= 0, adapted, tuning.step_size)
        move, key = functools.partial(kernel, size), jax.random.fold_in(chain.key, iteration)
        if tuning.jumps is not None:
            jump_key, key = jax.random.split(key)
            chain = chain._replace(state=_jump(jump_key, chain.state, exact, tuning.jumps))
        if tuning.surrogate is None:
            state, record, _ = move(key, chain.state, _given(exact))
        else:
            state, record = _screened(move, key, chain.state, log_density, tuning, iteration)
        adaptation = adapt(adaptation, record["acceptance_rate"])
        return Chain(chain.key, state, adaptation), record | {
            "position": state.position,
            "lp": state.logdensity,
            "step_size": size,
            "tuned_size": adaptation.log_step_size_avg,
        }

    def write(row: Any, carry: tuple[Chain, _Record]) -> tuple[Chain, _Record]:
        chain, record = step(first + row, carry[0])
        return chain, {name: carry[1][name].at[row].set(value) for name, value in record.items()}

    shapes = step.eval_shape(first, chain)[1]
    blank = {name: jnp.zeros((STRETCH, *each.shape), each.dtype) for name, each in shapes.items()}
    return jax.lax.fori_loop(0, count, write, (chain, blank))


def _move(
    sampler: Sampler, metric: Any, size: Array, key: Array, start: HMCState, density: LogDensity
) -> tuple[HMCState, _Record, Array]:
    """Return the next state, its record, and the kinetic energy that the trajectory began with."""
    state, info = (_nuts if sampler == "nuts" else _hmc)(metric, size, key, start, density)
    initial_kinetic_energy = metric.kinetic_energy(info.momentum)
    energy = info.energy
    if sampler == "hmc":
        # BlackJAX reports the proposal's energy even if the proposal is rejected.
        energy = jnp.where(info.is_accepted, energy, initial_kinetic_energy - start.logdensity)
    record = {
        "energy": energy,
        "diverging": info.is_divergent,
        "acceptance_rate": info.acceptance_rate,
        "n_steps": info.num_integration_steps,
    }
    return state, record, initial_kinetic_energy


def _jump(key: Array, state: HMCState, value_and_grad: Callable, jumps: Jumps) -> HMCState:
    move_key, accept_key = jax.random.split(key)
    position, correction = jumps.propose(move_key, jnp.asarray(state.position))
    end = HMCState(position, *value_and_grad(position))
    accepted = (
        jnp.log(jax.random.uniform(accept_key)) < end.logdensity - state.logdensity + correction
    )
    return _choose(accepted & jnp.isfinite(jnp.asarray(end.logdensity_grad)).all(), end, state)


def _screened(
    move: Callable,
    key: Array,
    state: HMCState,
    log_density: LogDensity,
    tuning: Tuning,
    iteration: Any,
) -> tuple[HMCState, _Record]:
    """Move on the surrogate if it is its turn, and then accept by the ratio of the two's errors.

    Both kernels are reversible, so this is Metropolis-Hastings for the true density.
    """
    surrogate: Any = tuning.surrogate
    active = tuning.surrogate_from >= 0
    cheap = active & ((iteration - tuning.surrogate_from + 1) % PERIOD != 0)
    exact = functools.partial(target_value_and_grad, log_density)
    rough = jax.value_and_grad(surrogate.log_density)
    density = _given(lambda position: jax.lax.cond(cheap, rough, exact, position))
    start = jax.lax.cond(active, lambda: blackjax.hmc.init(state.position, density), lambda: state)
    move_key, accept_key = jax.random.split(key)
    end, record, initial_kinetic_energy = move(move_key, start, density)
    value = jax.lax.cond(cheap, lambda: log_density(end.position), lambda: end.logdensity)
    log_ratio = (value - state.logdensity) - (end.logdensity - start.logdensity)
    rejected = cheap & ~(jnp.log(jax.random.uniform(accept_key)) < log_ratio)
    state = _choose(rejected, state, end._replace(logdensity=value))
    kinetic_energy = jnp.where(rejected, initial_kinetic_energy, record["energy"] + end.logdensity)
    return state, record | {
        "energy": jnp.where(cheap, kinetic_energy - state.logdensity, record["energy"]),
        "diverging": record["diverging"] & ~cheap,
        "surrogate": cheap,
        "rejected": rejected,
        "gradient": state.logdensity_grad,
    }


def _given(value_and_grad: Callable) -> LogDensity:
    """Return a density whose gradient BlackJAX gets without differentiating anything again."""
    density = jax.custom_jvp(lambda position: value_and_grad(position)[0])

    @density.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Scalar, Scalar]:
        value, gradient = value_and_grad(*primals)
        return value, (gradient * tangents[0]).sum()

    return density


def _choose(condition: Any, first: Any, second: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), first, second)


def _nuts(metric: Any, size: Array, key: Array, state: HMCState, log_density: LogDensity) -> Any:
    return blackjax.nuts.build_kernel()(key, state, log_density, size, metric, MAX_DOUBLINGS)


def _hmc(metric: Any, size: Array, key: Array, state: HMCState, log_density: LogDensity) -> Any:
    """Niu et al.'s eqs. 17-19, for a random time.

    With the posterior's covariance as the metric, a time of π/2 takes a Gaussian to an
    independent point. A time that varies around it cannot resonate with any direction.
    """
    time_key, key = jax.random.split(key)
    time = jax.random.uniform(time_key, minval=0.5, maxval=1.5) * jnp.pi / 2
    steps = jnp.clip(jnp.ceil(time / size), 1, 2**MAX_DOUBLINGS - 1).astype(int)
    return blackjax.hmc.build_kernel()(key, state, log_density, size, metric, steps)
