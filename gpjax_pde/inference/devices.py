"""Where a fit runs: this process's devices, their memory, and batches split among them."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gpjax_pde.errors import InputError
from gpjax_pde.inference.cgroups import get_memory_limits

AXIS = "batch"
_CHOSEN: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("devices", default=())


def local_devices() -> tuple[Any, ...]:
    """Return the devices that the current fit may use. All but its batches run on the first."""
    default = jax.default_device.value
    own = (default,) if isinstance(default, jax.Device) else jax.local_devices(backend=default)
    return _CHOSEN.get() or tuple(own)


def devices_named(name: str) -> tuple[Any, ...]:
    """Return the devices for `[inference] device`.

    Raises:
        InputError: If there are none of that kind.
    """
    if name in ("auto", local_devices()[0].platform):
        return local_devices()
    try:
        return tuple(jax.local_devices(backend=name))
    except RuntimeError:
        remedy = 'Check the driver, and install JAX\'s CUDA build: pip install "gpjax-pde[cuda]".'
        raise InputError(
            f'inference.device is "{name}", but JAX finds no {name.upper()}. '
            f'{remedy if name == "gpu" else "Add it to JAX_PLATFORMS."} Or set it to "auto".'
        ) from None


@contextlib.contextmanager
def using(devices: Sequence[Any]) -> Iterator[None]:
    """Run this thread's work on these devices."""
    token = _CHOSEN.set(tuple(devices))
    try:
        with jax.default_device(devices[0]):
            yield
    finally:
        _CHOSEN.reset(token)


def memory(*, free: bool = False) -> int:
    """Return the bytes that one device has, or has left. A CPU's are within its cgroup limit."""
    if statistics := local_devices()[0].memory_stats():
        return statistics["bytes_limit"] - free * statistics["bytes_in_use"]
    host = psutil.virtual_memory()
    return min([host.available if free else host.total, *get_memory_limits(free=free)])


def batching() -> bool:
    """Return whether work runs in batches. On one CPU device, a thread for each item is quicker."""
    return len(local_devices()) > 1 or local_devices()[0].platform != "cpu"


def mesh_for(items: int) -> Mesh:
    """Return a row of the devices, with no more of them than there are items."""
    return Mesh(local_devices()[:items], (AXIS,))


def split(tree: Any, mesh: Mesh) -> Any:
    """Divide every array's first axis among a mesh's devices, whose number must divide it."""
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(AXIS)))


def copied(tree: Any, mesh: Mesh) -> Any:
    """Put the whole of every array on each of a mesh's devices."""
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))
