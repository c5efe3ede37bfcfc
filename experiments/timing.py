"""How the benchmarks time a call, and a whole command."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.flatten_util import ravel_pytree
from threadpoolctl import threadpool_limits

from gpjax_pde.inference.parallel import cores

ROUNDS = 4
Rows = list[dict[str, Any]]


class MissingTableError(Exception):
    """A published table that is not bundled, and was not supplied."""


@dataclasses.dataclass(frozen=True)
class Bench:
    """Where a benchmark finds its configs and the published tables, and what it runs on."""

    folder: Path
    data: Path | None = None
    device: str = "auto"

    def table(self, name: str | None) -> Path | None:
        """Return a published table's path; None for no name."""
        if name and not (self.data and (self.data / name).exists()):
            raise MissingTableError(f"it needs {name}. Give its folder with --data.")
        return self.data / name if name else None

    def twice(self, command: str, config: str, data: Path | None, settings: Sequence[str]) -> dict:
        """Time a command with an empty compilation cache, and then with the cache it filled."""
        arguments = [command, self.folder / config, "--quiet", *(["--data", data] if data else [])]
        for each in (*settings, f"inference.device={self.device}"):
            arguments += ["--set", each]
        with tempfile.TemporaryDirectory() as scratch:
            cache = Path(scratch, "cache")
            return {k: run_command(arguments, Path(scratch, k), cache) for k in ("cold", "warm")}


def time_calls(calls: dict[str, Callable], seconds: float) -> dict[str, dict[int, float]]:
    """Return each call's median seconds, with one BLAS thread and with one on each core."""
    times: dict = {name: {threads: [] for threads in (1, cores())} for name in calls}
    # In turns, so that a slow spell of the machine falls on all of them.
    for turn in range(1, ROUNDS + 1):
        for name, call in calls.items():
            for threads, own in times[name].items():
                if sum(own) >= (share := seconds * turn / ROUNDS / len(times[name])):
                    continue
                # BLAS's threads keep spinning for a moment after the contender before.
                time.sleep(min(0.1, share))
                with threadpool_limits(threads):
                    while sum(own) < share:
                        began = time.perf_counter()
                        jax.block_until_ready(call())
                        own.append(time.perf_counter() - began)
    return {k: {n: float(np.median(own)) for n, own in each.items()} for k, each in times.items()}


def gradient_calls(functions: dict[str, Callable], values: Any) -> dict[str, Callable]:
    """Compile each function's value and gradient, and stop unless they all agree."""
    point = jax.device_put(values)
    compiled = {name: jax.jit(jax.value_and_grad(each)) for name, each in functions.items()}
    results = [ravel_pytree(each(point))[0] for each in compiled.values()]
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], rtol=1e-6, atol=1e-5)
    return {name: lambda each=each: each(point) for name, each in compiled.items()}


def time_gradients(functions: dict[str, Callable], values: Any, seconds: float) -> dict[str, float]:
    """Return each function's seconds for a value and gradient, with the threads that suit it."""
    times = time_calls(gradient_calls(functions, values), seconds)
    return {name: min(each.values()) for name, each in times.items()}


def run_process(arguments: Sequence[Any], cache: Path, statuses: Sequence[int] = (0,)) -> dict:
    """Time Python from start to exit, with its compilation cache in `cache`."""
    command = [sys.executable, *map(str, arguments)]
    options = {"env": os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}}
    began, peak = time.perf_counter(), 0
    with (
        tempfile.TemporaryFile("w+") as said,
        subprocess.Popen(command, stdout=said, stderr=said, **options) as child,
    ):
        process = psutil.Process(child.pid)
        while child.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        if child.returncode not in statuses:
            said.seek(0)
            raise SystemExit(f"{' '.join(command)} exited with {child.returncode}:\n{said.read()}")
    return {"seconds": time.perf_counter() - began, "peak_gb": peak / 1e9}


def run_command(arguments: Sequence[Any], folder: Path, cache: Path) -> dict[str, Any]:
    """Time a command of `gpjax-pde` that writes to `folder`, and add its summary."""
    run = run_process(["-m", "gpjax_pde", *arguments, "--out", folder], cache, (0, 3))
    return run | {"summary": json.loads((folder / "summary.json").read_text(encoding="utf-8"))}


def check_agreement(theirs: dict, ours: dict) -> None:
    """Stop unless a peer's posterior means are ours."""
    for name, row in theirs.items():
        if abs(row["mean"] - ours[name]["mean"]) > 0.5 * row["sd"]:
            raise SystemExit(f"The peer found another posterior for {name}: {row}.")


def worst_ess(summaries: dict) -> float | None:
    """Return the least bulk ESS of any parameter; None for a point estimate."""
    return min((row["ess_bulk"] or 0 for row in summaries.values() if "r_hat" in row), default=None)


def rate_row(name: str, how: str, summaries: dict, seconds: float, chains: int = 1) -> dict:
    """Return a contender's effective samples per second, for its worst parameter."""
    ess = chains * worst_ess(summaries)
    return {"contender": name, "how": how, "ESS": ess, "seconds": seconds, "ESS/s": ess / seconds}


def our_rates(bench: Bench, config: str, data: Path | None, seeds: list[int]) -> tuple[Rows, dict]:
    """Return the median seed's rate with a cold cache and with a warm one, and a posterior."""
    runs = [bench.twice("run", config, data, [f"inference.seed={seed}"]) for seed in seeds]
    rows = []
    for cache in ("cold", "warm"):
        own = [run[cache] for run in runs]
        if not all(each["summary"]["sound"] for each in own):
            raise SystemExit(f"{config} failed its diagnostics, so its rate means nothing.")
        name, how = f"ours, {cache}", f"median of {len(seeds)} seeds"
        rates = [rate_row(name, how, run["summary"]["parameters"], run["seconds"]) for run in own]
        rows.append(sorted(rates, key=lambda row: row["ESS/s"])[(len(rates) - 1) // 2])
    return rows, runs[0]["cold"]["summary"]["parameters"]


def with_ratios(rows: Rows) -> Rows:
    """Add how many times each rate the first two are, which `our_rates` gave."""
    ours = {"ours cold is x": rows[0]["ESS/s"], "ours warm is x": rows[1]["ESS/s"]}
    return [row | {key: rate / row["ESS/s"] for key, rate in ours.items()} for row in rows]
