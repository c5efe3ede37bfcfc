"""The benchmark's section for the adapters. docs/performance.md gives the method."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import peers
from pydantic import Field
from timing import Bench, Rows, time_gradients

import gpjax_pde as gp
from gpjax_pde.inference.settings import Section
from gpjax_pde.interop.gpjax import as_gpjax
from gpjax_pde.interop.tinygp import as_tinygp


class Gram(Section):
    """Both outputs' Gram matrix and its gradient, through each host, at several sizes."""

    experiment: str
    rows: list[int]
    seconds: float = Field(default=2.0, gt=0)


def contenders(experiment: gp.Experiment) -> dict[str, Callable]:
    """Return functions of the parameters: the Gram matrix's sum under fixed random weights."""
    random = np.random.default_rng(0)
    index = np.repeat([0, 1], [len(rows) for rows in experiment.data.values()])
    order = random.permutation(len(index))
    points = np.concatenate([rows.points for rows in experiment.data.values()])[order]
    X, weights = (points, index[order]), random.normal(size=(len(index),) * 2)
    grams = {
        "as_tinygp": lambda p: as_tinygp(experiment.process(p))(X, X),
        "as_gpjax": lambda p: as_gpjax(experiment.process(p)).gram(jnp.column_stack(X)).as_matrix(),
        "recipe": lambda p: peers.RecipeKernel(p)(X, X),
    }
    return {name: lambda p, gram=gram: jnp.vdot(weights, gram(p)) for name, gram in grams.items()}


def compare_grams(bench: Bench, settings: Gram) -> Rows:
    """Time each adapter beside tinygp's own recipe."""
    rows = []
    for size in settings.rows:
        overrides = {"data.simulate.points": size // 2}
        experiment = gp.load(bench.folder / settings.experiment, overrides=overrides)
        values = {name: prior.typical() for name, prior in experiment.space.priors.items()}
        times = time_gradients(contenders(experiment), values, settings.seconds)
        ratios = {f"{k} is x": times["recipe"] / times[k] for k in ("as_tinygp", "as_gpjax")}
        rows.append({"rows": size, **{f"{k} ms": 1e3 * v for k, v in times.items()}, **ratios})
    return rows
