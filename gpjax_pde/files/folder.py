"""The folder that receives a run's results. Imports no JAX."""

import contextlib
import itertools
import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpjax_pde.errors import InputError
from gpjax_pde.files.staging import CHECKPOINT, RUN_RECORD, STAGED_RUN, recover_directory

FORMAT_VERSION = 1
ARRAYS = "arrays.csv"
"""Where a run keeps data that came from no file."""
GENE_PAGES = ("genes", *(f"genes-{page}" for page in range(2, 11)))
FIGURES = (
    *("fields", "densities", "traces", "joint", "residuals"),
    *("activity", "rates", "ranking", *GENE_PAGES),
)
FILES = (
    "summary.json",
    "posterior.nc",
    "predictions.csv",
    "loo.csv",
    ARRAYS,
    "ranking.csv",
    "report.html",
    "config.toml",
    *(f"figures/{name}.png" for name in FIGURES),
)
_UNCHANGED = "Give the folder that `gpjax-pde run` wrote, with its files unchanged."


@contextlib.contextmanager
def reading(path: Path, remedy: str = _UNCHANGED) -> Iterator[None]:
    """Turn a failure to read one of a run's files into a message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or repr(error)
        raise InputError(f"{path}: cannot read it ({reason}). {remedy}") from None


def require_known_format(path: Path, version: Any) -> None:
    """Refuse a file in a format that this release does not know."""
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: a later gpjax-pde wrote this run. Upgrade to open it.")


def read_summary(folder: Path) -> dict[str, Any]:
    """Return a stored run's summary.json, after completing any commit that was interrupted."""
    recover_directory(folder)
    with reading(path := folder / "summary.json"):
        summary = json.loads(path.read_bytes())
        require_known_format(path, summary["format_version"])
        if "ranking" in summary:
            raise InputError(f"{folder} holds a ranking. Give a folder from `gpjax-pde run`.")
    return summary


def new_folder(stem: Path) -> Path:
    """Create and return `stem`, or else the first of `stem-2`, `stem-3`... that is not there."""
    for number in itertools.count(1):
        folder = stem if number == 1 else stem.with_name(f"{stem.name}-{number}")
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not os.path.lexists(folder):
                raise InputError(
                    f"{folder}: cannot create it ({error.strerror}). Choose another with --out."
                ) from None
    return folder


def earlier_results(folder: Path) -> list[Path]:
    """Return the files there that a run writes. No other file is ever touched."""
    return [folder / name for name in FILES if (folder / name).exists()]


def list_checkpoint_parts(directory: Path) -> list[Path]:
    """Return the archives of every series in the checkpoint of `directory`."""
    return list((directory / CHECKPOINT).glob("*/" + "[0-9]" * 9 + ".npz"))


def refuse_loss(folder: Path, *, overwrite: bool, inputs: Sequence[Path]) -> None:
    """Make sure that a new run in this folder loses nothing.

    Args:
        folder: Where the results go.
        overwrite: Whether earlier results there, and an unfinished run, may be replaced.
        inputs: The run's own config and data, which may not be replaced even then.
    """
    checkpoint, earlier = folder / CHECKPOINT, earlier_results(folder)
    parts = list_checkpoint_parts(folder) + list_checkpoint_parts(folder / STAGED_RUN)
    ours = {*parts, folder / RUN_RECORD, *checkpoint.rglob(".*.partial")}
    strays = {path for path in checkpoint.rglob("*") if path.is_file()} - ours
    strays.update(filter(Path.is_file, (checkpoint, folder / "figures")))
    strays.update(filter(Path.is_dir, earlier))
    if strays:
        raise InputError(
            f"{min(strays)} is in the way of the results. Move it, or choose another folder."
        )
    if (earlier or parts) and not overwrite:
        what = earlier[0].relative_to(folder) if earlier else "an unfinished run"
        raise InputError(
            f"{folder} already holds {what}. Choose another folder, pass --resume to go on with "
            "that run, or --overwrite to replace it (in Python, resume=True or overwrite=True)."
        )
    for path in earlier:
        if path.resolve() in (each.resolve() for each in inputs):
            raise InputError(f"{path} is an input of this run. Choose another folder.")
