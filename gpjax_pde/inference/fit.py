"""A whole fit: plan, optimise or sample, verify the solver, and judge the result."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from gpjax_pde import limits
from gpjax_pde.errors import InputError
from gpjax_pde.inference.collocation import Collocator
from gpjax_pde.inference.conflicts import PriorSources, check_priors
from gpjax_pde.inference.estimates import describe_estimate, judge_estimate
from gpjax_pde.inference.hosts import gathered, hardware
from gpjax_pde.inference.journal import Journal
from gpjax_pde.inference.learning import notes_on
from gpjax_pde.inference.monitor import Monitor
from gpjax_pde.inference.parallel import run_in_background
from gpjax_pde.inference.planning import Plan, Planner
from gpjax_pde.inference.precision import HOPELESS, NOTICEABLE, lost_in_rounding
from gpjax_pde.inference.prediction import thin
from gpjax_pde.inference.reduction import MAX_ERROR
from gpjax_pde.inference.refinement import planner_for
from gpjax_pde.inference.settings import Settings
from gpjax_pde.inference.target import Target
from gpjax_pde.inference.verdict import Records, Summaries, Verdict
from gpjax_pde.models.base import Model
from gpjax_pde.models.parameters import ParameterSpace
from gpjax_pde.process import Data
from gpjax_pde.solvers.basis import BasisError
from gpjax_pde.solvers.dense import DenseSolver

_ENLARGEMENTS, _COLLOCATION_DRAWS = 2, 48
_RESIDUAL_DRAWS = 5
type _Run = Callable[[Planner, Plan], Records]


class _Outcome(NamedTuple):
    """One run of the sampler or the optimiser, and what summary.json records of its solver."""

    plan: Plan
    records: Records
    solver: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Fit:
    """The outcome of a fit. A point estimate is held as one chain of one draw."""

    target: Target
    settings: Settings
    positions: np.ndarray
    """Unconstrained, with shape (chain, draw, free parameters and then latent numbers)."""
    draws: dict[str, np.ndarray]
    """Each free parameter in natural units, with shape (chain, draw)."""
    statistics: Records
    """The sampler's record of each draw; empty for a point estimate."""
    summaries: Summaries
    log_likelihood: float | None
    """At a point estimate."""
    solver: dict[str, Any]
    """Which solver was used, its measured error, and the decisions that led to it."""
    verdict: Verdict
    hardware: dict[str, Any]


def require_float64() -> None:
    """Refuse to fit in single precision, where the likelihood would be silently wrong."""
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError(
            "Fitting needs float64. Add this line at the start of your program:\n"
            '    jax.config.update("jax_enable_x64", True)'
        )


def planner_of(
    model: Model,
    space: ParameterSpace,
    data: Data,
    guesses: Sequence[Mapping[str, float]],
    settings: Settings,
) -> Planner:
    """Return the planner that searches from `guesses`, among other starts."""
    require_float64()
    if not space.names:
        settings = settings.model_copy(update={"method": "mle"})
    if settings.transitions * len(space.names) > limits.NUMBERS_DRAWN:
        raise InputError(
            f"{settings.transitions:,} transitions of {len(space.names):,} parameters are over the "
            f"limit of {limits.NUMBERS_DRAWN:,} numbers. Lower [inference] draws or chains."
        )
    target = Target(model, space, DenseSolver(data), with_prior=settings.method != "mle")
    return planner_for(model)(target, data, [space.position(each) for each in guesses], settings)


def fit(
    planner: Planner,
    monitor: Monitor,
    collocation: Mapping[str, int],
    journal: Journal,
    prior_sources: PriorSources,
    precompile: Callable[[Planner, Plan], None] | None = None,
) -> Fit:
    """Fit the free parameters. `collocation` fixes the constraints' points along some axes.

    `precompile` is called in another thread whenever sampling begins.

    Raises:
        InputError: If no start has a finite density, or no solver can hold the data. Once there
            are draws, such an error is a failure in the verdict instead, and the draws are kept.
    """
    space, settings, collocator = planner.target.space, planner.settings, None
    if settings.samples:
        # Imported here, so that a point estimate never waits for BlackJAX.
        from gpjax_pde.inference import diagnostics

        ready = diagnostics.compile_ahead(settings)
    # A second attempt depends on all the draws of the first, so a longer run has its own.
    later = (f"chains-{attempt}-of-{settings.draws}" for attempt in itertools.count(2))
    attempts = map(journal, itertools.chain(["chains"], later))

    def run(planner: Planner, plan: Plan) -> Records:
        if not settings.samples:
            return _at_the_mode(plan)
        # Imported here, so that a point estimate never waits for BlackJAX.
        from gpjax_pde.inference.chains import run_chains

        with run_in_background(lambda: precompile(planner, plan) if precompile else None):
            return run_chains(plan, planner, monitor, next(attempts))

    # BLAS's threads only slow the small matrices down, and would make rounding vary.
    with threadpool_limits(1):
        with monitor.stage("search"):
            if planner.target.model.is_constrained:
                collocator = Collocator(planner, collocation)
            elif planner.data:
                planner.scan_frequencies()
            plan = collocator.settle() if collocator else planner.first()
            if lost := gathered(lost_in_rounding(plan, planner.data, HOPELESS)):
                return _given_up(plan, settings, lost[0])
        if collocator:
            outcomes = _constrained_run(collocator, plan, monitor, run)
        else:
            outcomes = _verified_run(planner, plan, monitor, run)
        (plan, records, solver), verification_failures = _get_last_outcome(outcomes)
    positions = records.pop("position")
    draws, log_likelihood = space.natural(positions), None
    if settings.samples:
        with monitor.stage("diagnostics"):
            ready.result()
            summaries, latent = diagnostics.summarise_with_latent(
                draws, positions[..., len(draws) :]
            )
        verdict = diagnostics.judge_draws(summaries | latent, records, settings, len(plan.modes))
    else:
        summaries, log_likelihood = describe_estimate(plan)
        records, verdict = {}, judge_estimate(plan, settings)
    flat = np.concatenate(positions)[:, : len(draws)]
    if draws:
        verdict.notes = notes_on(space, flat if settings.samples else None, plan.modes)
    # The draws of an equation that is not satisfied often fail their own diagnostics as a result.
    causes = Verdict(verification_failures)
    with threadpool_limits(1), monitor.stage("verification"):
        if collocator and not verification_failures:
            collocator.judge(causes, plan.target, thin(positions, _RESIDUAL_DRAWS))
        if planner.data and not causes.failures:
            check_priors(plan, prior_sources, causes)
    verdict.failures[:0] = causes.failures
    verdict.warnings[:0] = causes.warnings
    if verdict.failures:
        verdict.failures += collocator.suggest_lengthscales(flat) if collocator else []
        verdict.failures += lost_in_rounding(plan, planner.data, NOTICEABLE)
    described = summaries, log_likelihood, solver, verdict, hardware()
    return Fit(plan.target, settings, positions, draws, records, *described)


