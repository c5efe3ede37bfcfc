"""Sources and coefficients evaluated in NumPy, and the locations of their narrow features."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from scipy.special import erf

from gpjax_pde.equations.parsing import ARITHMETIC
from gpjax_pde.equations.tree import Node

_SEARCH_POINT_COUNT = 4096
_ZOOM_COUNT = 8


def evaluate_closed_form(node: Node, values: Mapping[str, float], points: np.ndarray) -> np.ndarray:
    """Return an expression without fields or operators at each of the (n, axes) points."""
    if node.kind == "axis":
        return points[:, node.detail]
    if not node.arguments:
        return np.asarray(values[node.detail] if node.kind == "parameter" else node.detail, float)
    function = ARITHMETIC.get(node.kind) or getattr(np, node.detail, erf)
    return function(
        *(evaluate_closed_form(argument, values, points) for argument in node.arguments)
    )


def locate_features(node: Node, values: Mapping[str, float], box: np.ndarray) -> np.ndarray:
    """Return the interior points at which a source or a coefficient may change abruptly.

    A pulse can be narrower than any grid, but the argument of its function is smooth. The pulse
    lies at an extremum or a zero of that argument, and those are found by successive grids.

    Args:
        node: An equation's residual.
        values: Every parameter.
        box: The ends of each axis, with shape (axes, 2).

    Returns:
        An array of shape (features, axes), with NaN on the axes that a feature does not vary along.
    """
    features = [np.zeros((0, len(box)))]
    with np.errstate(all="ignore"):
        features += [feature[None] for feature in _walk_features(node, values, box)]
    return np.concatenate(features)


def _walk_features(
    node: Node, values: Mapping[str, float], box: np.ndarray
) -> Iterator[np.ndarray]:
    if node.kind == "shift":
        offset = np.eye(len(box))[node.detail] * evaluate_closed_form(
            node.arguments[1], values, box
        )
        for feature in _walk_features(node.arguments[0], values, box + offset[:, None]):
            yield feature - offset
        return
    if node.kind in ("call", "power", "quotient"):
        for argument in node.arguments[1:] if node.kind == "quotient" else node.arguments:
            if argument.has("axis") and not argument.has("diff", "shift", "response"):
                yield from _find_critical_points(argument, values, box)
    for argument in node.arguments:
        yield from _walk_features(argument, values, box)


def _find_critical_points(
    node: Node, values: Mapping[str, float], box: np.ndarray
) -> Iterator[np.ndarray]:
    axes = [axis for axis in node.names("axis") if box[axis, 0] < box[axis, 1]]
    if not axes:
        return
    for transform in (np.positive, np.negative, np.abs):
        point = _minimize_on_grids(
            lambda points, transform=transform: transform(  # type: ignore[misc]
                evaluate_closed_form(node, values, points)
            ),
            box,
            axes,
        )
        if ((box[axes, 0] < point[axes]) & (point[axes] < box[axes, 1])).any():
            yield np.where(np.isin(np.arange(len(box)), axes), point, np.nan)


def _minimize_on_grids(
    function: Callable[[np.ndarray], np.ndarray], box: np.ndarray, axes: list[int]
) -> np.ndarray:
    """Return the least point of a grid along `axes`, refined by finer grids around it."""
    count = round(_SEARCH_POINT_COUNT ** (1 / len(axes)))
    fractions = np.zeros((count ** len(axes), len(box)))
    fractions[:, axes] = np.indices([count] * len(axes)).reshape(len(axes), -1).T / (count - 1)
    low, high = box.T
    for _ in range(_ZOOM_COUNT):
        points = low * (1 - fractions) + high * fractions
        best = points[np.argmin(np.nan_to_num(function(points), nan=np.inf))]
        spacing = (high - low) / (count - 1)
        if (spacing[axes] < 1e-9 * np.ptp(box[axes], axis=1)).all():
            break
        low, high = np.maximum(best - spacing, low), np.minimum(best + spacing, high)
    return best
