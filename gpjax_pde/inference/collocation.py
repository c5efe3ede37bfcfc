"""Choosing how many points impose the constraints, and verifying that more change nothing."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from gpjax_pde.errors import InputError, listed
from gpjax_pde.inference.modes import find_modes, outline
from gpjax_pde.inference.planning import Plan, Planner, objective
from gpjax_pde.inference.prediction import predict
from gpjax_pde.inference.residuals import describe_violation, find_violations
from gpjax_pde.inference.target import Target
from gpjax_pde.inference.verdict import Verdict
from gpjax_pde.models.collocation import Collocation, rows_needed
from gpjax_pde.models.equations import Equations
from gpjax_pde.process import Observations, grid

MAX_ROWS = 2500
MAX_ERROR = 0.25
"""In the log likelihood, as a root mean square over the posterior. No mean moves by more than this
many standard deviations, to first order."""
MAX_CHANGE = 1e-4
"""Without data: in any output, relative to its largest value."""
_NODES_A_LENGTHSCALE, _SPARE_NODES = 1.6, 3
_FEWEST_ROWS, _FIRST_ROWS = 48, 500
_SPARE_ROWS = 700
"""With data, only the lengthscales can ask for more rows than this. A rough solution converges so
slowly that more would buy little, and a few equations less mostly widen the intervals."""
_MAX_SLACK_BIAS = 0.01
"""Without data: the change in an output, relative to its largest value, if the slack is doubled."""
_VAGUE = 0.05
_OUTLINE_DROP = 2.0
_SOFT_JITTERS = (1e-2, 1e-5)
_LOOSEST = 1e-5
_PROBES = 400


class Collocator:
    """Holds the planner of a constrained fit, and replaces it whenever the points change.

    Args:
        planner: Its model's constraints need not have any points yet.
        fixed: The number of points along some axes, which is then not chosen.
    """

    def __init__(self, planner: Planner, fixed: Mapping[str, int]):
        self.planner, self.log, self.error = planner, list[str](), math.inf
        self.fixed, self.sparse = fixed, False
        self._has_unresolved_feature = False
        self.allowed = MAX_ERROR if planner.data else MAX_CHANGE
        first = self._counts_for(np.array(planner.starts[:2]))
        # Without data there is no sampling to slow down, and more points narrow the error bars.
        fewest = _FEWEST_ROWS if planner.data else _FIRST_ROWS
        first = np.maximum(first, min(fewest ** (1 / len(first)), 2 * _FEWEST_ROWS))
        self._use(affordable(self.model, first, fixed, _FIRST_ROWS), [])
        if planner.data:
            self.planner.scan_frequencies()
            self._use(self.counts, self._soft_modes())

    @property
    def model(self) -> Equations:
        """The model, with the present points."""
        return cast(Equations, self.planner.target.model)

    @property
    def counts(self) -> tuple[int, ...]:
        """The present number of points along each axis."""
        return cast(Collocation, self.model.collocation).counts

    def settle(self) -> Plan:
        """Return a plan whose points suffice around the modes, or are the most allowed."""
        while True:
            plan = self.planner.first()
            free = len(plan.target.space.names)
            positions = [mode.position[None, :free] for mode in plan.modes]
            if self.planner.data and free:
                positions.append(outline(objective(plan.target), plan.modes[0], _OUTLINE_DROP))
            if not self.refine(plan, np.concatenate(positions)):
                return plan

    def refine(self, plan: Plan, positions: np.ndarray) -> bool:
        """Measure the error at `positions`. Take more points if it asks for them, and say if so."""
        counts, needed = np.array(self.counts), self._counts_for(positions)
        denser = np.maximum(np.ceil(1.2 * counts) + 1, np.minimum(needed, 1.5 * counts))
        finer = dataclasses.replace(plan.target, model=self.model.collocated(denser.tolist()))
        self.error = _difference(plan.target, finer, positions, bool(self.planner.data))
        # Points further apart than a lengthscale impose little, and so do a few more of them.
        typical = self._counts_for(positions, np.median)
        self.sparse = self._rows(np.maximum(counts, (typical - 1) / 2)) > self._rows(counts)
        if self.error == math.inf and not self.planner.data:
            raise InputError(
                "The solution is not finite. Check that every coefficient and source is finite "
                "over the domain and on its faces."
            )
        if self.error <= self.allowed and not self.sparse:
            return False
        # The first counts were a guess, so some axes may have too many.
        needed = np.maximum(needed, counts * bool(self.log))
        growth = 1.25 if self.error < 3 * self.allowed else 2.0
        wanted = np.ceil(growth ** (1 / len(counts)) * counts)
        wanted = (
            needed
            if self._rows(needed) > 0.9 * growth * self._rows(counts)
            else np.maximum(needed, wanted)
        )
        most = max(_SPARE_ROWS, self._rows(typical)) if self.planner.data else MAX_ROWS
        wanted = affordable(self.model, wanted, self.fixed, min(most, MAX_ROWS))
        if self._rows(wanted) < 1.05 * self._rows(counts):
            return False
        self.log.append(f"{self._describe()} left an error of {self.error:.2g}.")
        self._use(wanted, [mode.position[: positions.shape[1]] for mode in plan.modes[:2]])
        return True

    def facts(self) -> dict[str, Any]:
        """Return what the summary records."""
        where = "the log likelihood" if self.planner.data else "the solution, relatively,"
        last = (
            f"Imposed the constraints at {self._describe()}: more points change {where} by "
            f"{self.error:.2g}, and {self.allowed} is allowed."
        )
        return {
            "collocation": dict(zip(self.model.axes, self.counts, strict=True)),
            "rows": self._rows(self.counts),
            "jitter": float(cast(Collocation, self.model.collocation).jitter),
            "max_error": self.error,
            "decisions": [*self.log, last],
        }

    def judge(self, verdict: Verdict, target: Target, positions: np.ndarray) -> None:
        """Add to the verdict what is wrong with the constraints at the run's `positions`."""
        has_data = bool(self.planner.data)
        by_draw = [find_violations(target, position, has_data=has_data) for position in positions]
        # One draw may come from a tail, so the majority decides.
        if 2 * sum(map(bool, by_draw)) > len(by_draw):
            worst = max(itertools.chain(*by_draw), key=lambda residual: residual.peak)
            self._has_unresolved_feature = worst.is_at_feature
            verdict.failures.append(describe_violation(self.model, worst))
        if self.sparse or not self.error <= self.allowed:
            verdict.failures.append(self._describe_nonconvergence())
        if verdict.failures:
            return
        if not has_data:
            self._check_solution(verdict, target, positions[:1])
            return
        collocation, gp = cast(Collocation, self.model.collocation), target.typical(positions)
        if loose := collocation.loosened(gp, _LOOSEST):
            verdict.failures.append(
                f"The fit evades {loose[0]} by a kernel so large that rounding hides the "
                "residual. The equation contradicts the data or another constraint: correct it."
            )

    def _check_solution(self, verdict: Verdict, target: Target, positions: np.ndarray) -> None:
        """Check a solution without data for amplified slack and a large standard deviation."""
        points = dict.fromkeys(self.model.outputs, probes(self.model))
        solution = predict(target, positions, points)
        softened = predict(_double_slack(target), positions, points)
        for name, (mean, variance) in solution.items():
            size, sd = abs(mean).max(), variance.max() ** 0.5
            if (change := abs(softened[name].mean - mean).max()) > _MAX_SLACK_BIAS * size:
                verdict.failures.append(
                    f"The equations amplify the slack that the constraints are allowed: doubling "
                    f"its variance changes {name} by {change:.2g}, beside values of up to "
                    f"{size:.2g}. Fit a smaller [model.domain], over which the solution grows less."
                )
            elif sd > _VAGUE * size and name == self.model.outputs[0]:
                verdict.warnings.append(
                    f"The standard deviation of {name} reaches {sd:.2g}, beside values of up to "
                    f"{size:.2g}. The conditions may leave it undetermined: check that none is "
                    "missing."
                )

    def suggest_lengthscales(self, positions: np.ndarray) -> list[str]:
        """Return the remedy for a failed fit with a varying source, if a lengthscale is free.

        The likelihood is conditional on the constraints, so it does not penalise a lengthscale
        that is too long for the source. The residual then grows, and the sampler diverges.
        """
        sources = [constraint.residual.source() for constraint in self.model.system.constraints]
        has_source = any(source is not None and source.varies for source in sources)
        if not (self.planner.data and has_source) or self._has_unresolved_feature:
            return []
        values = self.planner.target.space.natural(positions)
        settings = [
            f"{name} = {np.median(values[name]) / 3:.2g}"
            for name in self.model.lengthscales
            if name in values
        ]
        if not settings:
            return []
        return [
            "With a source that varies, a fixed, shorter lengthscale often cures this. Try "
            f"[parameters] {listed(settings)}."
        ]

    def _describe_nonconvergence(self) -> str:
        quantity = "the log likelihood" if self.planner.data else "the solution, relatively,"
        evidence = f"more points change {quantity} by {self.error:.2g} (limit {self.allowed})"
        if self.sparse:
            evidence = "they are over a lengthscale apart"
        remedies = ["a smaller [model.domain]"]
        if any(f.kind.startswith("matern") for t in self.model.system.kernels for f in t.factors):
            remedies.insert(0, 'a smoother [model] kernel, such as "rbf"')
        if self._rows(self.counts) < MAX_ROWS:
            remedies.append(f"a [model] collocation of more than {self._describe()}")
        return (
            f"The constraints have not converged at {self._describe()}: {evidence}. Check that "
            f"the equations suit the data, then try {', or '.join(remedies)}."
        )

    def _describe(self) -> str:
        return " x ".join(map(str, self.counts)) + " points"

    def _rows(self, counts: Any) -> int:
        return rows_needed(counts, self.model.system.constraints)

    def _counts_for(self, positions: np.ndarray, pick: Any = np.min) -> np.ndarray:
        space = self.planner.target.space
        values = space.fixed | {k: pick(v) for k, v in space.natural(positions).items()}
        return counts_for(self.model, values)

    def _use(self, counts: Sequence[int], first: list[np.ndarray]) -> None:
        self.planner = self.planner.for_model(self.model.collocated(counts), first)
        if first and self._rows(counts) > _FIRST_ROWS:
            self.planner.starts = self.planner.starts[: len(first) + 1]

    def _soft_modes(self) -> list[np.ndarray]:
        """Return starts from tightening the constraints by steps.

        A tight equation has narrow modes, such as an oscillator's frequency. A loose one lets the
        field follow the data, and its coefficients follow the field.
        """
        pilot, starts = self.planner.pilot, self.planner.starts
        collocation = cast(Collocation, self.model.collocation)
        for jitter in (each for each in _SOFT_JITTERS if each > collocation.jitter):
            soft = dataclasses.replace(collocation, jitter=jitter)
            target = dataclasses.replace(
                pilot, model=dataclasses.replace(self.model, collocation=soft)
            )
            modes = find_modes(objective(target.on(pilot.solver)), starts, 60)
            starts = [mode.position for mode in modes[:2]] or starts
        return starts


