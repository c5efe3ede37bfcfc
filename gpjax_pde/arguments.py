"""The command line's commands and options."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from gpjax_pde.errors import escape_control_characters


class _EscapingParser(argparse.ArgumentParser):
    """Escapes control characters in error messages, which quote the user's arguments."""

    def error(self, message: str) -> NoReturn:
        super().error(escape_control_characters(message))


def parser() -> argparse.ArgumentParser:
    """Return the parser. The chosen command's name comes back as `command`."""
    main = _EscapingParser(
        prog="gpjax-pde", description="Fit differential equations to noisy data."
    )
    commands = main.add_subparsers(required=True, dest="command", metavar="COMMAND")
    _fitting(commands, "run", "fit the model that a config describes")
    rank = _fitting(commands, "rank", "rank a table's genes as targets, given some known ones")
    rank.add_argument(
        "--targets",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="A,B,C",
        help="the known targets, in place of the config's [rank] targets",
    )
    compare = commands.add_parser("compare", help="compare runs by their leave-one-out scores")
    compare.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run's folder")
    predict = commands.add_parser("predict", help="predict from a finished run, at any points")
    predict.add_argument("run", type=Path, metavar="RUN", help="a run's folder")
    predict.add_argument("--draws", type=int, default=200, help="posterior draws to average over")
    _add_table(predict, required=True)
    simulate = commands.add_parser("simulate", help="write a table simulated from a config")
    add_config(simulate)
    _add_table(simulate, required=False)
    simulate.add_argument("--seed", type=int, help="decides all that is random")
    simulate.add_argument("--noise", type=float, metavar="SD", help="in place of the model's noise")
    example = commands.add_parser("example", help="list the bundled configs, or print one")
    example.add_argument("name", nargs="?", metavar="NAME")
    return main


def _fitting(commands: Any, name: str, purpose: str) -> argparse.ArgumentParser:
    command = commands.add_parser(
        name,
        help=purpose,
        epilog="Exit status: 0 for a sound result, 1 if a file could not be written, 2 for bad "
        "input, 3 for a result that was saved but failed its diagnostics.",
    )
    add_config(command)
    _add_folder(command)
    command.add_argument("--quiet", action="store_true", help="show no progress bars or log lines")
    add_launch(command)
    return command


def _add_folder(command: argparse.ArgumentParser) -> None:
    """Add the options that say where results go, and what becomes of earlier ones."""
    command.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="where results go (default: a new folder in results/)",
    )
    command.add_argument(
        "--resume",
        action="store_true",
        help="continue or extend the run in DIR (default: this config's latest run in results/)",
    )
    command.add_argument(
        "--overwrite",
        action="store_true",
        help="replace the run in DIR once the new one is complete",
    )


def add_launch(command: argparse.ArgumentParser) -> None:
    """Add the options that join several processes, which `launch.starting` reads."""
    group = command.add_argument_group(
        "several hosts", "Start the same command in every process. The first writes the results."
    )
    group.add_argument(
        "--distributed", action="store_true", help="join the processes of a Slurm or MPI launch"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or: where process 0 listens")
    group.add_argument("--processes", type=int, metavar="COUNT", help="how many there are")
    group.add_argument("--process-id", type=int, metavar="INDEX", help="which this is, from 0")


def add_config(command: argparse.ArgumentParser) -> None:
    """Add a config, and the options that change it."""
    command.add_argument("config", type=Path, metavar="CONFIG", help="a TOML file")
    command.add_argument(
        "--data", type=Path, metavar="FILE", help="a table, in place of the config's"
    )
    command.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="section.key=VALUE",
        help="change a setting; VALUE is TOML, and a bare word is a string",
    )


def _add_table(command: argparse.ArgumentParser, required: bool) -> None:
    command.add_argument(
        "--at",
        type=Path,
        required=required,
        metavar="FILE",
        help="a CSV file with a column for each axis, and perhaps `output` and `replicate`",
    )
    command.add_argument(
        "--out", type=Path, metavar="FILE", help="where the table goes (default: standard output)"
    )
    command.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
