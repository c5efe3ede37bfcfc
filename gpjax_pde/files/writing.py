"""Writing a file whole or not at all, and keeping a folder to one writer. Imports no JAX."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from gpjax_pde.errors import InputError, SavingError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once all of it is on the disk.

    Raises:
        SavingError: If it cannot be written. Whatever was at `path` is then unchanged.
    """
    partial = get_partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise SavingError(
            f"{path}: cannot write it ({error.strerror}). Make room for it."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def get_partial_path(path: Path) -> Path:
    """Return the temporary file of `replacing(path)`, which a killed process leaves behind."""
    return path.with_name(f".{path.name}.partial")


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text."""
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    """Write JSON, with null for any number that it cannot hold."""
    finite = json.loads(json.dumps(content), parse_constant=lambda _: None)
    write_text(path, json.dumps(finite, indent=2) + "\n")


@contextlib.contextmanager
def drawing(folder: Path) -> Iterator[None]:
    """Turn a failure of the figures, which come last, into a message."""
    try:
        yield
    except SavingError:
        raise
    except Exception as error:
        raise SavingError(
            f"{folder}: the results are saved, but their figures could not be drawn ({error!r}). "
            "Check matplotlib and its settings."
        ) from error


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create a folder, and keep other runs out of it. The lock ends with the process.

    Raises:
        InputError: If another run has it, or nothing can be written there.
    """
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it to end, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}). Choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()