def counts_for(model: Equations, values: Mapping[str, float]) -> np.ndarray:
    """Return the points along each axis that usually resolve these lengthscales."""
    spans, shortest = np.ptp(np.asarray(model.domain), axis=1), np.full(len(model.axes), np.inf)
    for name, axis in model.system.lengthscales.items():
        shortest[axis] = min(shortest[axis], values[name])
    return np.round(_SPARE_NODES + _NODES_A_LENGTHSCALE * spans / shortest).clip(max=MAX_ROWS)


def affordable(model: Equations, counts: Any, fixed: Mapping[str, int], most: int) -> list[int]:
    """Return the counts with the `fixed` ones put in, and the others cut to make `most` rows."""
    flat = np.ptp(np.asarray(model.domain), axis=1) == 0
    for share in 0.95 ** np.arange(200):
        free = np.where(flat, 1, np.ceil(share * np.asarray(counts)))
        cut = [fixed.get(axis, int(n)) for axis, n in zip(model.axes, free, strict=True)]
        if (rows := rows_needed(cut, model.system.constraints)) <= most:
            break
    if rows > 2 * MAX_ROWS:
        raise InputError(f"model.collocation makes {rows} rows. Give at most {2 * MAX_ROWS}.")
    return cut


def probes(model: Equations) -> np.ndarray:
    """Return a few hundred points over the domain."""
    return grid(np.asarray(model.domain), round(_PROBES ** (1 / len(model.axes))))


