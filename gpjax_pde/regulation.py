"""Genes driven by the hidden activity of one factor (Davies and Husmeier, eqs. 1 to 3).

There are two outputs, `EXPRESSION` and `ACTIVITY`. A point is (t, replicate, gene), the last two
being indices, so the compiled code does not grow with the number of genes.
"""

from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gpjax_pde.kernels import RBF, Kernel
from gpjax_pde.operators import Identity, Operator, Point, Response, Scalar
from gpjax_pde.process import Multiplicative, Observations, Process

EXPRESSION, ACTIVITY = "expression", "activity"
TIME, REPLICATE, GENE = range(3)

_PAIRS_AT_ONCE = 2**16


class Regulation(Process):
    """dx/dt = basal + sensitivity u - decay x for each gene, from x = basal / decay at `start`.

    The input u is the activity f, or with a `gamma`, exp(f) / (gamma + exp(f)). Each replicate
    has its own f, with the prior `kernel`, given its value at `start` if that is known.
    """

    kernel: RBF
    basal: Float[Array, " genes"]
    sensitivity: Float[Array, " genes"]
    decay: Float[Array, " genes"]
    gamma: Float[Array, " genes"] | None
    start: Any
    initial_activity: Any
    noise: dict[str, Any]
    """The factor on the standard deviations of `EXPRESSION`: one number, or one for each gene."""
    multiplicative: Multiplicative | None

    def covariance(self, left: str, right: str, dimension: int) -> Kernel:
        return _Covariance(self, left, right)

    def mean(self, output: str, points: Any) -> Any:
        points = jnp.asarray(points)
        level = self.basal / self.decay
        mean = level[points[:, GENE].astype(int)] if output == EXPRESSION else 0.0
        if self.initial_activity is None:
            return mean
        slope = jax.vmap(lambda p: self.with_start(output, p))(points) / self.kernel.amplitude**2
        return mean + self.initial_activity * slope

    def noise_variances(self, output: str, rows: Observations) -> Any:
        level = self.noise[output]
        if jnp.ndim(level):
            level = level[rows.points[:, GENE].astype(int)]
        return level**2 * rows.variances

    def operator(self, output: str, point: Point) -> Operator:
        """Return what turns the activity, as a function of time alone, into `output` at a point."""
        if output == ACTIVITY:
            return Identity()
        if self.gamma is not None:
            raise ValueError("Under the Michaelis-Menten response, expression is not Gaussian.")
        gene = point[GENE].astype(int)
        return self.sensitivity[gene] * Response(self.decay[gene], TIME, self.start)

    def occupancy(self, activity: Float[Array, "k times"]) -> Float[Array, "k genes times"]:
        """Return exp(f) / (gamma + exp(f)), which is the logistic function of f - log gamma."""
        return jax.nn.sigmoid(activity[:, None] - jnp.log(cast(Array, self.gamma))[None, :, None])

    def expression(
        self, responses: Float[Array, "genes slots n"], inputs: Float[Array, "k genes n"]
    ) -> Float[Array, "k genes slots"]:
        """Return eq. 2 for k inputs, given each gene's `Response` to the inputs' n functions."""
        driven = jnp.einsum("gsn,kgn->kgs", responses, inputs)
        return (self.basal / self.decay)[None, :, None] + self.sensitivity[None, :, None] * driven

    def with_start(self, output: str, point: Point) -> Scalar:
        """Return the covariance with the activity at `start`, before that is known."""
        kernel = self.kernel.under(self.operator(output, point), Identity(), 1)
        return kernel.evaluate(point[:1], jnp.reshape(self.start, 1))


class _Covariance(Kernel):
    process: Regulation
    left: str = eqx.field(static=True)
    right: str = eqx.field(static=True)

    def evaluate(self, p: Point, q: Point) -> Scalar:
        process = self.process
        operators = process.operator(self.left, p), process.operator(self.right, q)
        value = process.kernel.under(*operators, 1).evaluate(p[:1], q[:1])
        if process.initial_activity is not None:
            explained = process.with_start(self.left, p) * process.with_start(self.right, q)
            value -= explained / process.kernel.amplitude**2
        return jnp.where(p[REPLICATE] == q[REPLICATE], value, 0.0)

    def gram(self, P: ArrayLike, Q: ArrayLike) -> Float[Array, "n m"]:
        P, Q, whole = jnp.asarray(P), jnp.asarray(Q), super().gram
        if EXPRESSION not in (self.left, self.right) or len(P) * len(Q) <= _PAIRS_AT_ONCE:
            return whole(P, Q)
        # The quadrature's temporaries would take many times the matrix's own memory.
        return jax.lax.map(jax.checkpoint(lambda p: whole(p[None], Q)[0]), P)
