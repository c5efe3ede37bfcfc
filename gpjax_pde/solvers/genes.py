"""The transcription model on a small basis for the activity, with a block for each replicate."""

import dataclasses
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gpjax_pde.kernels import Points
from gpjax_pde.operators import Scalar
from gpjax_pde.process import Data, Observations, Process
from gpjax_pde.regulation import ACTIVITY, EXPRESSION, GENE, REPLICATE, TIME, Regulation
from gpjax_pde.solvers.base import Conditional, HeldOut, Readout, Solver
from gpjax_pde.solvers.basis import AxisBasis, eigenvectors, nodes_for
from gpjax_pde.solvers.dense import DenseSolver
from gpjax_pde.solvers.kinetics import USUAL_DECAY, Layout, ResponseTable, node_points
from gpjax_pde.solvers.latent import Coefficients, Expansion, LatentSolver, LinearLink, Link, Rows
from gpjax_pde.solvers.linalg import cholesky, inner, solve_lower
from gpjax_pde.solvers.profiles import GeneReadout

ROUNDING = 2e-15
"""Safely above the rounding error in the activity's covariance, relative to its trace."""
EXACT_SPAN = 20.0
"""The window, in lengthscales, up to which the exact solver works in a basis."""
_EXACT_SIGNAL = 1e9
"""The total signal-to-noise ratio up to which that basis's floor is lost in rounding."""


class GeneExpansion(Expansion):
    """Each replicate's activity as a polynomial over the window from `start` to the last row."""

    axis: AxisBasis
    """Over the time since the start."""
    table: ResponseTable
    """Of the basis functions; for a saturating response, of the nodes' cardinal polynomials."""
    data: dict[str, Observations]
    used: np.ndarray
    places: np.ndarray

    def __init__(self, rows: Observations, gp: Regulation, axis: AxisBasis, fastest: float = 0.0):
        layout = Layout.of(rows.points, int(rows.points[:, REPLICATE].max()) + 1, len(gp.decay))
        self.axis = axis
        functions = axis if gp.gamma is None else _cardinal(axis)
        self.table = ResponseTable.of(functions, layout.times - gp.start, fastest)
        index = layout.fill(np.arange(len(rows)), -1).reshape(layout.shape[0], -1)
        self.data, self.used = {EXPRESSION: rows.take(index.ravel())}, index >= 0
        self.places = layout.cells

    @property
    def size(self) -> int:
        return self.axis.directions.shape[1]

    def link(self, gp: Regulation) -> Link:
        mean, root = activity_prior(self.axis, gp)
        if gp.gamma is not None:
            responses, directions = self.table(gp.decay), self.axis.directions
            return _SaturatingLink(gp, responses, (directions @ mean)[None], directions @ root)
        driven = self.table.mixed(gp.decay, gp.sensitivity, mean[:, None])[..., 0]
        offset = (gp.basal / gp.decay)[:, None] + driven
        features = self.table.mixed(gp.decay, gp.sensitivity, root)
        return LinearLink(offset.reshape(1, -1), features.reshape(1, -1, self.size))

    def condition(self, gp: Regulation, mean: Coefficients, root: Array) -> Conditional:
        return _ActivityConditional(gp, self.axis, mean, root)

    def cells(self, index: Array) -> Array:
        return jnp.asarray(self.places)[index]

    def readout(self, points: dict[str, np.ndarray], gp: Regulation) -> Readout:
        return GeneReadout(points, gp, self.axis, len(self.used))


class ExactGeneSolver(Solver):
    """The exact likelihood of the linear Gaussian model, at any parameter value.

    Where a generous basis is right to rounding, the cost is linear in the genes. Elsewhere, the
    dense solver runs.
    """

    fine: LatentSolver
    dense: DenseSolver
    window: float

    def __init__(self, rows: Observations, gp: Regulation):
        self.window = window_of(rows, gp)
        axis = complete_axis(self.window, EXACT_SPAN, spare=6)
        self.fine = LatentSolver(GeneExpansion(rows, gp, axis), steps=0)
        self.dense = DenseSolver({EXPRESSION: rows})

    def log_likelihood(self, gp: Regulation) -> Scalar:
        rows, speeds = self.dense.data[EXPRESSION], gp.decay * self.window
        swing = gp.kernel.amplitude * gp.sensitivity * self.window / (1 + speeds)
        signal = swing[rows.points[:, GENE].astype(int)] ** 2 / gp.noise_variances(EXPRESSION, rows)
        suffices = (
            (gp.kernel.lengthscale.min() * EXACT_SPAN >= self.window)
            & ((speeds >= 0) & (speeds <= USUAL_DECAY)).all()
            & (signal.sum() <= _EXACT_SIGNAL)
        )
        return _either(gp, suffices, self.fine, self.dense)

    def condition(self, gp: Process) -> Conditional:
        return self.dense.condition(gp)

    def held_out(self, gp: Process, rows: Data, index: Array) -> HeldOut:
        return self.dense.held_out(gp, rows, index)


