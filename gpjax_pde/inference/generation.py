"""Drawing a model's outputs from its prior, for simulated tables."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from gpjax_pde.errors import InputError
from gpjax_pde.process import Process
from gpjax_pde.regulation import EXPRESSION, REPLICATE, TIME, Regulation
from gpjax_pde.solvers.base import Pointwise, Readout
from gpjax_pde.solvers.dense import DenseSolver
from gpjax_pde.solvers.genes import complete_axis
from gpjax_pde.solvers.profiles import GeneReadout

MAX_POINTS = 10_000


def draw_outputs(gp: Process, points: Mapping[str, np.ndarray], seed: int) -> dict[str, np.ndarray]:
    """Return one joint draw of the outputs, given any constraints, without noise."""
    readout: Readout = Pointwise(dict(points))
    if isinstance(gp, Regulation) and EXPRESSION in points:
        everywhere = np.concatenate(list(points.values()))
        lengthscale = float(gp.kernel.lengthscale)
        window = max(float(everywhere[:, TIME].max() - gp.start), lengthscale)
        axis, replicates = complete_axis(window, window / lengthscale), everywhere[:, REPLICATE]
        readout = GeneReadout(dict(points), gp, axis, int(replicates.max()) + 1)
    elif (count := sum(map(len, points.values()))) > MAX_POINTS:
        raise InputError(
            f"A draw from the model takes up to {MAX_POINTS} points, but there are {count}. Pass "
            "fewer with --at, or give [data.simulate] a solution."
        )
    found = jax.device_get(_draw(gp, readout, jax.random.key(seed)))
    return {name: values[0] for name, values in found.items()}


@jax.jit
def _draw(gp: Process, readout: Readout, key: Any) -> dict[str, Any]:
    return readout.sample(DenseSolver({}).condition(gp), key, 1)
