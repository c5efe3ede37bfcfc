"""Stopping a resumable command on a signal, in every process of a run.

Python runs a signal handler only in the main thread, which can block for minutes in a compilation
or a collective. A separate thread therefore reads the signal from the wakeup file descriptor and
exits without unwinding. That is safe because every file is written atomically.
"""

import contextlib
import functools
import os
import signal
import sys
import threading
import time
from typing import Any

_STOP_KEY = "gpjax_pde/stop_signal"
_KEY_TIMEOUT_MILLISECONDS = 365 * 24 * 3600 * 1000
_PROPAGATION_SECONDS = 0.5
_SHOW_CURSOR = "\x1b[?25h"


class _SignalListener:
    """Exits with status 128 + N on signal N, and makes the other processes do the same."""

    def __init__(self) -> None:
        self._signals: set[int] = set()
        self._exit_lock = threading.Lock()
        self._client: Any = None
        self._exit_delay = 0.0
        read_descriptor, write_descriptor = os.pipe()
        os.set_blocking(write_descriptor, False)
        signal.set_wakeup_fd(write_descriptor)
        threading.Thread(target=self._wait_for_signal, args=[read_descriptor], daemon=True).start()

    def add_signal(self, signal_number: int) -> None:
        """Handle a signal, unless the caller ignores it or has installed a handler."""
        if signal.getsignal(signal_number) in (signal.SIG_DFL, signal.default_int_handler):
            self._signals.add(signal_number)
            signal.signal(signal_number, lambda *_: None)

    def connect_peers(self, client: Any, is_coordinator: bool) -> None:
        """Exchange signals with the other processes through the coordinator's key-value store."""
        self._client = client
        # JAX aborts a process that loses its coordinator, so the coordinator exits last.
        self._exit_delay = _PROPAGATION_SECONDS * (3 if is_coordinator else 1)
        threading.Thread(target=self._wait_for_peer, daemon=True).start()

    def _wait_for_signal(self, descriptor: int) -> None:
        while True:
            signal_number = os.read(descriptor, 1)[0]
            if signal_number in self._signals:
                self._start_exit(signal_number)

    def _wait_for_peer(self) -> None:
        # The request fails when the client shuts down at the end of a complete run.
        with contextlib.suppress(RuntimeError):
            value = self._client.blocking_key_value_get(_STOP_KEY, _KEY_TIMEOUT_MILLISECONDS)
            self._start_exit(int(value))

    def _start_exit(self, signal_number: int) -> None:
        if not self._exit_lock.acquire(blocking=False):
            return
        # Not a daemon: if the main thread fails on a lost peer, the exit status is still this one.
        threading.Thread(target=self._exit_process, args=[signal_number], daemon=False).start()
        if self._client is not None:
            with contextlib.suppress(RuntimeError):
                self._client.key_value_set(_STOP_KEY, str(signal_number))

    def _exit_process(self, signal_number: int) -> None:
        try:
            # A progress bar hides the cursor and leaves its line unterminated.
            prefix = f"{_SHOW_CURSOR}\n" if os.isatty(2) else ""
            name = signal.Signals(signal_number).name
            message = f"{prefix}Stopped by {name}. To go on, repeat the command with --resume.\n"
            # Discard later output, such as the traceback of a collective whose peer has exited.
            error_descriptor = os.dup(2)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.write(error_descriptor, message.encode())
            sys.stdout.flush()
        finally:
            time.sleep(self._exit_delay)
            os._exit(128 + signal_number)


_get_listener = functools.cache(_SignalListener)


def install_sigterm_handler() -> None:
    """On SIGTERM, print how to resume and exit with 143. Only the main thread can install it."""
    if threading.current_thread() is threading.main_thread():
        _get_listener().add_signal(signal.SIGTERM)


def propagate_signals(client: Any, *, is_coordinator: bool) -> None:
    """Stop all processes when one receives SIGTERM or SIGINT.

    Args:
        client: The connected client of `jax.distributed`.
        is_coordinator: Whether this process runs the coordinator service.
    """
    if threading.current_thread() is threading.main_thread():
        _get_listener().add_signal(signal.SIGINT)
        _get_listener().connect_peers(client, is_coordinator)
