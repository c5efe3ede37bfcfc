"""The `gpjax-pde` command. It reads and checks the config before it imports JAX."""

import argparse
import contextlib
import importlib.resources
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gpjax_pde.arguments import parser
from gpjax_pde.errors import InputError, SavingError, listed, suggest
from gpjax_pde.files.config import parse_assignments, read_config, read_ranking_config
from gpjax_pde.files.folder import FILES, read_summary
from gpjax_pde.files.ownership import DefaultOutput
from gpjax_pde.files.schema import data_path
from gpjax_pde.launch import starting
from gpjax_pde.report.table import estimates
from gpjax_pde.report.terminal import Rows, show, show_run

SOUND, NOT_SAVED, BAD_INPUT, NOT_TRUSTED, INTERRUPTED = 0, 1, 2, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    arguments = parser().parse_args(argv)
    return exit_status(_COMMANDS[arguments.command], arguments)


def exit_status(command: Callable[[argparse.Namespace], int], arguments: argparse.Namespace) -> int:
    """Call a command, and turn what the user can put right into a message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A gene's name may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    going_on = " To go on, repeat the command with --resume." * hasattr(arguments, "resume")
    try:
        return command(arguments)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except SavingError as error:
        print(f"error: {error}{going_on}", file=sys.stderr)
        return NOT_SAVED
    except KeyboardInterrupt:
        print(f"Interrupted.{going_on}", file=sys.stderr)
        return INTERRUPTED


def _run(arguments: argparse.Namespace) -> int:
    config = read_config(arguments.config, arguments.data, parse_assignments(arguments.set))
    with starting(config.inference.device, arguments):
        from gpjax_pde.experiment import Experiment
        from gpjax_pde.inference.hosts import once

    experiment = Experiment(config, arguments.config)
    with _folder_options(arguments) as options:
        result = experiment.run(**options)
    last = f"Report: {Path(options['out'], 'report.html')}"
    return once(lambda: _show(result.summary, [estimates(result.summary)], last))


def _rank(arguments: argparse.Namespace) -> int:
    overrides = parse_assignments(arguments.set)
    config = read_ranking_config(arguments.config, arguments.targets, arguments.data, overrides)
    with starting(config.inference.device, arguments):
        from gpjax_pde.inference.hosts import once
        from gpjax_pde.ranking import rank

    with _folder_options(arguments) as options:
        ranking = rank(
            arguments.config, arguments.targets, data=arguments.data, overrides=overrides, **options
        )
    headings = ["gene", "score", "basal", "sensitivity", "decay"]
    rows = ranking.table[headings].values[:10]
    best = [[gene, *(f"{x:.4g}" for x in rest)] for gene, *rest in rows]
    tables = [estimates(ranking.summary), (headings, best)]
    last = f"Ranking: {Path(options['out'], 'ranking.csv')}"
    return once(lambda: _show(ranking.summary, tables, last))


@contextlib.contextmanager
def _folder_options(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yield the options of `Experiment.run`. A new folder that stays empty is removed."""
    default = DefaultOutput(Path("results", arguments.config.stem))
    try:
        flags = {"resume": arguments.resume, "overwrite": arguments.overwrite}
        yield {"out": arguments.out or default, "progress": not arguments.quiet, **flags}
    finally:
        if default.selected is not None:
            with contextlib.suppress(OSError):
                default.selected.rmdir()


def _show(summary: dict[str, Any], tables: list[Rows], last: str) -> int:
    show_run(summary, tables, last)
    return SOUND if summary["sound"] else NOT_TRUSTED


def _compare(arguments: argparse.Namespace) -> int:
    from gpjax_pde.scores import compare, conclusions

    table = compare(arguments.runs)
    rows = [[run, *(f"{x:.1f}" for x in rest)] for run, *rest in table.iloc[:, :5].values]
    show([(["run", "score", "se", "difference", "its se"], rows)], conclusions(table))
    return SOUND


