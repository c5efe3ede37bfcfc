"""The sampler's metric: the posterior's covariance, in a form whose cost stays linear."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.linalg
from blackjax.mcmc import metrics

DENSE_LIMIT = 300
"""Up to this dimension, a full matrix costs less than the likelihood does."""
_DIRECTIONS = 64


class BlockMetric(NamedTuple):
    """The covariance B C Bᵀ, for block-diagonal B and a C that is the identity plus a low rank.

    A block holds one gene's rates, which are strongly correlated. The low rank holds the few
    ways in which all the genes move together with the activity.
    """

    partners: Any
    """For each coordinate, the coordinates of its block, padded with its own."""
    root: Any
    inverse_root: Any
    """The entries of the symmetric B, and of its inverse, at `partners`."""
    rest: metrics.LowRankInverseMassMatrix


def as_metric(covariance: np.ndarray, labels: Sequence[str]) -> np.ndarray | BlockMetric:
    """Return the covariance, or if it is large and has labelled blocks, an approximation."""
    size = len(covariance)
    blocks: dict[str | int, list[int]] = {}
    for at, label in enumerate([*labels, *[""] * (size - len(labels))]):
        blocks.setdefault(label or at, []).append(at)
    if size <= DENSE_LIMIT or size - len(blocks) < DENSE_LIMIT / 2:
        return covariance
    precision = np.linalg.inv(covariance)
    partners = np.tile(np.arange(size)[:, None], max(map(len, blocks.values())))
    root, inverse_root = np.zeros((2, *partners.shape))
    for block in blocks.values():
        curvatures, axes = np.linalg.eigh(precision[np.ix_(block, block)])
        partners[block, : len(block)] = block
        root[block, : len(block)] = (axes * curvatures**-0.5) @ axes.T
        inverse_root[block, : len(block)] = (axes * curvatures**0.5) @ axes.T
    half = np.einsum("ik,ikj->ji", inverse_root, covariance[partners])
    variances, axes = scipy.linalg.eigh(np.einsum("ik,ikj->ij", inverse_root, half[partners]))
    kept = np.argsort(-abs(np.log(variances)))[:_DIRECTIONS]
    rest = metrics.LowRankInverseMassMatrix(np.ones(size), axes[:, kept], variances[kept])
    return BlockMetric(partners, root, inverse_root, rest)


def for_blackjax(metric: Any) -> Any:
    """Return what BlackJAX's kernels take, for the result of `as_metric`."""
    if not isinstance(metric, BlockMetric):
        return metrics.default_metric(metric)
    rest = metrics.default_metric(metric.rest)

    def times(entries: jax.Array, vector: Any) -> jax.Array:
        return (entries * vector[metric.partners]).sum(-1)

    def is_turning(left: Any, right: Any, total: Any, *_: Any, **__: Any) -> Any:
        return rest.check_turning(*(times(metric.root, each) for each in (left, right, total)))

    return rest._replace(
        sample_momentum=lambda key, at: times(metric.inverse_root, rest.sample_momentum(key, at)),
        kinetic_energy=lambda p, position=None: rest.kinetic_energy(times(metric.root, p)),
        check_turning=is_turning,
        scale=None,
    )
