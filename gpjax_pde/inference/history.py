"""The transitions that the chains have made, in this process or in an interrupted one."""

import operator
from collections.abc import Sequence

import jax
import numpy as np

from gpjax_pde.errors import InputError
from gpjax_pde.inference import serialization
from gpjax_pde.inference.journal import Part, Series
from gpjax_pde.inference.serialization import STEP_SIZE_KEY
from gpjax_pde.inference.transitions import Chain, Tuning
from gpjax_pde.inference.verdict import Records


class History:
    """Hands each transition out once, in order.

    Warm-up and sampling decide everything from what they are handed. A checkpoint of release
    0.5.0, which has no tuning, therefore arrives at the same tuning when it is replayed.

    Attributes:
        stored_chains: The chains after the last stored transition; empty for a new run.
        stored_tuning: The tuning of that transition; None for a new run or one of release 0.5.0.
        has_surrogate_records: Whether the stored run was set up to use a surrogate.
        is_legacy: For each stored transition, whether release 0.5.0 made it.
        length: How many transitions each chain has made.
        taken: How many of them have been handed out.

    Raises:
        InputError: If the checkpoint cannot be read.
    """

    def __init__(self, series: Series):
        self._series, parts = series, series.read()
        self._ahead = [{k: v for k, v in part.items() if "." not in k} for part in parts]
        self._tuning_arrays = _merge_tuning_arrays(parts)
        self.has_surrogate_records = bool(parts) and "surrogate" in parts[-1]
        self.stored_chains: list[Chain] = []
        self.stored_tuning: Tuning | None = None
        try:
            counts = [part["lp"].shape[1] for part in parts]
            if parts:
                self.stored_chains = _unstack_chains(serialization.deserialize_chains(parts[-1]))
            if self._tuning_arrays:
                self.stored_tuning = serialization.deserialize_tuning(self._tuning_arrays)
        except KeyError as error:
            raise InputError(
                f"The checkpoint lacks the array {error}. Start again without --resume."
            ) from None
        self.is_legacy = np.repeat([STEP_SIZE_KEY not in part for part in parts], counts) > 0
        self.length, self.taken = sum(counts), 0

    def resolve_tuning(self, computed: Tuning) -> Tuning:
        """Return the stored tuning if the next transition is a stored one, and else `computed`."""
        if self.stored_tuning is not None and self.taken < self.length:
            return self.stored_tuning
        return computed

    def add(self, records: Records, chains: Chain, tuning: Tuning) -> None:
        """Keep more transitions, the stacked chains after them, and what changed in `tuning`."""
        tuning_arrays = serialization.serialize_tuning(tuning)
        changed = {
            key: array
            for key, array in tuning_arrays.items()
            if key == STEP_SIZE_KEY or not np.array_equal(array, self._tuning_arrays.get(key, ()))
        }
        count = records["lp"].shape[1]
        state = serialization.serialize_chains(chains) | changed
        self._series.append({**records, **state, **self._series.constants}, count)
        self._series.has_new_transitions = True
        self._tuning_arrays = tuning_arrays
        self._ahead.append(records)
        self.length += count

    def take(self, count: int) -> Records:
        """Hand out the next `count` transitions."""
        whole = joined(self._ahead)
        self._ahead = [{name: values[:, count:] for name, values in whole.items()}]
        self.taken += count
        # Copied, since the rounding of NumPy's sums depends on an array's strides.
        return {name: values[:, :count].copy() for name, values in whole.items()}


def joined(parts: Sequence[Records]) -> Records:
    """Return the records of consecutive stretches as one."""
    return jax.tree.map(lambda *each: np.concatenate(each, axis=1), *parts)


def _merge_tuning_arrays(parts: Sequence[Part]) -> Part:
    """Return the latest version of each tuning array, or none if the last part has no tuning."""
    arrays: Part = {}
    for part in parts:
        if STEP_SIZE_KEY in part:
            arrays |= {key: array for key, array in part.items() if key.startswith("tuning.")}
        else:
            arrays = {}
    return arrays


def _unstack_chains(chains: Chain) -> list[Chain]:
    return [jax.tree.map(operator.itemgetter(index), chains) for index in range(len(chains.key))]
