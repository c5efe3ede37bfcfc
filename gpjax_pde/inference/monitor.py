"""Timing the stages of a run, and telling a display about them."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import jax.monitoring


class Monitor:
    """Times each stage. A subclass shows them too; it cannot affect the results.

    Attributes:
        seconds: The wall time of each stage.
        compiling: The part of it that went to tracing, compiling, or loading from the cache.
    """

    def __init__(self) -> None:
        self.seconds: Any = Counter()
        self.compiling: Any = Counter()

    @contextlib.contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Time a stage, and yield a function to call with how much of `total` is done."""
        began, thread = time.perf_counter(), threading.get_ident()
        spans: list[tuple[float, float]] = []

        def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
            if event.startswith("/jax/core/compile/") and threading.get_ident() == thread:
                # A trace ends after those nested in it.
                while spans and spans[-1][0] >= start_time:
                    spans.pop()
                spans.append((start_time, end_time))

        jax.monitoring.register_event_time_span_listener(note)
        try:
            with self.display(name, total) as on_progress:
                yield on_progress
        finally:
            jax.monitoring.unregister_event_time_span_listener(note)
        self.seconds[name] += time.perf_counter() - began
        self.compiling[name] += sum(end - start for start, end in spans)

    def include(self, other: Monitor) -> None:
        """Add another monitor's times."""
        self.seconds.update(other.seconds)
        self.compiling.update(other.compiling)

    def facts(self) -> dict[str, dict[str, float]]:
        """Return the times as summary.json has them."""
        times = {"seconds": self.seconds, "seconds_compiling": self.compiling}
        return {key: {k: round(v, 3) for k, v in each.items()} for key, each in times.items()}

    @contextlib.contextmanager
    def display(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Show a stage while it lasts."""
        yield lambda done: None