def _double_slack(target: Target) -> Target:
    """Return the target with twice the variance on every constraint's rows."""
    model = cast(Equations, target.model)
    collocation = cast(Collocation, model.collocation)
    rows = {
        name: Observations(rows.points, rows.values, 2 * np.asarray(rows.variances))
        for name, rows in collocation.rows.items()
    }
    model = dataclasses.replace(model, collocation=dataclasses.replace(collocation, rows=rows))
    return dataclasses.replace(target, model=model).on(target.solver)


def _difference(target: Target, finer: Target, positions: np.ndarray, data: bool) -> float:
    if data:
        errors = abs(target.log_likelihoods(positions) - finer.log_likelihoods(positions))
        return float(np.nan_to_num(np.sqrt(np.mean(errors**2)), nan=np.inf))
    points = dict.fromkeys(target.model.outputs, probes(cast(Equations, target.model)))
    changes = []
    for position in positions[:: 1 + len(positions) // 8]:
        ours, theirs = (predict(each, position[None], points) for each in (target, finer))
        # An output that is nearly zero has no relative error to speak of.
        sizes = {
            k: abs(mean).max() + 1e2 * variance.max() ** 0.5
            for k, (mean, variance) in theirs.items()
        }
        changes += [abs(ours[k].mean - theirs[k].mean).max() / (sizes[k] or 1.0) for k in points]
    return float(np.nan_to_num(changes, nan=np.inf).max())
