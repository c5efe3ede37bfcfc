"""How well a fitted field satisfies its equations and conditions between the collocation points."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from gpjax_pde.equations.evaluation import locate_features
from gpjax_pde.equations.system import Constraint
from gpjax_pde.equations.tree import Node
from gpjax_pde.errors import InputError
from gpjax_pde.inference.prediction import Prediction, predict
from gpjax_pde.inference.target import Target
from gpjax_pde.models.collocation import extend_box
from gpjax_pde.models.equations import Equations

_MAX_RMS_RESIDUAL = 0.01
_MAX_PEAK_RESIDUAL = 0.05
"""A residual at one point, such as a corner, moves the solution less than a widespread one."""
_DOMAIN_ROUNDING = 1e-6
"""The fraction of its width by which a point may lie outside the domain without a check."""
_POINT_COUNT = 1024
_MIN_SCALE_FRACTION = 0.01
"""Where every term vanishes, as for a constant solution, the scale is this fraction of what the
terms would be if the fields changed by their own size over the domain."""


class Residual(NamedTuple):
    """The residual of one constraint.

    Sizes are fractions of an equation's largest term, or of a condition's largest value over the
    domain.
    """

    constraint: Constraint
    rms: float
    peak: float
    peak_point: np.ndarray
    is_at_feature: bool
    """Whether the residual is confined to an abrupt change in a source or a coefficient."""

    @property
    def is_violation(self) -> bool:
        """Whether it is over either limit."""
        return self.rms > _MAX_RMS_RESIDUAL or self.peak > _MAX_PEAK_RESIDUAL


def describe_violation(model: Equations, residual: Residual) -> str:
    """Return the failure message for a residual that is over the limit."""
    cause = (
        "Collocation with a stationary kernel cannot follow a solution that grows by orders of "
        "magnitude, has a thin layer or oscillates many times, nor conditions that contradict "
        "each other, as at a corner. Check the conditions, or fit a smaller [model.domain]."
    )
    if residual.is_at_feature:
        cause = (
            "A source or a coefficient changes there more abruptly than the collocation points "
            "can resolve. Smooth it, or fit the regions on either side of it separately."
        )
    return f"The solution does not satisfy {_describe_residual(model, residual)}. {cause}"


def require_equations_hold(target: Target, position: np.ndarray, points: np.ndarray) -> None:
    """Refuse `points` outside the domain, unless the equations hold all the way out to them.

    Raises:
        InputError: Naming the `[model.domain]` that would include the points.
    """
    model = cast(Equations, target.model)
    domain = np.asarray(model.domain)
    box = extend_box(domain, points)
    is_exceeded = abs(box - domain) > _DOMAIN_ROUNDING * np.ptp(domain, axis=1, keepdims=True)
    for axis, side in np.argwhere(is_exceeded):
        slab = box.copy()
        slab[axis, 1 - side] = domain[axis, side]
        for residual in find_violations(target, position, slab, has_data=True):
            if axis not in dict(residual.constraint.at):
                ranges = ", ".join(
                    f"{model.axes[index]} = [{box[index, 0]:.15g}, {box[index, 1]:.15g}]"
                    for index in np.flatnonzero(is_exceeded.any(1))
                )
                low, high = domain[axis]
                raise InputError(
                    f"{model.axes[axis]} = {box[axis, side]:.10g} is outside the domain on which "
                    f"the equations were imposed, [{low:.10g}, {high:.10g}], and a prediction "
                    f"there would not follow {residual.constraint.name}. Fit again with [model] "
                    f"domain = {{ {ranges} }}."
                )


def find_violations(
    target: Target,
    position: np.ndarray,
    region: np.ndarray | None = None,
    *,
    has_data: bool = False,
) -> list[Residual]:
    """Return the constraints that the conditional mean violates.

    Args:
        target: Its model has constraints.
        position: The parameters, and any latent numbers.
        region: A box to measure in place of the domain, with shape (axes, 2). The residual's
            standard deviation then counts too: far from the domain the mean is zero, which
            satisfies every homogeneous equation.
        has_data: Whether a term's size includes its standard deviation. Noisy data can leave a
            mean near zero. Without data, the standard deviation is itself the error.
    """
    model = cast(Equations, target.model)
    domain, constraints = np.asarray(model.domain), model.system.constraints
    free_values = target.space.natural(position[None])
    values = target.space.fixed | {name: value.item() for name, value in free_values.items()}
    tests, terms = [], []
    for constraint in constraints:
        node, box = constraint.residual, domain if region is None else region
        tests.append([(node, _select_points(node, values, constraint.restrict_box(box)))])
        points = _select_points(node, values, domain)
        terms.append([(term, points) for term in ([node] if constraint.at else _split_terms(node))])
    predictions = _predict(target, position, tests + terms)
    violations = []
    for index, constraint in enumerate(constraints):
        errors = _get_sizes(predictions[index][0], with_sd=region is not None)
        summarize = functools.partial(_summarize_errors, constraint, errors, tests[index][0][1])
        sizes = [_get_sizes(each, has_data).max() for each in predictions[len(constraints) + index]]
        residual = summarize(max(sizes))
        if residual.is_violation:
            minimum = _compute_min_scale(target, position, constraint, terms[index][0][1])
            residual = summarize(max(*sizes, minimum))
        elif residual.is_at_feature:
            # An unresolved pulse may be small beside the other terms, or a fit may shrink it.
            pulse_sizes = [
                size
                for (term, _), size in zip(terms[index], sizes, strict=True)
                if len(locate_features(term, values, domain))
            ]
            residual = summarize(max(pulse_sizes or sizes))
        if residual.is_violation:
            violations.append(residual)
    return violations


def _summarize_errors(
    constraint: Constraint, errors: np.ndarray, points: np.ndarray, scale: float
) -> Residual:
    """Summarize absolute residuals at `_select_points`."""
    relative = errors / max(scale, 1e-100)
    uniform, index = relative[: _POINT_COUNT // 2], relative.argmax()
    is_at_feature = index >= len(uniform) and np.quantile(uniform, 0.9) < 0.1 * relative[index]
    rms = float(np.sqrt(np.mean(uniform**2)))
    return Residual(constraint, rms, float(relative[index]), points[index], bool(is_at_feature))


def _compute_min_scale(
    target: Target, position: np.ndarray, constraint: Constraint, points: np.ndarray
) -> float:
    domain = np.asarray(cast(Equations, target.model).domain)
    terms = [
        (_remove_derivatives(term, domain), points) for term in _split_terms(constraint.residual)
    ]
    (predictions,) = _predict(target, position, [terms])
    return _MIN_SCALE_FRACTION * max(_get_sizes(each, with_sd=False).max() for each in predictions)


def _describe_residual(model: Equations, residual: Residual) -> str:
    system, constraint = model.system, residual.constraint
    text = system.lines[len(system.outputs) + system.constraints.index(constraint)]
    point = ", ".join(
        f"{k} = {v:.4g}" for k, v in zip(model.axes, residual.peak_point, strict=True)
    )
    scale = "its largest value over the domain" if constraint.at else "its largest term"
    return (
        f"{constraint.name} ({text}): the residual reaches {residual.peak:.1%} of {scale} at "
        f"{point} (limit {_MAX_PEAK_RESIDUAL:.0%}), with a root mean square of {residual.rms:.1%} "
        f"(limit {_MAX_RMS_RESIDUAL:.0%})"
    )


def _select_points(node: Node, values: Mapping[str, float], box: np.ndarray) -> np.ndarray:
    """Return points over a box and its faces, half of them at the expression's features if any."""
    random, shape = np.random.default_rng(0), (_POINT_COUNT, len(box))
    low, high = box.T
    points = low + (high - low) * random.uniform(-0.03, 1.03, shape)
    near_features = points[_POINT_COUNT // 2 :]
    features = np.unique(locate_features(node, values, box), axis=0)
    if not len(features):
        return np.resize(points[: _POINT_COUNT // 2], shape).clip(low, high)
    # A feature may vary along one axis only, so each point is moved to one feature for each axis.
    for _ in box:
        centres = features[random.integers(len(features), size=len(near_features))]
        # Its width is unknown, so the offsets are log-uniform.
        fractions = 10 ** random.uniform(-9, -2, centres.shape) * random.normal(size=centres.shape)
        np.copyto(near_features, centres + (high - low) * fractions, where=~np.isnan(centres))
    return points.clip(low, high)


def _predict(
    target: Target, position: np.ndarray, groups: Sequence[Sequence[tuple[Node, np.ndarray]]]
) -> list[list[Prediction]]:
    """Return the moments of each expression at its points. Equal expressions compile once."""
    model = cast(Equations, target.model)
    requests = [request for group in groups for request in group]
    nodes = dict.fromkeys(node for node, _ in requests)
    names = {node: f"expression {index}" for index, node in enumerate(nodes)}
    outputs = (*model.system.outputs, *((name, node) for node, name in names.items()))
    model = dataclasses.replace(model, system=dataclasses.replace(model.system, outputs=outputs))
    points = {
        name: np.concatenate([points for requested, points in requests if requested == node])
        for node, name in names.items()
    }
    predictions = predict(dataclasses.replace(target, model=model), position[None], points)
    parts = {
        name: iter(np.reshape(prediction, (2, -1, _POINT_COUNT)).swapaxes(0, 1))
        for name, prediction in predictions.items()
    }
    return [[Prediction(*next(parts[names[node]])) for node, _ in group] for group in groups]


def _get_sizes(prediction: Prediction, with_sd: bool) -> np.ndarray:
    """Return the absolute means, perhaps plus one sd, and zero where a coefficient is singular."""
    sizes = abs(prediction.mean) + (np.sqrt(prediction.variance) if with_sd else 0.0)
    return np.where(np.isfinite(sizes), sizes, 0.0)


def _split_terms(node: Node) -> Iterator[Node]:
    """Yield the terms of a sum, without their signs. Brackets and derivatives are not expanded."""
    if node.kind in ("sum", "negative"):
        for argument in node.arguments:
            yield from _split_terms(argument)
    else:
        yield node


def _remove_derivatives(node: Node, domain: np.ndarray) -> Node:
    """Replace each derivative by a division by the domain's width."""
    arguments = tuple(_remove_derivatives(argument, domain) for argument in node.arguments)
    if node.kind != "diff":
        return node._replace(arguments=arguments)
    axis, order = node.detail
    width = float(np.ptp(domain[axis])) or 1.0
    return Node("product", None, (Node("number", width**-order), *arguments))
