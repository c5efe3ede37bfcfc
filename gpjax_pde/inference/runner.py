"""Advancing all the chains: in threads on a CPU, in one sharded batch on other devices."""

import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from gpjax_pde.inference import devices, hosts
from gpjax_pde.inference.history import History, joined
from gpjax_pde.inference.transitions import STRETCH, Chain, LogDensity, Sampler, Tuning, advance
from gpjax_pde.inference.verdict import Records

_SECONDS_A_CALL = 0.5
_SECONDS_A_ROUND, _SHARE_OF_THE_RUN = 5.0, 0.01
"""A round ends with a checkpoint. It lasts this long, plus this share of the time so far."""


class Runner:
    """Advances this process's chains in short calls, which keeps progress and Ctrl-C prompt.

    Args:
        log_density: The target.
        chains: All processes' chains.
        history: What they have done so far.
        sampler: The kernel.
        at_once: The most chains that one device has room for.
        pool: Runs each group of chains: every chain alone, or one batch of all.
        on_progress: Called with the number of transitions that all chains have made.
    """

    def __init__(
        self,
        log_density: LogDensity,
        chains: Sequence[Chain],
        history: History,
        sampler: Sampler,
        at_once: int,
        pool: Executor,
        on_progress: Callable[[int], None],
    ):
        own = [chains[at] for at in hosts.share(len(chains))]
        self.pool, self.on_progress, self.total, self.own = pool, on_progress, len(chains), len(own)
        self.history, self.began = history, time.perf_counter()
        self.length, self.pace = 1, 0.0
        self.call: Any = None
        self.groups = [_stacked([chain]) for chain in own]
        self.function: Any = functools.partial(_one.lower, sampler=sampler)
        if own and devices.batching():
            mesh = devices.mesh_for(len(own))
            self.groups = [_stacked(own + own[: -len(own) % mesh.size])]
            log_density = devices.copied(log_density, mesh)
            options = {"sampler": sampler, "mesh": mesh, "at_once": at_once}
            self.function = functools.partial(_batch.lower, **options)
        self.log_density = log_density

    def run(self, tuning: Tuning, count: int) -> Records:
        """Return all processes' records of every chain's next `count` transitions."""
        while (left := self.history.taken + count - self.history.length) > 0:
            seconds = _SECONDS_A_ROUND + _SHARE_OF_THE_RUN * (time.perf_counter() - self.began)
            self._round(tuning, min(left, 1 + int(hosts.gathered([self.pace * seconds])[0])))
        return self.history.take(count)

    def _round(self, tuning: Tuning, count: int) -> None:
        parts: list[list[Records]] = [[] for _ in self.groups]
        done = [0] * len(self.groups)
        if self.groups and self.call is None:
            zero = np.int64(0)
            self.call = self.function(
                (self.log_density, tuning, zero, zero), self.groups[0]
            ).compile()
        stretch, began = functools.partial(self._stretch, tuning, count), time.perf_counter()
        pending = {self.pool.submit(stretch, at, 0) for at in range(len(done))}
        while pending:
            finished, pending = wait(pending, return_when=FIRST_COMPLETED)
            for at, records in (future.result() for future in finished):
                parts[at].append(records)
                done[at] += records["lp"].shape[1]
                if done[at] < count:
                    pending.add(self.pool.submit(stretch, at, done[at]))
            self.on_progress(int(self.total * (self.history.length + np.mean(done))))
        self.pace = count / (time.perf_counter() - began)
        chains = jax.tree.map(lambda leaf: leaf[: self.own], self.groups)
        whole = hosts.gathered(list(zip(map(joined, parts), chains, strict=True)))
        records, chains = jax.tree.map(lambda *each: np.concatenate(each), *whole)
        self.history.add(records, chains, tuning)

    def _stretch(self, tuning: Tuning, count: int, at: int, done: int) -> tuple[int, Records]:
        length, began = min(self.length, count - done), time.perf_counter()
        span = np.int64(self.history.length + done), np.int64(length)
        self.groups[at], records = jax.device_get(
            self.call((self.log_density, tuning, *span), self.groups[at])
        )
        pace = length / (time.perf_counter() - began)
        self.length = int(np.clip(pace * _SECONDS_A_CALL, 1, STRETCH))
        return at, {name: values[: self.own, :length] for name, values in records.items()}


def _stacked(chains: Sequence[Chain]) -> Chain:
    return jax.tree.map(lambda *each: np.stack(each), *chains)


@jax.jit(static_argnames="sampler")
def _one(shared: tuple[LogDensity, Tuning, Any, Any], group: Chain, sampler: Sampler) -> Any:
    found = advance(*shared, jax.tree.map(lambda leaf: leaf[0], group), sampler)
    return jax.tree.map(lambda leaf: leaf[None], found)


@jax.jit(static_argnames=("sampler", "mesh", "at_once"))
def _batch(shared: Any, group: Chain, sampler: Sampler, mesh: Mesh, at_once: int) -> Any:
    def on_a_device(shared: tuple[LogDensity, Tuning, Any, Any], group: Chain) -> Any:
        each = functools.partial(advance, *shared, sampler=sampler)
        return jax.lax.map(each, group, batch_size=max(1, min(at_once, len(group.key))))

    specs = PartitionSpec(), PartitionSpec(devices.AXIS)
    sharded = jax.shard_map(
        on_a_device, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False
    )
    return sharded(shared, group)