@eqx.filter_custom_jvp
def _either(gp: Regulation, first: Array, *solvers: Solver) -> Scalar:
    return jax.lax.cond(first, *(lambda gp, s=s: s.log_likelihood(gp) for s in solvers), gp)


@_either.def_jvp
def _either_jvp(primals: Any, tangents: Any) -> tuple[Scalar, Scalar]:
    """Take the gradient inside the branch, or both branches' temporaries would be filled."""
    gp, first, *solvers = primals
    branches = (jax.value_and_grad(lambda gp, s=s: s.log_likelihood(gp)) for s in solvers)
    value, gradient = jax.lax.cond(first, *branches, gp)
    return value, inner(gradient, tangents[0])


def window_of(rows: Observations, gp: Regulation) -> float:
    """Return the time from the start to the last row."""
    return float(rows.points[:, TIME].max() - gp.start)


def activity_axis(window: float, size: int) -> AxisBasis:
    """Return `size` functions, which suit windows of up to about `size` / 2 lengthscales."""
    nodes = 2 * size + 8
    directions, _ = eigenvectors(nodes, np.geomspace(1, size / 2, 6))
    return AxisBasis(window / 2, window / 2, directions[:, :size], ROUNDING * nodes)


def complete_axis(window: float, span: float, spare: int = 0) -> AxisBasis:
    """Return every function that rises above rounding, for up to `span` lengthscales.

    One that is left out still correlates with the others, by the root of its variance. A few
    `spare` ones put that under rounding too.
    """
    nodes = nodes_for(span)
    directions, variances = eigenvectors(nodes, span * np.geomspace(0.02, 1, 6))
    size = np.flatnonzero(variances.max(0) > ROUNDING * nodes).max() + 1 + spare
    return AxisBasis(window / 2, window / 2, directions[:, :size], ROUNDING * nodes)


def activity_prior(axis: AxisBasis, gp: Regulation) -> tuple[Array, Array]:
    """Return the prior mean of the axis's coefficients, and their covariance's Cholesky factor."""
    gp, nodes = _from_start(gp), node_points(axis)
    covariance = gp.covariance(ACTIVITY, ACTIVITY, 3).gram(nodes, nodes)
    floor = axis.floor * gp.kernel.amplitude**2 * jnp.eye(axis.directions.shape[1])
    root = cholesky(axis.directions.T @ covariance @ axis.directions + floor)
    return jnp.broadcast_to(gp.mean(ACTIVITY, nodes), len(nodes)) @ axis.directions, root


class _SaturatingLink(Link):
    gp: Regulation
    responses: Float[Array, "genes slots nodes"]
    mean: Float[Array, "1 nodes"]
    root: Float[Array, "nodes size"]

    def __call__(self, coefficients: Coefficients) -> Rows:
        return self._respond(self.gp.occupancy(self.mean + coefficients @ self.root.T))

    def tangent(self, coefficients: Coefficients | None) -> LinearLink:
        # From where the curves are steepest, Gauss-Newton steps do not overshoot.
        steepest = jnp.log(cast(Array, self.gp.gamma)).mean() - self.mean
        change = steepest if coefficients is None else coefficients @ self.root.T
        occupancy = self.gp.occupancy(self.mean + change)
        slopes = occupancy * (1 - occupancy)
        gains = self.gp.sensitivity[None, :, None] * slopes
        features = (self.responses[None] * gains[:, :, None]) @ self.root
        offset = self._respond(occupancy - slopes * change[:, None])
        return LinearLink(offset, features.reshape(*offset.shape, -1))

    def _respond(self, inputs: Array) -> Rows:
        return self.gp.expression(self.responses, inputs).reshape(len(inputs), -1)


class _ActivityConditional(Conditional):
    """The exact activity given the coefficients, which holds past the window's end too."""

    gp: Regulation
    axis: AxisBasis
    mean: Coefficients
    root: Array

    def project(self, output: str, points: Points) -> tuple[Array, Array, Array]:
        gp = _from_start(self.gp)
        in_first = points.at[:, TIME].add(-self.gp.start).at[:, REPLICATE].set(0)
        cross = gp.covariance(ACTIVITY, output, 3).gram(node_points(self.axis), in_first)
        explained = solve_lower(activity_prior(self.axis, gp)[1], self.axis.directions.T @ cross)
        own = points[None, :, REPLICATE] == jnp.arange(len(self.mean))[:, None]
        explained = explained[None] * own[:, None]
        change = jnp.einsum("br,brm->m", self.mean, explained)
        return change, jnp.concatenate(explained), jnp.concatenate(self.root @ explained)


def _cardinal(axis: AxisBasis) -> AxisBasis:
    return dataclasses.replace(axis, directions=np.eye(len(axis.directions)))


def _from_start(gp: Regulation) -> Regulation:
    """Return the process in the time since its start, where a distant origin costs no precision."""
    return dataclasses.replace(gp, start=0.0)
