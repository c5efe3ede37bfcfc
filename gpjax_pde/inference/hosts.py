"""Dividing work among the processes that `jax.distributed` has joined.

Every process runs the same program. Each takes a share of the chains, genes or repeats, and all
receive the whole result. With one process, everything here is a plain call.
"""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from threadpoolctl import threadpool_limits

from gpjax_pde.errors import InputError, SavingError
from gpjax_pde.inference.devices import local_devices, using
from gpjax_pde.inference.messages import decode_message, encode_message

_Refusal = InputError | SavingError

ROUNDING_AND_BASIS = 0.1
"""By how much two machines may differ in one log density."""
_ALONE = contextvars.ContextVar("alone", default=False)


def is_first() -> bool:
    """Return whether this is the process that shows progress and writes the results."""
    return _ALONE.get() or jax.process_index() == 0


def hardware() -> dict[str, Any]:
    """Return the kind of device that the current fit uses, and how many devices and processes."""
    counts = gathered([len(local_devices())])
    kind = local_devices()[0].device_kind
    return {"device": kind, "devices": sum(counts), "processes": len(counts)}


def share(count: int) -> range:
    """Return which of `count` items are this process's. Earlier processes have earlier items."""
    at, processes = (0, 1) if _ALONE.get() else (jax.process_index(), jax.process_count())
    return range(-(-count * at // processes), -(-count * (at + 1) // processes))


def gathered[Item](own: list[Item]) -> list[Item]:
    """Return every process's list, joined in their order. It waits for all of them.

    The items must be of the types that `messages.encode_message` supports.
    """
    if _ALONE.get() or jax.process_count() == 1:
        return own
    message = np.frombuffer(encode_message(own), np.uint8)
    longest = int(multihost_utils.process_allgather(np.int64(len(message))).max())
    # Each length is a compile, so it is rounded up. Decoding ignores what follows the end.
    padded = np.pad(message, (0, 2 ** longest.bit_length() - len(message)))
    rows = multihost_utils.process_allgather(padded)
    return [item for row in rows for item in decode_message(row.tobytes())]


def once[Outcome](action: Callable[[], Outcome]) -> Outcome:
    """Call `action` in the first process, and give its result or its refusal to all."""
    return _unwrapped(gathered([_alone(action)] if is_first() else [])[0])


def require_same(facts: Any, log_density: float) -> None:
    """Refuse to pool work unless all processes have equal `facts`, and nearly one density."""
    stated, densities = zip(*gathered([(facts, log_density)]), strict=True)
    if any(each != facts for each in stated) or np.ptp(densities) > ROUNDING_AND_BASIS:
        raise InputError(
            "The processes have different posteriors. Give all of them the same config, data and "
            "versions."
        )


def spread[Item, Outcome](
    function: Callable[[Item], Outcome], items: Sequence[Item]
) -> Iterator[Outcome]:
    """Yield `function` of each item in order, computed one to a device over all processes."""
    devices = local_devices()
    owners = gathered([jax.process_index()] * len(devices))
    before = owners.index(jax.process_index())

    def on(device: Any, item: Item) -> Outcome | _Refusal:
        with using([device]):
            return _alone(lambda: function(item))

    # Held here, because each fit restores BLAS's threads as it ends, while others still run.
    with threadpool_limits(1), ThreadPoolExecutor(len(devices)) as pool:
        # Ctrl-C stops only the main thread at once.
        each = pool.map if len(devices) > 1 else map
        for first in range(before, before + len(items), len(owners)):
            for outcome in gathered(list(each(on, devices, items[first:]))):
                yield _unwrapped(outcome)


def _alone[Outcome](action: Callable[[], Outcome]) -> Outcome | _Refusal:
    """Act as the only process. A refusal is returned, or the others would wait for ever."""
    token = _ALONE.set(True)
    try:
        return action()
    except (InputError, SavingError) as error:
        return error
    finally:
        _ALONE.reset(token)


def _unwrapped[Outcome](outcome: Outcome | _Refusal) -> Outcome:
    if isinstance(outcome, _Refusal):
        raise outcome
    return outcome
