"""Where constraints are imposed, and how tightly.

The points are Gauss-Legendre nodes, and each row's variance is inverse to its weight. The rows
then stand for an integral of the squared residual, so the likelihood has a limit as they grow.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.legendre import leggauss

from gpjax_pde.equations.system import Constraint
from gpjax_pde.operators import Scalar
from gpjax_pde.process import MultiOutputGP, Observations

_ROUNDING = 1e-13
_FAINT = 100
_PROBES = 5


class Collocation(eqx.Module):
    """The constraints' rows, and the scale of their slack."""

    counts: tuple[int, ...] = eqx.field(static=True)
    """The nodes along each axis."""
    rows: dict[str, Observations]
    jitter: float
    reference: dict[str, float]
    """Values of the kernels' parameters that stay fixed during a run."""

    def with_counts(
        self, counts: Sequence[int], constraints: Sequence[Constraint], domain: np.ndarray
    ) -> Collocation:
        """Return the same with other numbers of nodes. A flat axis gets one."""
        counts = tuple(
            int(n) if np.ptp(ends) else 1 for n, ends in zip(counts, domain, strict=True)
        )
        rows = {each.name: _rows(counts, domain, dict(each.at)) for each in constraints}
        return dataclasses.replace(self, counts=counts, rows=rows)

    def slack(self, name: str, reference: MultiOutputGP, actual: MultiOutputGP) -> Scalar:
        """Return the standard deviation that a constraint's residual is allowed.

        Its variance is `jitter` times the residual's prior variance under the reference kernel. A
        fit then cannot loosen a constraint, whether by a large amplitude or by small coefficients.
        Under a far fainter kernel that would impose nothing, so the slack then follows it down.
        The second term keeps it clear of rounding errors.
        """
        fixed, own = (self.prior_variance(name, gp) for gp in (reference, actual))
        variance = self.jitter * jnp.minimum(fixed, _FAINT * own) + _ROUNDING * own
        # A constraint such as x u = 0 at x = 0 says nothing, whatever its slack.
        return jnp.sqrt(jnp.where(variance == 0, 1.0, variance))

    def loosened(self, gp: MultiOutputGP, most: float) -> list[str]:
        """Return the constraints whose slack rounding has raised to a jitter of `most` or more."""
        rounding = {name: _ROUNDING * _prior_variance(self, name, gp) for name in self.rows}
        return [
            name
            for name, part in rounding.items()
            if part * self.jitter > most * (gp.noise[name] ** 2 - part)
        ]

    def prior_variance(self, name: str, gp: MultiOutputGP) -> Scalar:
        """Return a constraint's mean prior variance at a few of its rows."""
        points = self.rows[name].points
        # Steps of the golden ratio fall into no pattern on a grid.
        chosen = (np.arange(1, _PROBES + 1) * (5**0.5 - 1) / 2 % 1 * len(points)).astype(int)
        return gp.covariance(name, name, points.shape[1]).diagonal(points[chosen]).mean()


_prior_variance = jax.jit(Collocation.prior_variance, static_argnums=1)


def extend_box(box: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the smallest box, with shape (axes, 2), that holds both `box` and `points`."""
    corners = np.concatenate([np.transpose(box), points])
    return np.stack([corners.min(0), corners.max(0)], axis=1)


def rows_needed(counts: Sequence[int], constraints: Sequence[Constraint]) -> int:
    """Return the constraints' number of rows, without making them."""
    return sum(
        math.prod(n for axis, n in enumerate(counts) if axis not in dict(each.at))
        for each in constraints
    )


def _rows(counts: Sequence[int], domain: np.ndarray, at: dict[int, float]) -> Observations:
    nodes, weights = [], []
    for axis, (count, (low, high)) in enumerate(zip(counts, domain, strict=True)):
        x, w = leggauss(1 if axis in at else count)
        nodes.append([at[axis]] if axis in at else low + (high - low) * (x + 1) / 2)
        weights.append(w / 2)
    points = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, len(counts))
    share = functools.reduce(np.multiply.outer, weights).ravel()
    return Observations(points, np.zeros(len(points)), 1 / share)
