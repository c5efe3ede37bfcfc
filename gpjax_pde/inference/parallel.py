"""Running compiled functions side by side, one on each core."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Any

# Loads the BLAS that JAX calls, which threadpoolctl can limit only once it is loaded.
import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_limits

from gpjax_pde.inference.devices import local_devices, using


def cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


@contextlib.contextmanager
def workers(most: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of up to one thread a core, with BLAS held to one thread.

    BLAS's own threads would fight the pool's for the same cores. One thread also keeps rounding,
    and so the draws, independent of how many workers there are.
    """
    with threadpool_limits(1):
        pool = ThreadPoolExecutor(max(1, min(most, cores())))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def map_compiled(pool: Executor, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Return each item's result. The first runs alone, or every thread would compile it."""
    return [function(items[0]), *pool.map(function, items[1:])]


def start_in_background(action: Callable[[], object]) -> Future[None]:
    """Start `action` in another thread, on this thread's first device, and return its future."""
    device = local_devices()[0]

    def run_on_device() -> None:
        with using([device]):
            action()

    pool = ThreadPoolExecutor(1)
    future = pool.submit(run_on_device)
    pool.shutdown(wait=False)
    return future


@contextlib.contextmanager
def run_in_background(action: Callable[[], None]) -> Iterator[None]:
    """Run `action` in another thread, and wait for it when the block ends.

    It is for work that only fills caches. Its result and any exception are discarded, since the
    caller repeats the work. With one core it is skipped.
    """
    futures = [start_in_background(action)] if cores() > 1 else []
    try:
        yield
    finally:
        wait(futures)
