"""The benchmark's sections that time whole commands, stage by stage."""

import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from threadpoolctl import threadpool_limits
from timing import (
    Bench,
    MissingTableError,
    Rows,
    run_command,
    run_process,
    time_gradients,
    worst_ess,
)

import gpjax_pde as gp
from gpjax_pde.files.building import spread
from gpjax_pde.files.rows import rows_of
from gpjax_pde.inference.settings import Section

STAGES = {
    "set-up": ("reading", "search"),
    "sampling": ("sampling", "ranking"),
    "checks": ("verification", "diagnostics", "checking", "saving"),
    "prediction": ("prediction",),
    "report": ("report",),
}
COLUMNS = ("import", "compile", *STAGES)


class Command(Section):
    """One command, with a cold compilation cache and with a warm one."""

    experiment: str
    command: Literal["run", "rank"] = "run"
    data: str | None = None
    set: list[str] = Field(default=[])


class Scale(Section):
    """A simulation saved as CSV at several sizes, fitted under the defaults."""

    experiment: str
    rows: list[int]
    grid_rows: list[int] = Field(default=[])
    seconds: float = Field(default=2.0, gt=0)


class Starting(Section):
    """What comes back at once, and predicting from a stored run."""

    experiment: str
    points: list[int]


def stages_of(run: dict[str, Any]) -> dict[str, Any]:
    """Divide a run's time. `import` is all outside the stages, and `compile` is taken from them."""
    spent, compiling = (run["summary"][key] for key in ("seconds", "seconds_compiling"))
    working = {name: spent[name] - compiling[name] for name in spent}
    return {
        "import": run["seconds"] - sum(spent.values()),
        "compile": sum(compiling.values()),
        **{name: sum(working.get(each, 0.0) for each in own) for name, own in STAGES.items()},
        "total": run["seconds"],
        "prediction and report, compiled too": spent.get("prediction", 0.0) + spent["report"],
        "peak GB": run["peak_gb"],
    }


def time_commands(bench: Bench, cases: dict[str, Command]) -> Rows:
    """Time each command."""
    rows = []
    for name, case in cases.items():
        print(f"Timing {name}...", file=sys.stderr)
        try:
            runs = bench.twice(case.command, case.experiment, bench.table(case.data), case.set)
        except MissingTableError as error:
            print(f"Left out {name}: {error}", file=sys.stderr)
            continue
        for cache, run in runs.items():
            summary = run["summary"]
            ess = worst_ess(summary["parameters"])
            facts = {"case": name, "cache": cache, "solver": summary["solver"]["name"]}
            outcome = {"ESS/s": ess and ess / run["seconds"], "sound": summary["sound"]}
            rows.append(facts | stages_of(run) | outcome)
    return rows


def time_scale(bench: Bench, settings: Scale) -> Rows:
    """Time the command with a cold cache, and one gradient of the solver that it chose."""
    config, rows = bench.folder / settings.experiment, []
    sizes = [("scattered", size // 2) for size in settings.rows]
    sizes += [("grid", round((size / 2) ** 0.5) ** 2) for size in settings.grid_rows]
    for layout, points in sizes:
        design = {"data.simulate.points": points, "data.simulate.layout": layout}
        experiment = gp.load(config, overrides=design)
        with tempfile.TemporaryDirectory() as scratch:
            data, out, cache = (Path(scratch, name) for name in ("table.csv", "out", "cache"))
            rows_of(experiment.table, experiment.model).to_csv(data, index=False)
            options = "--quiet", "--data", data, "--set", f"inference.device={bench.device}"
            run = run_command(["run", config, *options], out, cache)
        found = pd.DataFrame(run["summary"]["parameters"]).T
        truth = pd.Series(spread(experiment.table.truth, experiment.parameters))
        with threadpool_limits(1):
            plan = experiment.planner().first()
        step = {"step": lambda position, plan=plan: plan.target(position)}
        steps = time_gradients(step, plan.modes[0].position, settings.seconds)
        rows.append(
            {"layout": layout, "rows": 2 * points, "basis": plan.target.solver.basis_size}
            | stages_of(run)
            | {"gradient ms": 1e3 * steps["step"], "sound": run["summary"]["sound"]}
            | {"largest |z|": float(((found["mean"] - truth) / found["sd"]).abs().max())}
        )
    return rows


def time_starting(bench: Bench, settings: Starting) -> Rows:
    """Time the quick commands, beside importing JAX and matplotlib. Each is the median of three."""
    config, ours = bench.folder / settings.experiment, ("-m", "gpjax_pde")
    experiment, random = gp.load(config), np.random.default_rng(0)
    commands: dict[str, tuple] = {
        "import jax, matplotlib.pyplot": ("-c", "import jax, matplotlib.pyplot"),
        "--help": (*ours, "--help"),
        "a config error": (*ours, "run", config, "--set", "inference.drws=1"),
        "a first kernel in Python": ("-c", "import gpjax_pde as gp; gp.RBF()([0.0], [1.0])"),
    }
    with tempfile.TemporaryDirectory() as scratch:
        out, cache = Path(scratch, "out"), Path(scratch, "cache")
        run_command(["run", config, "--quiet"], out, cache)
        for count in settings.points:
            points = random.uniform(*experiment.model.domain.T, (count, len(experiment.model.axes)))
            at = Path(scratch, f"{count}.csv")
            pd.DataFrame(points, columns=experiment.model.axes).to_csv(at, index=False)
            commands[f"predict at {count} points"] = (*ours, "predict", out, "--at", at)
        rows = []
        for name, arguments in commands.items():
            statuses = (2,) if "error" in name else (0,)
            runs = pd.DataFrame([run_process(arguments, cache, statuses) for _ in range(3)])
            rows.append({"command": name, **runs.median()})
    return rows