def _predict(arguments: argparse.Namespace) -> int:
    summary = read_summary(arguments.run)
    if arguments.draws < 1:
        raise InputError(f"--draws is {arguments.draws}. Give 1 or more.")
    _check_output(arguments, [arguments.at, *(arguments.run / name for name in FILES)])
    with starting():
        from gpjax_pde.files.tables import read_points
        from gpjax_pde.runs import open_run

    run = open_run(arguments.run)
    points = read_points(arguments.at, run.model.axes, run.model.outputs)
    try:
        table = run.predict_table(points, draws=arguments.draws)
    except InputError as error:
        raise InputError(f"{arguments.at}: {error}") from None
    _write(table, arguments)
    if not summary["sound"]:
        print("Warning: this run failed its diagnostics. Do not trust it.", file=sys.stderr)
    elif not summary.get("leave_one_out", {}).get("passed", True):
        print("Warning: this run's model failed its leave-one-out check.", file=sys.stderr)
    return SOUND


def _simulate(arguments: argparse.Namespace) -> int:
    overrides = parse_assignments(arguments.set)
    config = read_config(arguments.config, arguments.data, overrides)
    own = config.data and config.data.simulate and arguments.at is arguments.noise is None
    if own and arguments.seed is not None:
        config = read_config(
            arguments.config, None, overrides | {"data.simulate.seed": arguments.seed}
        )
    _check_output(arguments, [arguments.config, arguments.at, data_path(config)])
    with starting():
        from gpjax_pde.experiment import Experiment
        from gpjax_pde.files.rows import as_table, rows_of
        from gpjax_pde.files.tables import read_points
        from gpjax_pde.simulating import simulate

    experiment = Experiment(config, arguments.config)
    model, truth = experiment.model, experiment.table.truth
    if own:
        table = as_table(rows_of(experiment.table, model), model)
    else:
        at = arguments.at and read_points(arguments.at, model.axes, model.outputs)
        table, truth = simulate(experiment, seed=arguments.seed or 0, at=at, noise=arguments.noise)
    _write(table, arguments)
    print("True values:", listed([f"{k} = {v:g}" for k, v in truth.items()], 60), file=sys.stderr)
    return SOUND


def _check_output(arguments: argparse.Namespace, inputs: list[Any]) -> None:
    """Make sure, before any time is spent, that writing the table loses nothing."""
    if (path := arguments.out) is None:
        return
    if path.resolve() in (Path(each).resolve() for each in inputs if each):
        raise InputError(f"{path} is an input of this command. Choose another file.")
    if (path.exists() and not path.is_file()) or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: cannot write a file there. Give a file in a folder that exists.")
    if path.exists() and not arguments.overwrite:
        raise InputError(f"{path} exists. Choose another file, or pass --overwrite.")


def _write(table: Any, arguments: argparse.Namespace) -> None:
    from gpjax_pde.files.results import write_csv

    # A reader such as `head` may stop early.
    with contextlib.suppress(BrokenPipeError):
        write_csv(arguments.out.resolve() if arguments.out else sys.stdout, table)


def _example(arguments: argparse.Namespace) -> int:
    configs = {
        file.name.removesuffix(".toml"): file.read_text(encoding="utf-8")
        for file in importlib.resources.files("gpjax_pde.configs").iterdir()
        if file.name.endswith(".toml")
    }
    if arguments.name is None:
        for name, text in sorted(configs.items()):
            print(f"{name:<{max(map(len, configs)) + 2}}{text.splitlines()[0].removeprefix('# ')}")
    elif (name := arguments.name.removesuffix(".toml")) in configs:
        print(configs[name], end="")
    else:
        raise InputError(f"There is no example {name!r}. {suggest(name, sorted(configs))}")
    return SOUND


_COMMANDS = {
    "run": _run,
    "rank": _rank,
    "compare": _compare,
    "predict": _predict,
    "simulate": _simulate,
    "example": _example,
}