def _get_last_outcome(outcomes: Iterator[_Outcome]) -> tuple[_Outcome, list[str]]:
    """Return the last outcome, and a failure if the attempt to improve on it was impossible."""
    last = next(outcomes)
    try:
        for outcome in outcomes:
            last = outcome
    except InputError as error:
        return last, [f"The solver's error could not be verified to be small. {error}"]
    return last, []


def _constrained_run(
    collocator: Collocator, plan: Plan, monitor: Monitor, run: _Run
) -> Iterator[_Outcome]:
    """Run, and run again with more collocation points until their error at the draws is small."""

    def add_constraints(outcome: _Outcome) -> _Outcome:
        metadata = collocator.facts()
        decisions = outcome.solver["decisions"] + metadata.pop("decisions")
        solver = outcome.solver | {"decisions": decisions, "constraints": metadata}
        return outcome._replace(solver=solver)

    while True:
        for outcome in _verified_run(collocator.planner, plan, monitor, run):
            yield add_constraints(outcome)
        if not collocator.planner.settings.samples:
            return
        with monitor.stage("verification"):
            positions = thin(outcome.records["position"], _COLLOCATION_DRAWS)
            if not collocator.refine(outcome.plan, positions[:, : len(plan.target.space.names)]):
                break
        with monitor.stage("search"):
            plan = collocator.settle()
    yield add_constraints(outcome)


def _verified_run(planner: Planner, plan: Plan, monitor: Monitor, run: _Run) -> Iterator[_Outcome]:
    """Run, and run again on a better solver until its error at the draws is small.

    Each run is yielded as soon as it ends, and the last again with its measured error.
    """
    free = len(plan.target.space.names)
    missed, attempt = np.zeros((0, free)), 0
    while True:
        if plan.target.solver.latent_size:
            with monitor.stage("search"):
                plan = planner.with_latent(plan)
        records = run(planner, plan)
        if (size := plan.target.solver.basis_size) is None:
            yield _Outcome(plan, records, {"name": "dense", "decisions": planner.log})
            return
        solver = {"name": "reduced", "basis_size": size, "decisions": planner.log}
        yield _Outcome(plan, records, solver | {"max_error": None})
        checked = planner.hardest(
            np.concatenate(records["position"])[:, :free], records["lp"].ravel()
        )
        try:
            with monitor.stage("verification"):
                errors, reference = planner.errors(plan.target, checked)
        except BasisError as error:
            plan = planner.fall_back(f"its error cannot be measured, as {error}")
            continue
        worst = max(gathered([float(errors.max())]))
        planner.log.append(
            f"Compared it with {reference} at {len(checked)} draw(s): the largest error in the "
            f"log likelihood is {worst:.2g}, and {MAX_ERROR} is allowed."
        )
        yield _Outcome(plan, records, solver | {"max_error": worst})
        if worst <= MAX_ERROR:
            return
        missed, attempt = np.concatenate([missed, checked]), attempt + 1
        with monitor.stage("search"):
            if attempt > _ENLARGEMENTS:
                plan = planner.fall_back(f"its error stays over {MAX_ERROR}")
            else:
                starts = np.array([mode.position[:free] for mode in plan.modes])
                plan = planner.reduced(starts, MAX_ERROR / 5**attempt, also=missed)


def _at_the_mode(plan: Plan) -> Records:
    position = plan.modes[0].position[: len(plan.target.space.names)]
    return {"position": position[None, None], "lp": np.full((1, 1), plan.modes[0].value)}


def _given_up(plan: Plan, settings: Settings, cause: str) -> Fit:
    """Return the mode as a failed point estimate."""
    settings = settings.model_copy(update={"method": "map"} if settings.samples else {})
    positions, target = _at_the_mode(plan)["position"], plan.target
    solver: dict[str, Any] = {
        "name": "reduced" if target.solver.basis_size else "dense",
        "decisions": [],
    }
    if collocation := getattr(target.model, "collocation", None):
        counts = dict(zip(target.model.axes, collocation.counts, strict=True))
        solver["constraints"] = {"collocation": counts}
    verdict = Verdict([f"{cause} Only a rough mode is reported."])
    described = *describe_estimate(plan), solver, verdict, hardware()
    return Fit(target, settings, positions, target.space.natural(positions), {}, *described)
