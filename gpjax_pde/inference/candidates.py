"""Scoring candidate genes against the activity that the known targets reveal."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from gpjax_pde.inference import hosts
from gpjax_pde.inference.fit import Fit
from gpjax_pde.inference.journal import Part, Series
from gpjax_pde.inference.parallel import cores, workers
from gpjax_pde.inference.screening import NOISE_FLOOR, Activity, Genes, fit_genes, noise_level
from gpjax_pde.inference.target import Target
from gpjax_pde.process import Observations
from gpjax_pde.regulation import ACTIVITY, REPLICATE, TIME
from gpjax_pde.solvers.base import Unconditioned
from gpjax_pde.solvers.genes import complete_axis, window_of
from gpjax_pde.solvers.kinetics import Layout, ResponseTable, node_points

_SHARED_TIMES_AT_ONCE, _OWN_TIMES_AT_ONCE = 16384, 512


class Candidates:
    """Genes that each may or may not follow the activity of a fit to known targets.

    Under the null model a gene follows the same equation, but from an activity of its own that is
    drawn from the prior. That includes a flat gene, and one that is smooth for other reasons.

    Args:
        fit: A point estimate for the known targets, under the linear Gaussian model.
        rows: The candidates' rows.
        inferred: For each candidate, whether its noise level is to be fitted.
        replicates: Their number in the whole table.
    """

    def __init__(self, fit: Fit, rows: Observations, inferred: np.ndarray, replicates: int):
        gp = fit.target.typical(fit.positions[0])
        lengthscale = float(gp.kernel.lengthscale)
        window = max(window_of(rows, gp), lengthscale)
        self.start, self.axis = gp.start, complete_axis(window, window / lengthscale)
        nodes = node_points(self.axis) + gp.start * np.eye(3)[TIME]
        nodes = nodes + np.arange(replicates)[:, None, None] * np.eye(3)[REPLICATE]
        amplitude, decay = float(gp.kernel.amplitude), float(np.exp(np.log(gp.decay).mean()))
        self.regulated, self.null = (
            Activity(*self._coefficients(*moments), amplitude, 1 / lengthscale, decay)
            for moments in jax.device_get(_activity_at(fit.target, fit.positions[0, 0], nodes))
        )
        hosts.require_same((len(rows), math.fsum(rows.values)), fit.log_likelihood or 0.0)
        self.layout = Layout.of(rows.points, replicates, len(inferred))
        values, variances, used = (
            self.layout.fill(column, blank).swapaxes(0, 1)
            for column, blank in (
                (rows.values, 0),
                (rows.variances, 1),
                (np.ones(len(rows), bool), 0),
            )
        )
        self.centre = values.mean((1, 2), where=used, keepdims=True)
        spread = np.sqrt(values.var((1, 2), where=used, keepdims=True))
        given = np.sqrt(variances.min((1, 2), where=used, initial=np.inf, keepdims=True))
        # A constant has no spread but what rounding leaves in its mean.
        flat = np.where(inferred[:, None, None], np.maximum(abs(self.centre), 1e-100), given)
        self.scale = np.where(spread > 1e-12 * abs(self.centre), spread, flat)
        standard = (values - self.centre) / self.scale * used
        self.genes = Genes(standard, variances / self.scale**2, used, inferred)

    def score(self, on_progress: Callable[[int], None], series: Series) -> dict[str, np.ndarray]:
        """Return the ranking's columns in the candidates' own order, going on from `series`."""
        shared, parts = len(self.layout.times) == 1, series.read()
        at_once = sum(hosts.gathered([_SHARED_TIMES_AT_ONCE if shared else _OWN_TIMES_AT_ONCE]))
        with workers(cores()) as pool:
            for first in range(sum(len(part["score"]) for part in parts), len(self.scale), at_once):
                block = np.arange(first, min(first + at_once, len(self.scale)))
                own = block[hosts.share(len(block))]
                found = hosts.gathered([self._columns(own, pool)] if len(own) else [])
                parts.append(_concatenated(found))
                series.append(parts[-1], len(block))
                on_progress(first + len(block))
        return _concatenated(parts)

    def profile(
        self, gene: int, rates: dict[Any, float], times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a candidate's mean and variance by (replicate, time), given its own rows too."""
        own = self.layout.times[gene % len(self.layout.times)]
        table = self._table(np.concatenate([own, times])[None])
        responses = np.tensordot(np.exp(-rates["decay"] * table.lags), table.weights[0], 1)
        responses *= rates["sensitivity"]
        prior = rates["basal"] / rates["decay"] + self.regulated.mean @ responses.T
        seen, wanted = np.split(responses @ self.regulated.root, [len(own)], axis=1)
        values, variances, used, inferred = (each[gene] for each in self.genes)
        weights = used / (rates["noise"] ** 2 if inferred else variances * self.scale[gene] ** 2)
        residuals = self.centre[gene] + self.scale[gene] * values - prior[:, : len(own)]
        weighted = seen.mT * weights[:, None]
        gain = wanted @ np.linalg.inv(np.eye(seen.shape[-1]) + weighted @ seen)
        change = (gain @ weighted @ residuals[..., None])[..., 0]
        return prior[:, len(own) :] + change, (gain * wanted).sum(-1).clip(min=0)

    def _columns(self, chosen: np.ndarray, pool: Executor) -> dict[str, np.ndarray]:
        genes, times = Genes(*(each[chosen] for each in self.genes)), self.layout.times
        table = self._table(times if len(times) == 1 else times[chosen])
        fits, null = (fit_genes(genes, table, each, pool) for each in (self.regulated, self.null))
        centre, scale = self.centre.ravel()[chosen], self.scale.ravel()[chosen]
        rows, (sensitivity, decay) = genes.used.sum((1, 2)), self.regulated.rates(fits.numbers)
        return {
            "score": fits.value - null.value,
            "basal": (centre + scale * fits.numbers[:, 0]) * decay,
            "sensitivity": scale * sensitivity,
            "decay": decay,
            "noise": np.where(genes.inferred, scale * noise_level(fits.numbers), np.nan),
            "log_likelihood": fits.log_likelihood - rows * np.log(scale),
            "constant_log_likelihood": _constant(genes) - rows * np.log(scale),
            "rows": rows,
            "converged": fits.converged & null.converged,
        }

    def _table(self, times: np.ndarray) -> ResponseTable:
        return ResponseTable.of(self.axis, times - self.start, 1e3 * self.regulated.decay)

    def _coefficients(self, mean: np.ndarray, covariance: np.ndarray) -> tuple[Any, Any]:
        directions = self.axis.directions
        variances, axes = np.linalg.eigh(directions.T @ covariance @ directions)
        return mean @ directions, axes * np.sqrt(variances.clip(min=0))[:, None]


def _concatenated(parts: list[Part]) -> Part:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _constant(genes: Genes) -> np.ndarray:
    """Return the greatest log likelihood of one level and noise alone."""
    values, variances, used, inferred = genes
    own = values.var((1, 2), where=used, keepdims=True).clip(min=NOISE_FLOOR**2)
    variances = np.where(inferred[:, None, None], own, variances)
    level = np.average(values, (1, 2), used / variances, keepdims=True)
    terms = (values - level) ** 2 / variances + np.log(2 * np.pi * variances)
    return -0.5 * terms.sum((1, 2), where=used)


@jax.jit
def _activity_at(target: Target, position: np.ndarray, nodes: np.ndarray) -> list:
    gp = target.process(position)
    return [
        jax.lax.map(lambda points, each=each: each.joint({ACTIVITY: points}), nodes)
        for each in (target.solver.condition(gp), Unconditioned(gp))
    ]
