"""Predicting the genes' profiles, for either response, from the activity's conditional."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from gpjax_pde.errors import InputError
from gpjax_pde.kernels import Points
from gpjax_pde.regulation import ACTIVITY, EXPRESSION, REPLICATE, TIME, Regulation
from gpjax_pde.solvers.base import Conditional, Pointwise, Readout
from gpjax_pde.solvers.basis import MAX_NODES, AxisBasis
from gpjax_pde.solvers.kinetics import Layout, ResponseTable, node_points

_FIXED_DRAWS = 256
"""A saturating response has no closed-form moments. They are those of this many activities."""


class GeneReadout(Readout):
    """Takes the activity at nodes from the conditional, and solves the genes' equations from it."""

    nodes: Float[np.ndarray, "replicates nodes 3"]
    activity: dict[str, np.ndarray]
    """The points of that output, if it is wanted."""
    table: ResponseTable | None
    cells: np.ndarray | None

    def __init__(
        self, points: dict[str, np.ndarray], gp: Regulation, axis: AxisBasis, replicates: int
    ):
        self.activity = {name: P for name, P in points.items() if name == ACTIVITY}
        self.table = self.cells = None
        if EXPRESSION in points:
            layout = Layout.of(points[EXPRESSION], replicates, len(gp.decay))
            half = max(axis.half_width, (layout.times.max() - gp.start) / 2)
            count = int(len(axis.directions) * half / axis.half_width)
            if count > 4 * MAX_NODES:
                raise InputError(
                    f"t = {layout.times.max():g} is too far past the data. Ask for less."
                )
            axis = AxisBasis(half, half, np.eye(count), 0.0)
            self.table = ResponseTable.of(axis, layout.times - gp.start, 10 * float(gp.decay.max()))
            self.cells = layout.cells
        offsets = np.arange(replicates)[:, None, None] * np.eye(3)[REPLICATE]
        self.nodes = node_points(axis) + gp.start * np.eye(3)[TIME] + offsets

    def moments(self, conditional: Conditional) -> dict[str, Float[Array, "2 m"]]:
        found = Pointwise(self.activity).moments(conditional)
        if self.table is None:
            return found
        gp = cast(Regulation, conditional.gp)
        responses = self.table(gp.decay)

        def replicate(nodes: Points) -> tuple[Array, Array]:
            if gp.gamma is not None:
                draws = conditional.sample(jax.random.key(0), {ACTIVITY: nodes}, _FIXED_DRAWS)
                expression = _solve(gp, responses, draws[ACTIVITY])
                return expression.mean(0), expression.var(0)
            mean, covariance = conditional.joint({ACTIVITY: nodes})
            variance = gp.sensitivity[:, None] ** 2 * ((responses @ covariance) * responses).sum(-1)
            return _solve(gp, responses, mean[None])[0], jnp.maximum(variance, 0.0)

        moments = jnp.stack(jax.lax.map(replicate, self.nodes))
        return found | {EXPRESSION: moments.reshape(2, -1)[:, self.cells]}

    def sample(
        self, conditional: Conditional, key: PRNGKeyArray, draws: int
    ) -> dict[str, Float[Array, "draws m"]]:
        if self.table is None:
            return conditional.sample(key, dict(self.activity), draws)
        nodes = self.nodes.reshape(-1, 3)
        points = jnp.concatenate([nodes, *self.activity.values()])
        activity = conditional.sample(key, {ACTIVITY: points}, draws)[ACTIVITY]
        at_nodes = activity[:, : len(nodes)].reshape(-1, self.nodes.shape[1])
        gp = cast(Regulation, conditional.gp)
        expression = _solve(gp, self.table(gp.decay), at_nodes).reshape(draws, -1)[:, self.cells]
        return {EXPRESSION: expression} | dict.fromkeys(self.activity, activity[:, len(nodes) :])


def _solve(gp: Regulation, responses: Array, activity: Float[Array, "k nodes"]) -> Array:
    return gp.expression(
        responses, activity[:, None] if gp.gamma is None else gp.occupancy(activity)
    )
