"""Joining processes on the loopback interface, and stopping them with signals."""

import argparse
import contextlib
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from gpjax_pde import InputError
from gpjax_pde.launch import join

# The main thread blocks in native code, where Python cannot run a signal handler.
PROGRAM = """
import argparse, hashlib, signal
from gpjax_pde.arguments import add_launch
from gpjax_pde.launch import starting
signal.signal(signal.SIGINT, signal.default_int_handler)
add_launch(parser := argparse.ArgumentParser())
with starting("cpu", parser.parse_args()):
    from gpjax_pde.inference import hosts
hosts.gathered([None])
print("ready", flush=True)
hosts.once(lambda: hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1))
"""
needs_posix = pytest.mark.skipif(os.name != "posix", reason="It needs POSIX signals.")


@pytest.fixture
def start_process():
    with contextlib.ExitStack() as stack:

        def start(*options, **variables):
            process = subprocess.Popen(
                [sys.executable, "-c", PROGRAM, *options],
                env={k: v for k, v in os.environ.items() if "_proxy" not in k.lower()} | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get_listening_addresses(process):
    connections = psutil.Process(process.pid).net_connections()
    return {
        (connection.laddr.ip.removeprefix("::ffff:"), connection.laddr.port)
        for connection in connections
        if connection.status == psutil.CONN_LISTEN
    }


def assert_stopped_by(process, stop_signal):
    _, error_output = process.communicate(timeout=20)
    expected = f"Stopped by {stop_signal.name}. To go on, repeat the command with --resume.\n"
    assert (process.returncode, error_output) == (128 + stop_signal, expected)


@needs_posix
def test_sigterm_stops_a_single_process(start_process):
    process = start_process()
    assert "ready\n" in process.stdout
    process.terminate()
    assert_stopped_by(process, signal.SIGTERM)


@needs_posix
@pytest.mark.parametrize(
    ("use_slurm", "stop_signal", "target_index"),
    [(False, signal.SIGTERM, 0), (True, signal.SIGINT, 1)],
)
def test_coordinator_binds_its_address_and_one_signal_stops_all_processes(
    start_process, use_slurm, stop_signal, target_index
):
    port = find_free_port()
    if use_slurm:
        variables = {
            "SLURM_JOB_ID": "1",
            "SLURM_STEP_NODELIST": "127.0.0.1",
            "SLURM_NTASKS": "2",
            "JAX_COORDINATOR_PORT": str(port),
        }
        processes = [
            start_process("--distributed", SLURM_PROCID=index, SLURM_LOCALID=index, **variables)
            for index in "01"
        ]
    else:
        options = [f"--coordinator=127.0.0.1:{port}", "--processes=2"]
        processes = [start_process(*options, f"--process-id={index}") for index in "01"]
    assert all("ready\n" in process.stdout for process in processes)
    addresses = set().union(*map(get_listening_addresses, processes))
    assert {address for address in addresses if address[1] == port} == {("127.0.0.1", port)}
    assert not {host for host, _ in addresses} & {"0.0.0.0", "::"}
    processes[target_index].send_signal(stop_signal)
    for process in processes:
        assert_stopped_by(process, stop_signal)


def assert_join_fails(address, process_count, process_id, message):
    options = argparse.Namespace(
        distributed=False, coordinator=address, processes=process_count, process_id=process_id
    )
    with pytest.raises(InputError, match=f"(?s){message}.*--coordinator HOST:PORT"):
        join(options)


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "127.0.0.1:", "127.0.0.1:0", "127.0.0.1:65536", "127.0.0.1:http"]
)
def test_address_without_a_valid_port_is_rejected(address):
    assert_join_fails(address, 2, 1, "must be HOST:PORT")


@pytest.mark.parametrize(
    ("process_count", "process_id", "message"),
    [
        (0, 0, "--processes is 0"),
        (2**31, 0, "--processes is 2147483648"),
        (2, 2, "--process-id is 2"),
        (2, -1, "--process-id is -1"),
        (2, None, "detected for --process-id"),
        (2, 0, "cannot listen on 127.0.0.1"),
    ],
)
def test_invalid_process_options_and_a_busy_port_are_rejected(process_count, process_id, message):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert_join_fails(address, process_count, process_id, message)
