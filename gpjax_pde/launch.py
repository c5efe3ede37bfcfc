"""Starting JAX for the command line: float64, the compilation cache, the device and the hosts."""

import argparse
import contextlib
import gc
import os
import re
import socket
from collections.abc import Iterator

from gpjax_pde.compilation_cache import configure_cache, validate_cache_size
from gpjax_pde.errors import InputError
from gpjax_pde.termination import install_sigterm_handler, propagate_signals

_ADDRESS = re.compile(r"(?P<host>[\w.-]+|\[[\w:.%]+\]):(?P<port>[0-9]{1,5})")
_DETECTION_TIMEOUT_SECONDS = 300
_HEARTBEAT_TIMEOUT_SECONDS = 30


@contextlib.contextmanager
def starting(device: str = "auto", launch: argparse.Namespace | None = None) -> Iterator[None]:
    """Set JAX up, and keep the garbage collector from scanning what the block imports.

    Args:
        device: As `[inference] device`.
        launch: The options of `arguments.add_launch`, for a command that can be resumed.
    """
    # Whenever XLA loads a cached program, it logs a false alarm about the CPU's features.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    validate_cache_size()
    if launch is not None:
        # `join` installs it too, but only after the slow import of JAX.
        install_sigterm_handler()
    gc.disable()
    try:
        import jax

        jax.config.update("jax_enable_x64", True)
        if device == "cpu":
            # Or JAX would reserve most of a GPU's memory.
            jax.config.update("jax_platforms", "cpu")
        configure_cache()
        if launch is not None:
            join(launch)
        yield
    finally:
        gc.freeze()
        gc.enable()


def join(launch: argparse.Namespace) -> None:
    """Handle SIGTERM, and connect to the other processes if `arguments.add_launch`'s options ask.

    Raises:
        InputError: If the options are incomplete or invalid, or the coordinator cannot listen.
    """
    install_sigterm_handler()
    given = launch.coordinator, launch.processes, launch.process_id
    if not launch.distributed and given == (None,) * 3:
        return
    try:
        _initialize_distributed(*given)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the processes: {error}\nStart them with srun or mpirun, or give each "
            "--coordinator HOST:PORT, --processes COUNT and its own --process-id from 0."
        ) from None


def _initialize_distributed(
    address: str | None, process_count: int | None, process_id: int | None
) -> None:
    import jax

    # JAX has no public access to the address that it detects, or to its key-value store.
    from jax._src import clusters, distributed

    address = address or os.environ.get("JAX_COORDINATOR_ADDRESS")
    address, process_count, process_id, _ = (
        clusters.ClusterEnv.auto_detect_unset_distributed_params(
            address, process_count, process_id, None, None, _DETECTION_TIMEOUT_SECONDS
        )
    )
    if address is None or process_count is None or process_id is None:
        values = {"coordinator": address, "processes": process_count, "process-id": process_id}
        missing = ", ".join(f"--{option}" for option, value in values.items() if value is None)
        raise ValueError(f"no value was given or detected for {missing}.")
    _parse_address(address)
    if not 1 <= process_count < 2**31:
        raise ValueError(f"--processes is {process_count}, but must be from 1 to {2**31 - 1}.")
    if not 0 <= process_id < process_count:
        raise ValueError(
            f"--process-id is {process_id}, but must be from 0 to {process_count - 1}."
        )
    # Without a bind address, JAX listens on every interface.
    bind_address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or address
    if process_id == 0:
        _validate_bind_address(bind_address)
    # The preemption service would replace the SIGTERM handler with one that does not exit.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        address,
        process_count,
        process_id,
        coordinator_bind_address=bind_address,
        heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
    )
    propagate_signals(distributed.global_state.client, is_coordinator=process_id == 0)


def _parse_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if match is None or not 1 <= int(match["port"]) <= 65535:
        raise ValueError(
            f"the coordinator's address is {address!r}, but must be HOST:PORT with a port from 1 "
            "to 65535, such as first-host:4242 or [::1]:4242."
        )
    return match["host"].strip("[]"), int(match["port"])


def _validate_bind_address(address: str) -> None:
    """Raise ValueError if this host cannot listen on `address`, on which XLA would crash."""
    try:
        candidates = socket.getaddrinfo(*_parse_address(address), type=socket.SOCK_STREAM)
        # A host name can have several addresses, and XLA needs one of them.
        for index, (family, *_, socket_address) in enumerate(candidates, 1):
            try:
                socket.create_server(socket_address, family=family).close()
                return
            except OSError:
                if index == len(candidates):
                    raise
    except OSError as error:
        raise ValueError(
            f"process 0 cannot listen on {address}: {error.strerror}. Give an address of its host "
            "and a free port, or set JAX_COORDINATOR_BIND_ADDRESS to the HOST:PORT to listen on."
        ) from None
