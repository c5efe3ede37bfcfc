"""Finding a target's modes, and measuring its shape around them."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

import jax
import numpy as np
import optax

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""A log density and its gradient."""

TOLERANCE = 1e-4
"""A search has converged when a Newton step promises less than this gain in log density."""
_LOST_IN_ROUNDING = 0.005
"""Or less than this, a tenth of a standard deviation, if rounding hides any further gain."""
_FLATTEST = 1 / 25
"""The least curvature assumed, so that a flat direction gets a finite width."""
FINEST = 1e-14
"""The least curvature relative to the coordinates' own, which keeps a covariance positive."""
_WORTH_GOING_ON = 0.01
_LONGEST_STEP = 2.0
_MANY = 50
_DIRECTION = optax.scale_by_lbfgs(memory_size=20)
_begin, _direction = jax.jit(_DIRECTION.init), jax.jit(_DIRECTION.update)


@dataclasses.dataclass(frozen=True)
class Mode:
    """A local maximum, with the covariance of its Laplace approximation."""

    position: np.ndarray
    value: float
    covariance: np.ndarray
    converged: bool

    @property
    def log_mass(self) -> float:
        """The log of the Laplace approximation's integral, up to a constant."""
        return self.value + 0.5 * np.linalg.slogdet(self.covariance).logabsdet

    @functools.cached_property
    def precision(self) -> np.ndarray:
        """The inverse of the covariance."""
        return np.linalg.inv(self.covariance)

    def contains(self, position: np.ndarray) -> bool:
        """Return whether a position is within one standard deviation of the mode."""
        gap = position - self.position
        return bool(gap @ self.precision @ gap < 1)


def find_modes(
    objective: Objective,
    starts: Iterable[np.ndarray],
    iterations: int,
    guide: np.ndarray | None = None,
) -> list[Mode]:
    """Climb from each start that has a finite density. Return the distinct modes, best first.

    `guide` is a rough covariance, in whose units to climb. With many parameters, one is measured.
    """
    modes: list[Mode] = []
    for start in starts:
        if not _finite(*objective(start)):
            continue
        position, spent = _climb(objective, start, iterations, modes, guide)
        if guide is None and len(start) > _MANY:
            guide = _polish(objective, position, 0).covariance
            position, more = _climb(objective, position, iterations - spent, modes, guide)
            spent += more
        if not _among(modes, position):
            mode = _finish(objective, position, iterations - spent)
            if not _among(modes, mode.position):
                modes.append(mode)
    return sorted(modes, key=lambda mode: -mode.value)


def outline(
    objective: Objective, mode: Mode, drop: float, chosen: list[int] | slice = slice(None)
) -> np.ndarray:
    """Return two points for each chosen parameter, where the log density is `drop` lower.

    The parameter is moved down and up from the mode, and the others follow by their correlations.
    """
    directions = (mode.covariance / np.sqrt(np.diag(mode.covariance))[:, None])[chosen]
    return np.array([_walk(objective, mode, each, drop) for each in (*-directions, *directions)])


def _walk(objective: Objective, mode: Mode, direction: np.ndarray, drop: float) -> np.ndarray:
    near, far = 0.0, 4 * np.sqrt(2 * drop)
    for _ in range(7):
        middle = (near + far) / 2
        if objective(mode.position + middle * direction)[0] > mode.value - drop:
            near = middle
        else:
            far = middle
    return mode.position + near * direction


