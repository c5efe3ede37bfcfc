"""Time gpjax_pde beside its peers: `python experiments/benchmark.py CONFIG [--data FOLDER]`.

docs/performance.md gives the method. Every contender is checked to compute the same value before
it is timed.
"""

import argparse
import importlib.metadata
import os
import platform
import sys
from pathlib import Path
from typing import Any, Literal

import adapter_benchmarks
import benchmark_plots
import command_benchmarks
import field_benchmarks
import gene_benchmarks
import jax
import pandas as pd
from threadpoolctl import threadpool_info
from timing import Bench, MissingTableError

import gpjax_pde as gp
from gpjax_pde.files.config import read_toml, validate
from gpjax_pde.files.folder import new_folder
from gpjax_pde.files.writing import write_json
from gpjax_pde.inference.devices import devices_named, using
from gpjax_pde.inference.hosts import hardware
from gpjax_pde.inference.parallel import cores
from gpjax_pde.inference.settings import Section
from gpjax_pde.report.style import save_figures

jax.config.update("jax_enable_x64", True)

PACKAGES = ("gpjax-pde", "jax", "blackjax", "numpyro", "tinygp", "gpjax", "gpy", "scipy")
SECTIONS = {
    "starting": command_benchmarks.time_starting,
    "commands": command_benchmarks.time_commands,
    "scale": command_benchmarks.time_scale,
    "sampling": field_benchmarks.compare_sampling,
    "gradient": field_benchmarks.compare_gradients,
    "gene_sampling": gene_benchmarks.compare_sampling,
    "gene_gradient": gene_benchmarks.compare_gradients,
    "ranking": gene_benchmarks.compare_ranking,
    "adapters": adapter_benchmarks.compare_grams,
}


class Benchmark(Section):
    device: Literal["auto", "cpu", "gpu"] = "auto"
    starting: command_benchmarks.Starting | None = None
    commands: dict[str, command_benchmarks.Command] | None = None
    scale: command_benchmarks.Scale | None = None
    sampling: dict[str, field_benchmarks.Sampling] | None = None
    gradient: field_benchmarks.Gradient | None = None
    gene_sampling: gene_benchmarks.Sampling | None = None
    gene_gradient: gene_benchmarks.Gradient | None = None
    ranking: gene_benchmarks.Ranking | None = None
    adapters: adapter_benchmarks.Gram | None = None


def run(benchmark: Benchmark, bench: Bench, sections: list[str], folder: Path) -> None:
    """Run the sections, and rewrite benchmark.json and the figures as each ends."""
    machine = {
        **hardware(),
        "cores": cores(),
        "blas": [each.get("architecture") for each in threadpool_info()],
        "python": platform.python_version(),
        **{
            name: each.version
            for each in importlib.metadata.distributions()
            if (name := each.name.lower()) in PACKAGES
        },
    }
    results: dict[str, Any] = {"machine": machine}
    for name in (name for name in sections if getattr(benchmark, name)):
        try:
            results[name] = SECTIONS[name](bench, getattr(benchmark, name))
        except MissingTableError as error:
            print(f"Left out {name}: {error}", file=sys.stderr)
            continue
        table = pd.DataFrame(results[name]).to_string(index=False, float_format="{:.4g}".format)
        print(f"[{name}]\n{table}\n", flush=True)
        write_json(folder / "benchmark.json", results)
        save_figures(folder, benchmark_plots.figures({name: results[name]}))


def main(argv: list[str] | None = None) -> None:
    """Run a benchmark config, and write its tables and figures to a new folder."""
    parser = argparse.ArgumentParser(description="Time gpjax_pde beside its peers.")
    parser.add_argument("config", type=Path, help="a file like those in configs/benchmarks/")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="holds the published tables")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--out", type=Path, default=Path("results/benchmark"))
    arguments = parser.parse_args(argv)
    # The commands that it starts share the GPU with this process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        benchmark = validate(Benchmark, read_toml(arguments.config), arguments.config)
        if arguments.data and not arguments.data.is_dir():
            raise gp.InputError(f"{arguments.data} is no folder. Give the one with the tables.")
        bench = Bench(arguments.config.parent, arguments.data, benchmark.device)
        with using(devices_named(benchmark.device)):
            run(benchmark, bench, arguments.only, folder := new_folder(arguments.out))
    except gp.InputError as error:
        parser.exit(2, f"error: {error}\n")
    print(f"Wrote {folder}")


if __name__ == "__main__":
    main()
