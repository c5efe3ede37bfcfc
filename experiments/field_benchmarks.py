"""The benchmark's sections that set the reaction-diffusion model beside its peers."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Literal

import jax
import numpy as np
import peers
from pydantic import Field
from threadpoolctl import threadpool_limits
from timing import (
    Bench,
    MissingTableError,
    Rows,
    check_agreement,
    gradient_calls,
    our_rates,
    rate_row,
    time_calls,
    with_ratios,
)

import gpjax_pde as gp
from gpjax_pde.inference.devices import local_devices
from gpjax_pde.inference.diagnostics import summarise
from gpjax_pde.inference.parallel import cores
from gpjax_pde.inference.settings import Section


class Gradient(Section):
    """The dense likelihood and its gradient, on a simulated experiment at several sizes."""

    experiment: str
    rows: list[int]
    layouts: list[Literal["scattered", "grid"]] = Field(default=["scattered", "grid"])
    peers: list[Literal["hand_derived", "tinygp", "gpjax", "gpy"]] = Field(min_length=1)
    seconds: float = Field(default=2.0, gt=0)


class Sampling(Section):
    """The whole command, against the hand-derived kernel under NumPyro."""

    experiment: str
    data: str | None = None
    seeds: list[int] = Field(default=[0], min_length=1)
    estimated: list[Literal["hand_derived", "tinygp"]] = Field(default=[])
    """The peers whose rate is estimated too, alone and with a chain on each core."""
    seconds: float = Field(default=2.0, gt=0)
    peer_warmup: int = Field(default=1000, ge=1)
    peer_draws: int = Field(default=1000, ge=10)


def peer_problem(experiment: gp.Experiment) -> tuple[peers.Table, dict[str, tuple[float, float]]]:
    """Return an experiment's table and priors in the peers' form."""
    entries = experiment.config.parameters
    lognormal = all(getattr(entry, "prior", None) == "lognormal" for entry in entries.values())
    if experiment.table.unknown_noise or len(experiment.data) != 2 or not lognormal:
        raise gp.InputError(
            f"{experiment.source}: the peers need both outputs, a variance for every row, and a "
            "lognormal prior on every parameter."
        )
    parts = experiment.data["protein"], experiment.data["mRNA"]
    table = peers.Table(
        *jax.tree.leaves(jax.tree.map(lambda *a: np.concatenate(a), *parts)), len(parts[0])
    )
    return table, {name: (entry.median, entry.sigma) for name, entry in entries.items()}


def compare_gradients(bench: Bench, settings: Gradient) -> Rows:
    """Time the exact likelihood and gradient for each layout and size."""
    rows = []
    for layout in settings.layouts:
        for size in settings.rows:
            points = size // 2 if layout == "scattered" else round((size / 2) ** 0.5) ** 2
            overrides = {"data.simulate.points": points, "data.simulate.layout": layout}
            experiment = gp.load(bench.folder / settings.experiment, overrides=overrides)
            rows.append({"layout": layout, "rows": 2 * points} | _gradients(experiment, settings))
    return rows


def _gradients(experiment: gp.Experiment, settings: Gradient) -> dict[str, float]:
    table, priors = peer_problem(experiment)
    values = {name: median for name, (median, _) in priors.items()}
    functions = {name: peers.PEERS[name](table) for name in settings.peers if name != "gpy"}
    calls = gradient_calls({"ours": experiment.log_likelihood, **functions}, values)
    if "gpy" in settings.peers:
        calls["gpy"] = peers.gpy(table, values)
        np.testing.assert_allclose(calls["gpy"](), calls["ours"]()[0], rtol=1e-6)
    times = time_calls(calls | {"floor": peers.lapack_floor(len(table.values))}, settings.seconds)
    best = {name: min(each.values()) for name, each in times.items()}
    return {
        **{f"{name} ms": 1e3 * each for name, each in best.items()},
        "ours with BLAS's threads, ms": 1e3 * times["ours"][cores()],
        **{f"x {name}": best[name] / best["ours"] for name in settings.peers},
        "ours / floor": best["ours"] / best["floor"],
    }


def _time_on_one_core(name: str, problem: tuple, seconds: float, ready: Any) -> float:
    jax.config.update("jax_enable_x64", True)
    (call,) = gradient_calls({name: peers.PEERS[name](problem[0])}, problem[1]).values()
    with threadpool_limits(1):
        ready.wait()
        began, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < seconds:
            jax.block_until_ready(call())
            count += 1
    return spent / count


def time_on_every_core(name: str, table: peers.Table, values: dict, seconds: float) -> float:
    """Return a peer's seconds per gradient while a copy of it runs on every core."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(cores(), context) as pool:
        arguments = name, (table, values), seconds, manager.Barrier(cores())
        futures = [pool.submit(_time_on_one_core, *arguments) for _ in range(cores())]
        return float(np.mean([future.result() for future in futures]))


def compare_sampling(bench: Bench, cases: dict[str, Sampling]) -> Rows:
    """Measure effective samples per second in each case."""
    rows = []
    for name, settings in cases.items():
        try:
            rows += [{"case": name} | row for row in _rates(bench, settings)]
        except MissingTableError as error:
            print(f"Left out {name}: {error}", file=sys.stderr)
    return rows


def _rates(bench: Bench, settings: Sampling) -> Rows:
    data = bench.table(settings.data)
    experiment = gp.load(bench.folder / settings.experiment, data=data)
    table, priors = peer_problem(experiment)
    rows, ours = our_rates(bench, settings.experiment, data, settings.seeds)
    values = {name: row["mean"] for name, row in ours.items()}
    functions = {name: peers.PEERS[name](table) for name in ("hand_derived", *settings.estimated)}
    calls = gradient_calls({"ours": experiment.log_likelihood, **functions}, values)
    times = time_calls({name: calls[name] for name in functions}, settings.seconds)
    with threadpool_limits(min(times["hand_derived"], key=times["hand_derived"].get)):
        posterior, gradients, seconds = _run_peer(functions["hand_derived"], priors, settings)
    check_agreement(posterior, ours)
    rows.append(rate_row("hand_derived, 1 chain", "run in full", posterior, seconds))
    how = f"gradient time x {gradients}"
    for name in settings.estimated:
        alone = gradients * min(times[name].values())
        rows.append(rate_row(f"{name}, 1 chain", how, posterior, alone))
        if local_devices()[0].platform == "cpu":
            spent = gradients * time_on_every_core(name, table, values, settings.seconds)
            rows.append(rate_row(f"{name}, {cores()} chains", how, posterior, spent, cores()))
    return with_ratios(rows)


def _run_peer(function: Callable, priors: dict, settings: Sampling) -> tuple[dict, int, float]:
    print("Running the hand-derived peer under NumPyro...", file=sys.stderr)
    began = time.perf_counter()
    draws, gradients = peers.sample(function, priors, settings.peer_warmup, settings.peer_draws)
    seconds = time.perf_counter() - began
    return summarise(draws), gradients, seconds
