"""Where long work leaves what it has done, so that it can go on after an interruption."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

import numpy as np

Part = dict[str, np.ndarray]


class Series:
    """The consecutive parts of one piece of work. This one keeps nothing.

    Every process must make the same calls.

    Attributes:
        has_new_transitions: Whether this process has sampled into the series.
        follows_sampling: Whether this process sampled into an earlier series of the same run.
        constants: Arrays that are stored with every part of the chains, under dotted keys.
    """

    constants: Mapping[str, np.ndarray] = MappingProxyType({})
    has_new_transitions = False
    follows_sampling = False

    def read(self) -> list[Part]:
        """Return the parts that were kept, in order."""
        return []

    def append(self, part: Part, count: int) -> None:
        """Keep the next `count` transitions, genes or fits, after those that were read."""

    def clear(self) -> None:
        """Delete all parts."""


Journal = Callable[[str], Series]
"""Gives the series of a name."""


def forgetful(name: str) -> Series:
    """Be the journal of a run that has no folder."""
    return Series()


def track_sampling(journal: Journal) -> Journal:
    """Return `journal` for one run, with `follows_sampling` set on each series that it opens."""
    opened: list[Series] = []

    def open_series(name: str) -> Series:
        series = journal(name)
        series.follows_sampling = any(earlier.has_new_transitions for earlier in opened)
        opened.append(series)
        return series

    return open_series
