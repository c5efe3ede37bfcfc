"""The checkpoint format of the sampler's state. docs/results.md lists the keys.

Every key is a literal here, so renaming a field in Python or in BlackJAX leaves the format intact.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from blackjax.adaptation.step_size import DualAveragingAdaptationState
from blackjax.mcmc.hmc import HMCState
from blackjax.mcmc.metrics import LowRankInverseMassMatrix

from gpjax_pde.inference.journal import Part
from gpjax_pde.inference.jumps import Jumps
from gpjax_pde.inference.metric import BlockMetric
from gpjax_pde.inference.surrogate import Surrogate
from gpjax_pde.inference.transitions import Chain, Tuning

STEP_SIZE_KEY = "tuning.step_size"
"""In every part except those written by release 0.5.0, which stored no tuning."""


def serialize_chains(chains: Chain) -> Part:
    """Return the arrays of `chains`, whose leaves have a leading chain axis."""
    return _as_arrays(
        {
            "chain.key": chains.key,
            "chain.state.position": chains.state.position,
            "chain.state.logdensity": chains.state.logdensity,
            "chain.state.logdensity_grad": chains.state.logdensity_grad,
            "chain.adaptation.log_step_size": chains.adaptation.log_step_size,
            "chain.adaptation.log_step_size_avg": chains.adaptation.log_step_size_avg,
            "chain.adaptation.step": chains.adaptation.step,
            "chain.adaptation.avg_error": chains.adaptation.avg_error,
            "chain.adaptation.mu": chains.adaptation.mu,
        }
    )


def deserialize_chains(arrays: Mapping[str, Any]) -> Chain:
    """Invert `serialize_chains`. Raises KeyError if an array is missing."""
    state = HMCState(
        position=arrays["chain.state.position"],
        logdensity=arrays["chain.state.logdensity"],
        logdensity_grad=arrays["chain.state.logdensity_grad"],
    )
    adaptation = DualAveragingAdaptationState(
        log_step_size=arrays["chain.adaptation.log_step_size"],
        log_step_size_avg=arrays["chain.adaptation.log_step_size_avg"],
        step=arrays["chain.adaptation.step"],
        avg_error=arrays["chain.adaptation.avg_error"],
        mu=arrays["chain.adaptation.mu"],
    )
    return Chain(key=arrays["chain.key"], state=state, adaptation=adaptation)


def serialize_tuning(tuning: Tuning) -> Part:
    """Return the arrays of `tuning`. An absent surrogate or absent jumps have no keys."""
    arrays = {
        STEP_SIZE_KEY: tuning.step_size,
        "tuning.target_acceptance": tuning.target_acceptance,
        "tuning.adaptation_start": tuning.adapt_from,
        "tuning.surrogate_start": tuning.surrogate_from,
        **_serialize_metric(tuning.metric),
    }
    if tuning.surrogate is not None:
        arrays |= {
            "tuning.surrogate.mean": tuning.surrogate.mean,
            "tuning.surrogate.whitening_matrix": tuning.surrogate.whitener,
            "tuning.surrogate.centres": tuning.surrogate.centres,
            "tuning.surrogate.weights": tuning.surrogate.weights,
        }
    if tuning.jumps is not None:
        arrays |= {
            "tuning.jumps.centres": tuning.jumps.centres,
            "tuning.jumps.log_densities": tuning.jumps.heights,
            "tuning.jumps.cholesky_factors": tuning.jumps.roots,
            "tuning.jumps.whitening_matrices": tuning.jumps.whiteners,
            "tuning.jumps.log_determinants": tuning.jumps.log_volumes,
        }
    return _as_arrays(arrays)


def deserialize_tuning(arrays: Mapping[str, Any]) -> Tuning:
    """Invert `serialize_tuning`. Raises KeyError if an array is missing."""
    surrogate = None
    if "tuning.surrogate.mean" in arrays:
        surrogate = Surrogate(
            mean=arrays["tuning.surrogate.mean"],
            whitener=arrays["tuning.surrogate.whitening_matrix"],
            centres=arrays["tuning.surrogate.centres"],
            weights=arrays["tuning.surrogate.weights"],
        )
    jumps = None
    if "tuning.jumps.centres" in arrays:
        jumps = Jumps(
            centres=arrays["tuning.jumps.centres"],
            heights=arrays["tuning.jumps.log_densities"],
            roots=arrays["tuning.jumps.cholesky_factors"],
            whiteners=arrays["tuning.jumps.whitening_matrices"],
            log_volumes=arrays["tuning.jumps.log_determinants"],
        )
    return Tuning(
        metric=_deserialize_metric(arrays),
        target_acceptance=arrays["tuning.target_acceptance"],
        step_size=arrays[STEP_SIZE_KEY],
        adapt_from=arrays["tuning.adaptation_start"],
        surrogate=surrogate,
        surrogate_from=arrays["tuning.surrogate_start"],
        jumps=jumps,
    )


def _serialize_metric(metric: np.ndarray | BlockMetric) -> dict[str, Any]:
    if not isinstance(metric, BlockMetric):
        return {"tuning.metric.kind": "dense", "tuning.metric.inverse_mass_matrix": metric}
    return {
        "tuning.metric.kind": "block",
        "tuning.metric.block_indices": metric.partners,
        "tuning.metric.block_factor": metric.root,
        "tuning.metric.inverse_block_factor": metric.inverse_root,
        "tuning.metric.scales": metric.rest.sigma,
        "tuning.metric.eigenvectors": metric.rest.U,
        "tuning.metric.eigenvalues": metric.rest.lam,
    }


def _deserialize_metric(arrays: Mapping[str, Any]) -> np.ndarray | BlockMetric:
    if arrays["tuning.metric.kind"] == "dense":
        return arrays["tuning.metric.inverse_mass_matrix"]
    return BlockMetric(
        partners=arrays["tuning.metric.block_indices"],
        root=arrays["tuning.metric.block_factor"],
        inverse_root=arrays["tuning.metric.inverse_block_factor"],
        rest=LowRankInverseMassMatrix(
            sigma=arrays["tuning.metric.scales"],
            U=arrays["tuning.metric.eigenvectors"],
            lam=arrays["tuning.metric.eigenvalues"],
        ),
    )


def _as_arrays(values: Mapping[str, Any]) -> Part:
    return {key: np.asarray(value) for key, value in values.items()}
