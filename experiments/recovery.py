"""Fit simulated configs on several seeds: `python experiments/recovery.py CONFIG... [--seeds 5]`.

It prints a row for each true parameter and seed, whose z is (mean - truth) / sd, as CSV, and keeps
them as recovery.csv.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
import studies

import gpjax_pde as gp
from gpjax_pde.cli import SOUND, exit_status
from gpjax_pde.files.building import spread
from gpjax_pde.files.config import parse_assignments, read_config
from gpjax_pde.files.results import write_csv
from gpjax_pde.inference import hosts


def recover(config: Path, seed: int, overrides: dict[str, Any]) -> pd.DataFrame:
    """Simulate and fit with one seed, and return each parameter's z beside the diagnostics."""
    began = time.perf_counter()
    seeds = {"data.simulate.seed": seed, "inference.seed": seed}
    experiment = gp.load(config, overrides=overrides | seeds)
    summary = experiment.run().summary
    found = pd.DataFrame(summary["parameters"]).T
    truth = pd.Series(spread(experiment.table.truth, experiment.parameters))
    z = ((found["mean"] - truth) / found["sd"])[truth.index]
    return pd.DataFrame({"config": config.stem, "seed": seed, "parameter": z.index, "z": z}).assign(
        r_hat=found["r_hat"].max(),
        divergences=summary["divergences"],
        sound=summary["sound"],
        leave_one_out=summary["leave_one_out"]["passed"],
        seconds=time.perf_counter() - began,
    )


def conduct(arguments: argparse.Namespace) -> int:
    """Fit every config on every seed, and write and print the rows."""
    overrides, configs = parse_assignments(arguments.set), arguments.configs
    loaded = [read_config(config, None, overrides) for config in configs]

    def get_facts(exclude_defaults: bool) -> dict[str, Any]:
        return {"seeds": arguments.seeds} | {
            f"config {number}": config.model_dump(exclude_defaults=exclude_defaults)
            for number, config in enumerate(loaded, start=1)
        }

    cases = [(config, seed) for seed in range(arguments.seeds) for config in configs]
    with studies.folder_for(arguments, get_facts, "seeds") as (folder, series):
        rows = studies.fit_all(lambda case: recover(*case, overrides), cases, series)
        rows = rows.sort_values(["config", "seed"], kind="stable").round(3)
        hosts.once(lambda: [write_csv(to, rows) for to in (folder / "recovery.csv", sys.stdout)])
    return SOUND


def main(argv: list[str] | None = None) -> int:
    """Run the fits, and return the exit status."""
    parser = studies.parser("recovery", "Recover simulated parameters on several seeds.")
    parser.add_argument("configs", type=Path, nargs="+", help="configs with [data.simulate]")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", action="append", default=[], metavar="section.key=VALUE")
    return exit_status(conduct, parser.parse_args(argv))


if __name__ == "__main__":
    raise SystemExit(main())
