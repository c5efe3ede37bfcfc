"""The benchmark's sections for the transcription model. docs/performance.md gives the method."""

import tempfile
import time
from pathlib import Path
from typing import Any

import gene_peers
import jax.numpy as jnp
import numpy as np
import pandas as pd
import peers
import scipy.stats
from pydantic import Field
from threadpoolctl import threadpool_limits
from timing import (
    Bench,
    Rows,
    check_agreement,
    gradient_calls,
    our_rates,
    rate_row,
    run_command,
    time_gradients,
    with_ratios,
)

import gpjax_pde as gp
from gpjax_pde.files.building import build_table
from gpjax_pde.files.config import read_config
from gpjax_pde.files.tables import Table
from gpjax_pde.inference.diagnostics import summarise
from gpjax_pde.inference.parallel import cores
from gpjax_pde.inference.settings import Section
from gpjax_pde.regulation import EXPRESSION

RATES = ("basal", "sensitivity", "decay")


class Gradient(Section):
    """The exact likelihood and its gradient, for one replicate of a simulation."""

    experiment: str
    genes: list[int]
    peer_genes: int = 200
    """The most genes that the peer is timed at."""
    seconds: float = Field(default=2.0, gt=0)


class Sampling(Section):
    """The whole command, against the erf kernel under NumPyro."""

    experiment: str
    data: str | None = None
    seeds: list[int] = Field(default=[0], min_length=1)
    peer_warmup: int = Field(default=1000, ge=1)
    peer_draws: int = Field(default=1000, ge=10)


class Ranking(Section):
    """`gpjax-pde rank` on a simulation saved as CSV, against SciPy on a sample of its genes."""

    experiment: str
    targets: int = Field(ge=1)
    decoys: int = Field(ge=1)
    peer_genes: int = Field(default=200, ge=1)


def as_grid(table: Table) -> gene_peers.Grid:
    """Return a complete table in the peers' form."""
    rows = table.data[EXPRESSION]
    times, order = np.unique(rows.points[:, 0]), np.lexsort(rows.points.T[[0, 2, 1]])
    shape = len(table.replicates), len(table.genes), len(times)
    if np.prod(shape) != len(rows):
        raise gp.InputError(f"{table.source}: the peers need every gene at every time.")
    columns = (each[order].reshape(shape) for each in (rows.values, rows.variances))
    return gene_peers.Grid(times - times[0], *columns)


def as_arrays(values: dict[str, Any], genes: tuple[str, ...], xp: Any = np) -> dict[str, Any]:
    """Return named parameters in the peers' form."""
    rates = {rate: xp.array([values[f"{rate}[{gene}]"] for gene in genes]) for rate in RATES}
    return rates | {"lengthscale": values["lengthscale"]}


def compare_gradients(bench: Bench, settings: Gradient) -> Rows:
    """Time `log_likelihood` at the simulation's true values, for each number of genes."""
    rows = []
    for genes in settings.genes:
        design = {"genes": genes, "replicates": 1, "known_noise": True}
        overrides = {f"data.simulate.{key}": value for key, value in design.items()}
        experiment = gp.load(
            bench.folder / settings.experiment, overrides=overrides | {"noise.shared": False}
        )
        functions = {"ours": experiment.log_likelihood}
        if genes <= settings.peer_genes:
            functions["erf"] = gene_peers.erf_kernel(as_grid(experiment.table), False)
        values = as_arrays(experiment.table.truth, experiment.table.genes)
        times = time_gradients(functions, values, settings.seconds)
        peer = times.get("erf")
        rows.append(
            {
                "genes": genes,
                "ours ms": 1e3 * times["ours"],
                "erf ms": peer and 1e3 * peer,
                "ratio": peer and peer / times["ours"],
            }
        )
    return rows


