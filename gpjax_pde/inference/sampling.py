"""Dispersed chains in parallel, tuned from the mode and its Hessian."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from blackjax.mcmc.hmc import HMCState

from gpjax_pde.errors import InputError
from gpjax_pde.inference import surrogate
from gpjax_pde.inference.history import History, joined
from gpjax_pde.inference.hosts import ROUNDING_AND_BASIS
from gpjax_pde.inference.journal import Series
from gpjax_pde.inference.jumps import Jumps
from gpjax_pde.inference.metric import as_metric
from gpjax_pde.inference.modes import Mode, Objective
from gpjax_pde.inference.parallel import workers
from gpjax_pde.inference.runner import Runner
from gpjax_pde.inference.settings import Settings
from gpjax_pde.inference.transitions import Chain, LogDensity, Sampler, Tuning, blank_adaptation
from gpjax_pde.inference.verdict import Records

_WINDOWS = (0.1, 0.3, 0.7, 1.0)
"""Where the stages of warm-up end. The metric is learnt from all but the first and the last."""
_LAPLACE_WEIGHT = 50
"""How many draws the previous metric counts for, or four times the dimension if that is more."""
_AXES_WEIGHT = 20
_FIRST_REVIEW = 10 * surrogate.PERIOD
"""The surrogate is reviewed after this many draws, and whenever their number has doubled."""
_NEVER = np.int64(-1)
_FOR_TUNING = ("tuned_size", "gradient")


def sample(
    log_density: LogDensity,
    objective: Objective,
    modes: Sequence[Mode],
    settings: Settings,
    at_once: int,
    on_progress: Callable[[int], None] = lambda done: None,
    labels: Sequence[str] = (),
    series: Series | None = None,
) -> Records:
    """Warm the chains up, and return what they draw after that.

    Args:
        log_density: The target.
        objective: Its value and gradient, on the host.
        modes: Chains start at these in turn and jump between them. The first gives the metric.
        settings: The sampler and its lengths. Chains share their tuning, so warm-up is short.
        at_once: The most chains to run at one time on a device.
        on_progress: Called with the number of transitions that all chains have made.
        labels: For the first entries of a position, the gene that each belongs to, if any.
        series: Keeps the chains as they go. They go on from whatever it holds.

    Raises:
        InputError: If the checkpoint is unusable or no chain can start, unless the run has already
            sampled in this process. Then the checkpoint is discarded, or chains start at the mode.
    """
    series = series or Series()
    history = _load_history(series, objective, modes, settings)
    random = np.random.default_rng(settings.seed)
    chains = history.stored_chains or [
        _start(objective, modes[index % len(modes)], random, must_start=series.follows_sampling)
        for index in range(settings.chains)
    ]
    with workers(at_once) as pool:
        sampler = cast(Sampler, settings.method)
        runner = Runner(log_density, chains, history, sampler, at_once, pool, on_progress)
        if history.stored_tuning is not None and history.length > settings.warmup:
            history.take(settings.warmup)
            tuning = history.stored_tuning
        else:
            tuning = _warm_up(runner, modes, settings, labels)
        records = _draw(runner, tuning, settings)
    if tuning.surrogate is not None:
        is_legacy = history.is_legacy[settings.warmup : settings.warmup + settings.draws]
        records["energy"] = surrogate.repair_legacy_energy(records, tuning.surrogate, is_legacy)
    return {name: values for name, values in records.items() if name not in _FOR_TUNING}


def _load_history(
    series: Series, objective: Objective, modes: Sequence[Mode], settings: Settings
) -> History:
    try:
        history = History(series)
        if history.length:
            _validate_history(history, objective, modes, settings)
    except InputError:
        if not series.follows_sampling:
            raise
        # The attempt that led to this one was sampled again, so these parts are out of date.
        series.clear()
        return History(series)
    return history


def _validate_history(
    history: History, objective: Objective, modes: Sequence[Mode], settings: Settings
) -> None:
    has_tuning = history.stored_tuning is not None
    can_replay = history.has_surrogate_records == _may_use_surrogate(modes, settings)
    state, dimension = history.stored_chains[0].state, len(modes[0].position)
    if not ((has_tuning or can_replay) and _same_density(objective, state, dimension)):
        raise InputError(
            "The checkpoint's chains follow another density than the one found here. Resume "
            "with the machine and the versions that began the run, or start again without "
            "--resume."
        )


def _warm_up(
    runner: Runner, modes: Sequence[Mode], settings: Settings, labels: Sequence[str]
) -> Tuning:
    covariance, hopeful = modes[0].covariance, _may_use_surrogate(modes, settings)
    tuning = Tuning(
        as_metric(covariance, labels),
        np.float64(settings.target_acceptance),
        np.float64(0.5),
        _NEVER,
        surrogate.Surrogate.blank(len(covariance)) if hopeful else None,
        _NEVER,
        Jumps.among(modes),
    )
    ends, stages = [round(fraction * settings.warmup) for fraction in _WINDOWS], []
    for stage, (begin, end) in enumerate(itertools.pairwise([0, *ends])):
        tuning = runner.history.resolve_tuning(tuning._replace(adapt_from=np.int64(begin)))
        stages.append(records := runner.run(tuning, end - begin))
        step_size = np.exp(np.median(records["tuned_size"][:, -1]))
        tuning = tuning._replace(step_size=step_size, adapt_from=_NEVER)
        if 0 < stage < len(ends) - 1:
            covariance = _learn_covariance(records["position"], covariance)
            tuning = tuning._replace(metric=as_metric(covariance, labels))
    if tuning.surrogate is not None and (learnt := surrogate.learn(joined(stages[1:]))) is not None:
        return tuning._replace(surrogate=learnt, surrogate_from=np.int64(settings.warmup))
    return tuning


def _draw(runner: Runner, tuning: Tuning, settings: Settings) -> Records:
    parts: list[Records] = []
    while left := settings.draws - (done := runner.history.taken - settings.warmup):
        if parts and not surrogate.serves(joined(parts)):
            tuning = tuning._replace(surrogate_from=_NEVER)
        tuning = runner.history.resolve_tuning(tuning)
        count = left if tuning.surrogate_from < 0 else min(left, max(done, _FIRST_REVIEW))
        parts.append(runner.run(tuning, count))
    return joined(parts)


def _start(
    objective: Objective, mode: Mode, random: np.random.Generator, must_start: bool = False
) -> Chain:
    """Start twice as far out as the posterior's own draws, so that R-hat means something."""
    root = np.linalg.cholesky(mode.covariance)
    key = random.integers(2**32, size=2, dtype=np.uint32)
    # From a start that is not finite, or far down a cliff, the step size adapts to nothing.
    lowest = mode.value - 50 - 10 * len(root)
    for spread in 2 * 0.9 ** np.arange(200):
        position = mode.position + spread * root @ random.normal(size=len(root))
        value, gradient = objective(position)
        if value > lowest and np.isfinite(gradient).all():
            state = HMCState(position, np.float64(value), gradient)
            return Chain(key, state, blank_adaptation())
    if must_start:
        # Every transition from here diverges, so the run is saved and fails its diagnostics.
        state = HMCState(mode.position, np.float64(mode.value), np.zeros_like(mode.position))
        return Chain(key, state, blank_adaptation())
    raise InputError(
        "The posterior density is not finite anywhere near its mode, so no chain can start. "
        "Check the priors, the fixed values and the variances against the data's units."
    )


def _may_use_surrogate(modes: Sequence[Mode], settings: Settings) -> bool:
    small = len(modes[0].position) <= surrogate.MAX_DIMENSION
    return settings.surrogate and small and len(modes) == 1


def _same_density(objective: Objective, state: HMCState, size: int) -> bool:
    position: Any = state.position
    if len(position) != size:
        return False
    return bool(abs(objective(position)[0] - state.logdensity) <= ROUNDING_AND_BASIS)


def _learn_covariance(positions: np.ndarray, previous: np.ndarray) -> np.ndarray:
    centred = np.concatenate(positions - positions.mean(1, keepdims=True))
    weight = max(_LAPLACE_WEIGHT, 4 * len(previous))
    if weight > _LAPLACE_WEIGHT:
        # The draws are too few for so many correlations, but enough for the principal variances.
        variances, axes = np.linalg.eigh(previous)
        seen = ((centred @ axes) ** 2).sum(0) + _AXES_WEIGHT * variances
        previous = (axes * seen / (len(centred) + _AXES_WEIGHT)) @ axes.T
    return (centred.T @ centred + weight * previous) / (len(centred) + weight)