def _climb(
    objective: Objective,
    position: np.ndarray,
    iterations: int,
    known: list[Mode],
    guide: np.ndarray | None,
) -> tuple[np.ndarray, int]:
    """Run L-BFGS until it stalls or reaches a known mode; return the steps taken too.

    The loop is on the host: optax's own line search compiles the objective several times
    over, which takes longer than all the searches together. With many parameters and no
    `guide`, it only makes a beginning.
    """
    if guide is None and len(position) > _MANY:
        iterations //= 3
    root = np.eye(len(position)) if guide is None else np.linalg.cholesky(guide)
    inverse = root if guide is None else np.linalg.inv(root)
    value, gradient = objective(position)
    state = _begin(position)
    for iteration in range(iterations):
        update, state = _direction(-(root.T @ gradient), state, inverse @ position)
        direction = -(root @ np.asarray(update))
        if not direction @ gradient > 0:
            state, direction = _begin(position), root @ (root.T @ gradient)
        step = _line_search(objective, position, value, gradient, direction)
        if step is None:
            return position, iteration
        gain = step[1] - value
        position, value, gradient = step
        if gain < TOLERANCE or _among(known, position):
            return position, iteration
    return position, iterations


def _finish(objective: Objective, position: np.ndarray, iterations: int) -> Mode:
    """Polish; and where a narrow ridge stalled the climb, go on in the units of its curvature."""
    mode = _polish(objective, position, min(20, iterations))
    while not mode.converged and iterations > 20:
        position, spent = _climb(objective, mode.position, iterations - 20, [], mode.covariance)
        if not objective(position)[0] > mode.value + _WORTH_GOING_ON:
            break
        iterations -= 20 + spent
        mode = _polish(objective, position, min(20, iterations))
    return mode


def _polish(objective: Objective, position: np.ndarray, iterations: int) -> Mode:
    """Take Newton steps, whose promised gain measures convergence whatever the units."""
    value, gradient = objective(position)
    covariance, spreads, _ = _curvature(objective, position, np.full(len(position), 1e-5))
    for remaining in reversed(range(iterations + 1)):
        # Each coordinate moves alone, so its step follows its spread with the others held.
        covariance, spreads, concave = _curvature(objective, position, 0.05 * spreads)
        direction = covariance @ gradient
        promised = direction @ gradient / 2
        if not remaining:
            break
        if (step := _line_search(objective, position, value, gradient, direction)) is None:
            return Mode(position, value, covariance, concave and bool(promised < _LOST_IN_ROUNDING))
        position, value, gradient = step
        if promised < TOLERANCE:
            break
    return Mode(position, value, covariance, concave and bool(promised < TOLERANCE))


def _curvature(
    objective: Objective, position: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the Laplace covariance, the conditional sds, and whether the Hessian was concave.

    Differences of the compiled gradient cost nothing to compile, unlike `jax.hessian`.
    """
    rows = [
        objective(position - step)[1] - objective(position + step)[1] for step in np.diag(steps)
    ]
    hessian = np.reshape(rows, (len(steps),) * 2) / (2 * steps[:, None])
    if not np.isfinite(hessian).all():
        return np.diag(steps**2), steps, False
    # In each coordinate's own units, or the stiffest would drown the others in its rounding.
    units = abs(np.diag(hessian)).clip(_FLATTEST) ** -0.5
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2 * units * units[:, None])
    directions = units[:, None] * axes
    flattest = _FLATTEST * (directions**2).sum(0)
    positive = np.maximum(abs(curvatures), flattest).clip(FINEST * abs(curvatures).max(initial=0))
    return (
        (directions / positive) @ directions.T,
        units * (axes**2 @ positive) ** -0.5,
        bool((curvatures > -flattest).all()),
    )


def _line_search(
    objective: Objective,
    position: np.ndarray,
    value: float,
    gradient: np.ndarray,
    direction: np.ndarray,
) -> tuple[np.ndarray, float, np.ndarray] | None:
    step = direction / max(1.0, abs(direction).max(initial=0) / _LONGEST_STEP)
    for _ in range(20):
        new_value, new_gradient = objective(position + step)
        if _finite(new_value, new_gradient) and new_value > value + 1e-4 * (step @ gradient):
            return position + step, new_value, new_gradient
        step = step / 3
    return None


def _among(modes: list[Mode], position: np.ndarray) -> bool:
    return any(mode.contains(position) for mode in modes)


def _finite(value: float, gradient: np.ndarray) -> bool:
    return bool(np.isfinite(value) and np.isfinite(gradient).all())
