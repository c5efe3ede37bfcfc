"""Fitting thousands of candidate genes at once, each alone, to an activity that is uncertain.

Given a Gaussian for the activity, a candidate's rows are Gaussian in four numbers: its level, and
the logarithms of its swing, its decay and its noise. All genes take damped Fisher-scoring steps
together, and each leaves the batch when it has converged.
"""

import dataclasses
import functools
import math
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gpjax_pde.inference import devices
from gpjax_pde.inference.modes import TOLERANCE
from gpjax_pde.inference.parallel import map_compiled
from gpjax_pde.solvers.kinetics import ResponseTable
from gpjax_pde.solvers.linalg import cholesky, log_determinant, triangular_inverse

PRIOR_MEAN = np.array([0.0, 0.0, 0.0, math.log(0.3)])
PRIOR_SD = np.array([10.0, 2.0, 1.5, 1.0])
"""Of the four numbers, in units of the gene's own spread and of the known targets' decay."""
NOISE_FLOOR = 1e-3
"""Keeps the likelihood of a gene that can be fitted exactly, such as a constant, finite."""
_NUMBERS_A_BATCH = 2**17
_ITERATIONS = 200
_DECAYS_TRIED = np.linspace(-4, 4, 17)


class Activity(NamedTuple):
    """Each replicate's coefficients as N(mean, root rootᵀ), and the scales of a fit."""

    mean: Float[np.ndarray, "replicates size"]
    root: Float[np.ndarray, "replicates size size"]
    amplitude: float
    frequency: float
    decay: float

    def rates(self, numbers: Any, xp: Any = np) -> tuple[Any, Any]:
        """Return the sensitivity and the decay that genes' numbers stand for."""
        decay = self.decay * xp.exp(numbers[..., 2])
        return xp.exp(numbers[..., 1]) * xp.hypot(decay, self.frequency) / self.amplitude, decay


class Genes(NamedTuple):
    """Candidates' rows, each gene's centred and divided by their standard deviation."""

    values: Float[np.ndarray, "genes replicates slots"]
    variances: Float[np.ndarray, "genes replicates slots"]
    used: Bool[np.ndarray, "genes replicates slots"]
    inferred: Bool[np.ndarray, " genes"]
    """Whether the gene's noise level is fitted, in place of its `variances`."""


class Fits(NamedTuple):
    """Each gene's best numbers, and the log posterior and log likelihood there."""

    numbers: Float[np.ndarray, "genes 4"]
    value: Float[np.ndarray, " genes"]
    log_likelihood: Float[np.ndarray, " genes"]
    converged: Bool[np.ndarray, " genes"]


def noise_level(numbers: Any, xp: Any = np) -> Any:
    """Return the inferred noise's standard deviation."""
    return xp.hypot(xp.exp(numbers[..., 3]), NOISE_FLOOR)


def fit_genes(genes: Genes, table: ResponseTable, activity: Activity, pool: Executor) -> Fits:
    """Find each gene's posterior mode."""
    evaluate = functools.partial(_in_batches, genes, table, activity, pool)
    numbers, active = _starts(genes, table, activity), np.arange(len(genes.values))
    state = evaluate(numbers, active)
    value, log_likelihood, gradient, information = state
    radius, converged = np.ones(len(active)), np.zeros(len(active), bool)
    for _ in range(_ITERATIONS):
        step = np.linalg.solve(information[active], gradient[active, :, None])[..., 0]
        converged[active] = (step * gradient[active]).sum(1) / 2 < TOLERANCE
        going = ~converged[active] & (radius[active] > 1e-9) & np.isfinite(step).all(1)
        if not len(active := active[going]):
            break
        length = abs(step[going]).max(1)
        step = step[going] * np.minimum(1, radius[active] / length)[:, None]
        trial = evaluate(numbers[active] + step, active)
        # How much of the gain that the slope promised came true; a half at the line's optimum.
        success = (trial[0] - value[active]) / (step * gradient[active]).sum(1)
        taken = np.minimum(length, radius[active])
        radius[active] = np.where(success > 0.25, np.minimum(2 * radius[active], 2), taken / 2)
        better = success > 0
        numbers[active[better]] += step[better]
        for whole, part in zip(state, trial, strict=True):
            whole[active[better]] = part[better]
    return Fits(numbers, value, log_likelihood, converged)


