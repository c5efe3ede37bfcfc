"""Progress of the stages of a run: bars on a terminal, and log lines anywhere else."""

import contextlib
import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

from gpjax_pde.inference.hosts import is_first
from gpjax_pde.inference.monitor import Monitor

_LABELS = {
    "search": "Finding the mode",
    "sampling": "Sampling",
    "verification": "Verifying the solver",
    "diagnostics": "Diagnosing",
    "checking": "Checking the model",
    "prediction": "Predicting",
    "fitting": "Fitting",
    "ranking": "Scoring the genes",
    "saving": "Saving the draws",
    "report": "Writing the report",
}
_MIN_LOG_INTERVAL_SECONDS = 10.0
_MAX_LOG_INTERVAL_SECONDS = 300.0


def monitor_for(progress: bool) -> Monitor:
    """Return a monitor that shows progress if that is wanted, in the first process alone."""
    if not (progress and is_first()) or sys.stderr is None:
        return Monitor()
    console = Console(stderr=True)
    # Under FORCE_COLOR, rich treats a file as a terminal.
    if console.is_jupyter or (sys.stderr.isatty() and console.is_interactive):
        return ProgressBars()
    return ProgressLog()


class ProgressBars(Monitor):
    """Shows each stage on standard error, with the time spent and the time left."""

    @contextlib.contextmanager
    def display(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        columns = (
            progress.TextColumn("{task.description:<21}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("left"),
            progress.TimeRemainingColumn(),
        )
        with progress.Progress(
            *columns, console=Console(stderr=True), refresh_per_second=4
        ) as bars:
            task = bars.add_task(_LABELS[name], total=total)
            yield lambda done: bars.update(task, completed=done)
            bars.update(task, total=total or 1, completed=total or 1)


class ProgressLog(Monitor):
    """Writes a line to standard error when a stage starts, periodically, and when it ends."""

    @contextlib.contextmanager
    def display(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        start_time = time.monotonic()
        completed_count = 0
        stopped = threading.Event()

        def set_completed_count(count: int) -> None:
            nonlocal completed_count
            completed_count = count

        def log_periodically() -> None:
            interval = _MIN_LOG_INTERVAL_SECONDS
            while not stopped.wait(interval):
                elapsed = time.monotonic() - start_time
                status = f"{completed_count / total:.0%}" if total else "running"
                _log_status(name, f"{status}, {_format_duration(elapsed)} elapsed")
                interval = min(max(interval, elapsed / 10), _MAX_LOG_INTERVAL_SECONDS)

        _log_status(name, "started")
        # A thread, because a compilation or a stage without a total reports no progress.
        thread = threading.Thread(target=log_periodically, daemon=True)
        thread.start()
        outcome = "stopped after"
        try:
            yield set_completed_count
            outcome = "finished in"
        finally:
            stopped.set()
            thread.join()
            _log_status(name, f"{outcome} {_format_duration(time.monotonic() - start_time)}")


def _log_status(stage: str, status: str) -> None:
    # A full disk or a closed pipe under the log must not stop the fit.
    with contextlib.suppress(OSError):
        sys.stderr.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {_LABELS[stage]}: {status}\n")
        sys.stderr.flush()


def _format_duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