def compare_sampling(bench: Bench, settings: Sampling) -> Rows:
    """Measure effective samples per second. The peer runs in full, with either mass matrix."""
    data = bench.table(settings.data)
    experiment = gp.load(bench.folder / settings.experiment, data=data)
    rows, ours = our_rates(bench, settings.experiment, data, settings.seeds)
    entries, fixed = experiment.config.parameters, experiment.space.fixed
    priors = {name: (entries[name].median, entries[name].sigma) for name in experiment.parameters}
    kernel = gene_peers.erf_kernel(
        as_grid(experiment.table), experiment.model.initial_activity == 0
    )

    def log_likelihood(free: dict) -> Any:
        return kernel(as_arrays(fixed | dict(free), experiment.table.genes, jnp))

    medians = {name: median for name, (median, _) in priors.items()}
    gradient_calls({"ours": experiment.log_likelihood, "erf": log_likelihood}, medians)
    for how, dense in (("NumPyro's defaults", False), ("dense mass matrix", True)):
        with threadpool_limits(1):
            began = time.perf_counter()
            draws, _ = peers.sample(
                log_likelihood, priors, settings.peer_warmup, settings.peer_draws, dense
            )
            seconds = time.perf_counter() - began
        check_agreement(posterior := summarise(draws), ours)
        rows.append(rate_row("erf, 1 chain", how, posterior, seconds))
        rows.append(rate_row(f"erf, x {cores()} cores", how, posterior, seconds, cores()))
    return with_ratios(rows)


def compare_ranking(bench: Bench, settings: Ranking) -> Rows:
    """Measure genes per second, the peak memory, and how well targets and decoys separate."""
    config = bench.folder / settings.experiment
    known = read_config(config).rank.targets
    design = {"genes": settings.targets + len(known), "decoys": settings.decoys}
    table = build_table(
        read_config(config, None, {f"data.simulate.{k}": v for k, v in design.items()})
    )
    rows = table.data[EXPRESSION]
    time_, replicate, gene = rows.points.T
    names = np.array(table.genes)[gene.astype(int)]
    frame = pd.DataFrame({"gene": names, "t": time_, "replicate": replicate, "value": rows.values})
    with tempfile.TemporaryDirectory() as scratch:
        frame.to_csv(data := Path(scratch, "genes.csv"), index=False)
        arguments = ["rank", config, "--data", data, "--set", f"inference.device={bench.device}"]
        run, warm = (run_command(arguments, Path(scratch, k), Path(scratch)) for k in ("out", "2"))
        scores = pd.read_csv(Path(scratch, "out/ranking.csv"), index_col="gene")["score"]
    estimates = {name: row["estimate"] for name, row in run["summary"]["parameters"].items()}
    noise = np.array([estimates[f"noise[{name}]"] for name in known])
    grid = as_grid(table.of_genes(known))
    grid = grid._replace(variances=grid.variances * noise[:, None] ** 2)
    score = gene_peers.one_by_one(grid, as_arrays(estimates, known))
    sample = scores.sample(min(settings.peer_genes, len(scores)), random_state=0)
    values = as_grid(table.of_genes(list(sample.index))).values.swapaxes(0, 1)
    with threadpool_limits(1):
        began = time.perf_counter()
        theirs = np.array([score(each) for each in values])
        peer = len(values) / (time.perf_counter() - began)
    if (agreeing := np.mean(abs(theirs - sample) < 0.01)) < 0.8:
        raise SystemExit(f"SciPy gives our score for only {agreeing:.0%} of the genes.")
    is_target = scores.index.str.startswith("gene")
    wins = scipy.stats.mannwhitneyu(scores[is_target], scores[~is_target]).statistic
    figures = {
        "candidates": len(scores),
        "whole command, s": run["seconds"],
        "the same with a warm cache, s": warm["seconds"],
        "scoring alone, s": run["summary"]["seconds"]["ranking"],
        "SciPy, genes/s": peer,
        "whole command is x": len(scores) / run["seconds"] / peer,
        "scoring alone is x": len(scores) / run["summary"]["seconds"]["ranking"] / peer,
        "share of SciPy's scores within 0.01": agreeing,
        "peak GB": run["peak_gb"],
        "AUC": wins / is_target.sum() / (~is_target).sum(),
    }
    return [{"figure": name, "value": float(value)} for name, value in figures.items()]