def _starts(genes: Genes, table: ResponseTable, activity: Activity) -> np.ndarray:
    """Regress each gene on the response to the mean activity, at a range of decays."""
    count = len(genes.values)
    starts, best = np.tile(PRIOR_MEAN, (count, 1)), np.zeros(count)
    values, used = (each.reshape(count, -1) for each in (genes.values, genes.used))
    rows = used.sum(1)
    for log_decay in _DECAYS_TRIED:
        sensitivity, decay = activity.rates(np.array([0, 0, log_decay]))
        responses = np.einsum("q,gqsr->gsr", np.exp(-decay * table.lags), table.weights)
        curve = sensitivity * (activity.mean @ responses.mT).reshape(len(responses), -1) * used
        centre = curve.sum(1) / rows
        power = (curve**2).sum(1) / rows - centre**2 + 1e-6
        slope = (curve * values).sum(1) / rows / power
        left = np.maximum(1 - slope**2 * power, NOISE_FLOOR**2)
        gain = -0.5 * (rows * np.log(left) + (log_decay / PRIOR_SD[2]) ** 2)
        better = (slope > 0.01) & (gain > best)
        found = [-slope * centre, np.log(slope.clip(0.01)), 0 * slope + log_decay, np.log(left) / 2]
        starts[better], best[better] = np.transpose(found)[better], gain[better]
    return starts


def _in_batches(
    genes: Genes,
    table: ResponseTable,
    activity: Activity,
    pool: Executor,
    numbers: np.ndarray,
    chosen: np.ndarray,
) -> list[np.ndarray]:
    """Evaluate the chosen genes, in batches of one size so that there is one compile."""
    _, replicates, slots = genes.values.shape
    mesh = devices.mesh_for(len(genes.values))
    size = mesh.size * max(4, _NUMBERS_A_BATCH // (replicates * max(slots, 12) ** 2))

    def batch(first: int) -> Any:
        at = np.arange(first, first + size) % len(chosen)
        own = table
        if len(table.weights) > 1:
            own = dataclasses.replace(table, weights=devices.split(table.weights[chosen[at]], mesh))
        rows = devices.split((numbers[at], Genes(*(each[chosen[at]] for each in genes))), mesh)
        return jax.device_get(_evaluate(*rows, own, activity))

    firsts = range(0, len(chosen), size)
    # Programs that span devices can deadlock if two threads launch them.
    parts = map(batch, firsts) if devices.batching() else map_compiled(pool, batch, firsts)
    return [np.concatenate(each)[: len(chosen)] for each in zip(*parts, strict=True)]


@jax.jit
def _evaluate(numbers: Array, genes: Genes, table: ResponseTable, activity: Activity) -> Any:
    def driven(log_decay: Array) -> tuple[Array, Array]:
        responses = table(activity.decay * jnp.exp(log_decay))
        spread = jnp.einsum("gsr,brk->gbsk", responses, activity.root)
        return jnp.einsum("gsr,br->gbs", responses, activity.mean), spread @ spread.mT

    both = jax.jvp(driven, (numbers[:, 2],), (jnp.ones(len(numbers)),))
    return jax.vmap(functools.partial(_one_gene, activity))(numbers, genes, *both)


def _one_gene(activity: Activity, numbers: Array, gene: Genes, driven: Any, slopes: Any) -> Any:
    """Return the log posterior, the log likelihood, the gradient and the average information."""

    def moments(at: Array) -> tuple[Array, Array]:
        # To first order in the decay, which is all that one derivative needs.
        mean, covariance = (
            a + (at[2] - numbers[2]) * b for a, b in zip(driven, slopes, strict=True)
        )
        gain = activity.rates(at, jnp)[0] * gene.used
        noise = jnp.where(gene.inferred, noise_level(at, jnp) ** 2, gene.variances)
        diagonal = jnp.where(gene.used, noise, 1.0)[..., None] * jnp.eye(noise.shape[-1])[None]
        return at[0] * gene.used + gain * mean, gain[..., None] * gain[
            :, None
        ] * covariance + diagonal

    mean, covariance = moments(numbers)
    d_mean, d_covariance = jax.vmap(lambda d: jax.jvp(moments, (numbers,), (d,))[1])(jnp.eye(4))
    factor = jax.vmap(cholesky)(covariance)
    whitener = jax.vmap(triangular_inverse)(factor)
    precision, residual = whitener.mT @ whitener, gene.values - mean
    weights = _times(precision, residual)
    constant = gene.used.sum() * math.log(2 * math.pi)
    log_likelihood = -0.5 * (
        (weights * residual).sum() + jax.vmap(log_determinant)(factor).sum() + constant
    )
    pushed = _times(d_covariance, weights[None])
    scores = (numbers - PRIOR_MEAN) / PRIOR_SD
    gradient = ((d_mean + pushed / 2) * weights[None]).sum((1, 2)) - scores / PRIOR_SD
    gradient -= (d_covariance * precision[None]).sum((1, 2, 3)) / 2
    information = np.diag(PRIOR_SD**-2.0) + sum(
        share * (each[:, None] * _times(precision[None], each)[None]).sum((2, 3))
        for share, each in ((1.0, d_mean), (0.5, pushed))
    )
    return log_likelihood - scores @ scores / 2, log_likelihood, gradient, information


def _times(matrices: Array, vectors: Array) -> Array:
    """Multiply elementwise and sum, which is quicker than XLA's product of many tiny matrices."""
    return (matrices * vectors[..., None, :]).sum(-1)
