"""What the studies share: their options, their folder, and running fits that can be resumed."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from gpjax_pde.arguments import add_launch
from gpjax_pde.errors import escape_control_characters
from gpjax_pde.files.identity import Facts, RunIdentity
from gpjax_pde.files.ownership import select_output_directory
from gpjax_pde.files.store import open_directory_store
from gpjax_pde.inference import hosts
from gpjax_pde.inference.journal import Series
from gpjax_pde.launch import join
from gpjax_pde.progress import monitor_for

jax.config.update("jax_enable_x64", True)


def parser(name: str, purpose: str) -> argparse.ArgumentParser:
    """Return a parser with the options that `folder_for` reads."""
    found = argparse.ArgumentParser(description=purpose)
    found.add_argument(
        "--out",
        type=Path,
        default=Path("results", name),
        metavar="DIR",
        help="where results go; -2, -3... is added if it is there (default: %(default)s)",
    )
    found.add_argument(
        "--resume", action="store_true", help="go on with the study that began there last"
    )
    add_launch(found)
    found.set_defaults(study_name=name)
    return found


@contextlib.contextmanager
def folder_for(
    arguments: argparse.Namespace,
    get_facts: Callable[[bool], Facts],
    growing: str,
) -> Iterator[tuple[Path, Series]]:
    """Join the other processes, and yield the directory to write to and the fits' series.

    An extension writes to a staging directory, whose files replace the stored ones at the end.
    `get_facts(exclude_defaults)` and `growing` give the facts and the key of `RunIdentity`.
    """
    join(arguments)
    identity = RunIdentity(
        command=arguments.study_name,
        config_paths=arguments.configs if "configs" in arguments else [arguments.config],
        facts=get_facts(False),
        non_default_facts=get_facts(True),
        growing_key=growing,
    )
    folder = hosts.once(lambda: select_output_directory(arguments.out, identity, arguments.resume))
    options = {"overwrite": False, "resume": arguments.resume}
    with (
        open_directory_store(folder, identity, [], **options) as store,
        store.open_results_directory() as results_directory,
    ):
        yield results_directory, store.journal("fits")
    if hosts.is_first():
        print(f"Wrote {escape_control_characters(str(folder))}", file=sys.stderr)


def fit_all(
    rows_for: Callable[[Any], pd.DataFrame], cases: Sequence, series: Series
) -> pd.DataFrame:
    """Return every case's rows. Those that `series` lacks are spread over devices and processes."""
    # An interrupted extension may have stored more fits than there are `cases`.
    parts = series.read()[: len(cases)]
    left = cases[len(parts) :]
    with monitor_for(True).stage("fitting", len(left)) as on_progress:
        for fit_count, rows in enumerate(hosts.spread(rows_for, left), start=1):
            parts.append({name: np.array(column.tolist()) for name, column in rows.items()})
            series.append(parts[-1], 1)
            on_progress(fit_count)
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)
