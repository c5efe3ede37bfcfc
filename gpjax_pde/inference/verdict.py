"""What is said of a fit: its records and summaries, and the verdict on it."""

import dataclasses

import numpy as np

Records = dict[str, np.ndarray]
"""The positions and the sampler's statistics, each with leading axes (chain, draw)."""
Summaries = dict[str, dict[str, float]]


@dataclasses.dataclass
class Verdict:
    """What is wrong with a run. Each entry says what was seen and what to change."""

    failures: list[str] = dataclasses.field(default_factory=list)
    """Any of these means that the result should not be trusted."""
    warnings: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    """What the data leave undetermined. It is no fault of the run."""


def on_true_gradient(statistics: Records) -> np.ndarray:
    """Return which transitions followed the posterior's own gradient, and not a surrogate's."""
    return ~statistics.get("surrogate", np.zeros_like(statistics["diverging"]))
