"""The kernel for solving equations without data, where there is no likelihood to choose it by.

If the solution has norm N in the kernel's Hilbert space, the error of the conditional mean is at
most N conditional standard deviations. So the amplitude is scaled to make N one, with N estimated
by the mean's own norm, and the lengthscales are those that make the bound least.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jaxtyping import Array

from gpjax_pde.inference.collocation import probes
from gpjax_pde.models.collocation import rows_needed
from gpjax_pde.models.equations import Equations
from gpjax_pde.solvers.dense import DenseSolver

_ROWS, _MOST_NODES = 700, 150
_FACTORS = 2.0 ** np.arange(-3, 5)
"""The multiples of the given lengthscales that are tried first."""


def calibrate(
    model: Equations, values: Mapping[str, float], listed: Collection[str], jitter: float
) -> dict[str, float]:
    """Return the amplitudes and lengthscales that are not `listed`, starting from `values`."""
    lengths, amplitudes = (
        [name for name in names if name not in listed]
        for names in (model.lengthscales, model.amplitudes)
    )
    found = {name: values[name] for name in (*lengths, *amplitudes)}
    if not (constraints := model.system.constraints) or not found:
        return found
    sizes = [[n] * len(model.axes) for n in range(2, _MOST_NODES)]
    counts = max(
        (each for each in sizes if rows_needed(each, constraints) <= _ROWS), default=sizes[0]
    )
    model, points = model.referred_to(values, jitter).collocated(counts), probes(model)

    def scaled(logs: np.ndarray) -> dict[str, float]:
        return {k: float(values[k] * np.exp(v)) for k, v in zip(lengths, logs, strict=True)}

    def cost(logs: np.ndarray) -> float:
        bound = np.prod(np.array(_norm_and_variance(model, {**values, **scaled(logs)}, points)))
        return float(np.log(bound)) if bound > 0 else np.inf

    start = min((np.full(len(lengths), np.log(factor)) for factor in _FACTORS), key=cost)
    if cost(start) == np.inf:
        # Nothing drives the equations, so the solution is zero and has no scale.
        return found
    if lengths:
        simplex = np.vstack([start, start - 0.4 * np.eye(len(start))])
        options = {"initial_simplex": simplex, "xatol": 0.05, "fatol": 0.05, "maxfev": 150}
        start = scipy.optimize.minimize(
            cost, start, method="Nelder-Mead", bounds=[(-5, 3)] * len(start), options=options
        ).x
    norm = float(_norm_and_variance(model, {**values, **scaled(start)}, points)[0])
    # With one amplitude given, the others cannot be scaled together with it.
    factor = norm**0.5 if len(amplitudes) == len(model.amplitudes) else 1.0
    return scaled(start) | {name: factor * values[name] for name in amplitudes}


@jax.jit
def _norm_and_variance(model: Equations, values: dict[str, float], points: Any) -> Array:
    """Return the mean's squared norm, and the outputs' typical conditional variance."""
    collocation: Any = model.collocation
    own = dataclasses.replace(collocation, reference={k: values[k] for k in collocation.reference})
    gp, solver = dataclasses.replace(model, collocation=own).process(values), DenseSolver({})
    variances = [solver.condition(gp).moments(name, points)[1].mean() for name in model.outputs]
    whitened = solver.whiten(gp)[1]
    return jnp.stack([whitened @ whitened, jnp.exp(jnp.log(jnp.stack(variances)).mean())])
