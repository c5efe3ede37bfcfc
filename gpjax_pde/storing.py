"""The folder of a fit or a ranking: held while it runs, or for a moment to save it."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gpjax_pde.errors import InputError
from gpjax_pde.files.entries import SinhNormalPrior
from gpjax_pde.files.identity import RunIdentity
from gpjax_pde.files.ownership import DefaultOutput, select_output_directory
from gpjax_pde.files.schema import Config
from gpjax_pde.files.store import Store, open_directory_store, save_results
from gpjax_pde.files.tables import Table
from gpjax_pde.inference.hosts import once


@contextlib.contextmanager
def open_store(
    out: str | os.PathLike | None,
    command: str,
    config: Config,
    source: Path,
    tables: Sequence[Table],
    *,
    overwrite: bool,
    resume: bool,
) -> Iterator[Store]:
    """Lock the directory `out` and yield this run's store, which discards all writes for None."""
    if out is None:
        if resume:
            raise InputError("`resume` needs the run's folder. Give it as `out`.")
        yield Store()
        return
    identity = RunIdentity(
        command=command,
        config_paths=[source],
        facts={"command": command, **facts_of(config, tables)},
        non_default_facts={"command": command, **facts_of(config, tables, exclude_defaults=True)},
        growing_key="inference.draws",
    )
    if isinstance(out, DefaultOutput):
        out.selected = once(functools.partial(select_output_directory, out.stem, identity, resume))
    options = {"overwrite": overwrite, "resume": resume}
    with open_directory_store(Path(out), identity, [source, *tables[0].files], **options) as store:
        yield store


def facts_of(
    config: Config, tables: Sequence[Table], *, exclude_defaults: bool = False
) -> dict[str, Any]:
    """Return what decides a fit. The table may move or change its form, and the device may too."""
    options: dict[str, Any] = {"exclude_none": True, "exclude_defaults": exclude_defaults}
    # A fit may make a default prior signed, and the config.toml that it writes must resume it.
    entries = {
        name: entry.to_positive() if isinstance(entry, SinhNormalPrior) else entry
        for name, entry in config.parameters.items()
    }
    config = config.model_copy(update={"parameters": entries})
    facts = config.model_dump(exclude={"data": True, "inference": {"device"}}, **options)
    if config.data and config.data.simulate:
        return facts | {"data": {"simulate": config.data.simulate.model_dump(**options)}}
    return facts | {"data": {"sha256": " ".join(table.digest for table in tables)}}


def save(write: Callable[[Path], None], folder: Path, table: Table, overwrite: bool) -> None:
    """Call `write` on a folder that the run did not hold, unless that would lose anything."""
    once(lambda: save_results(write, folder, table.files, overwrite=overwrite))
