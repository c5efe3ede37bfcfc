"""Every gene's response to a few fixed functions, at a cost that is linear in the genes.

exp(-decay r) is interpolated at lags r that are spaced on a log scale, so that one rule serves
slow and fast decays alike. The integrals of the interpolating polynomials against the functions
are tabulated once. A step is then one exponential for each gene and lag, and a matrix product.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.polynomial import chebyshev
from scipy.special import roots_legendre

from gpjax_pde.regulation import GENE, REPLICATE, TIME
from gpjax_pde.solvers.basis import AxisBasis, to_series

USUAL_DECAY = 1e4
"""Unless asked for more, a table serves decays up to this many times 1 / the window."""
_TIMES_AT_ONCE = 64


class Layout(NamedTuple):
    """Points placed on a (replicate, gene, slot) grid, with a time for each slot."""

    times: Float[np.ndarray, "#genes slots"]
    """One row for all genes, unless their times differ so much that the grid would be sparse."""
    shape: tuple[int, int, int]
    cells: Int[np.ndarray, " points"]
    """Each point's place in the flattened grid."""

    @classmethod
    def of(cls, points: np.ndarray, replicates: int, genes: int) -> Layout:
        """Place the points; one that occurs again gets another slot."""
        replicate, gene = (points[:, axis].astype(int) for axis in (REPLICATE, GENE))
        times, time = np.unique(points[:, TIME], return_inverse=True)
        repeat = _count_up((replicate * genes + gene) * len(times) + time)
        kinds, slot = np.unique(repeat * len(times) + time, return_inverse=True)
        slot_times = times[kinds % len(times)][None]
        pairs, pair = np.unique(gene * len(kinds) + slot, return_inverse=True)
        own = _count_up(pairs // len(kinds))
        if len(kinds) > 4 * (own.max() + 1):
            slot, slot_times = own[pair], np.full((genes, own.max() + 1), times[0])
            slot_times[gene, slot] = points[:, TIME]
        shape = (replicates, genes, slot_times.shape[1])
        return cls(slot_times, shape, np.ravel_multi_index((replicate, gene, slot), shape))

    def fill(self, column: np.ndarray, blank: float) -> np.ndarray:
        """Return a number for each point as a grid, with `blank` in the other cells."""
        grid = np.full(math.prod(self.shape), blank, column.dtype)
        grid[self.cells] = column
        return grid.reshape(self.shape)


class ResponseTable(eqx.Module):
    """`Response(decay)` of each of an axis's functions, from its lower end to a layout's times."""

    lags: Float[np.ndarray, " lags"]
    weights: Float[np.ndarray, "#genes lags slots functions"]

    @classmethod
    def of(cls, axis: AxisBasis, times: np.ndarray, fastest: float = 0.0) -> ResponseTable:
        """Tabulate for times since the start, to about 1e-11 for decays up to `fastest`."""
        window = 2 * axis.half_width
        knee = 10 / max(fastest, USUAL_DECAY / window)
        span = math.log1p(window / knee)
        count = 8 * math.ceil(9 * span / 8)
        x, w = roots_legendre(count + 2 * len(axis.directions))

        def tabulate(times: np.ndarray) -> np.ndarray:
            half = np.log1p(times / knee)[:, None] / 2
            lags = knee * np.expm1(logs := half * (x + 1))
            interpolants = chebyshev.chebvander(2 * logs / span - 1, count - 1) @ to_series(count)
            functions = axis.evaluate(times[:, None] - lags, 0)
            return (interpolants * (half * w * (lags + knee))[..., None]).mT @ functions

        distinct, index = np.unique(times, return_inverse=True)
        weights = _in_batches(tabulate, distinct)[index.reshape(times.shape)]
        lags = knee * np.expm1(span * (chebyshev.chebpts1(count) + 1) / 2)
        return cls(lags, np.ascontiguousarray(weights.swapaxes(1, 2)))

    def __call__(self, decay: Array, gain: Any = 1.0) -> Float[Array, "genes slots functions"]:
        """Return each gene's responses, times its `gain`."""
        groups, lags, *rest = self.weights.shape
        exponentials = jnp.reshape(gain, (-1, 1)) * jnp.exp(-decay[:, None] * self.lags[None])
        flat = exponentials.reshape(groups, -1, lags) @ self.weights.reshape(groups, lags, -1)
        return flat.reshape(-1, *rest)

    def mixed(
        self, decay: Array, gain: Array, mixtures: Float[Array, "functions k"]
    ) -> Float[Array, "genes slots k"]:
        """Return the same for mixtures of the functions, multiplying in the cheaper order."""
        if len(decay) <= len(self.weights) * len(self.lags):
            return self(decay, gain) @ mixtures
        return dataclasses.replace(self, weights=self.weights @ mixtures)(decay, gain)


def node_points(axis: AxisBasis) -> Any:
    """Return an axis's nodes as points of the first replicate."""
    return (axis.centre + axis.offsets)[:, None] * np.eye(3)[None, TIME]


def _in_batches(function: Callable[[np.ndarray], np.ndarray], times: np.ndarray) -> np.ndarray:
    starts = range(0, len(times), _TIMES_AT_ONCE)
    return np.concatenate([function(times[at : at + _TIMES_AT_ONCE]) for at in starts])


def _count_up(keys: np.ndarray) -> np.ndarray:
    """Return, for each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty_like(keys)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts
