"""checkpoint/: the parts of a run that are done. docs/results.md describes them."""

from pathlib import Path
from typing import Any

import numpy as np

from gpjax_pde.files.folder import FORMAT_VERSION, reading, require_known_format
from gpjax_pde.files.staging import remove_path
from gpjax_pde.files.writing import replacing
from gpjax_pde.inference.hosts import once
from gpjax_pde.inference.journal import Part, Series


class StoredSeries(Series):
    """A folder of NumPy archives, each named by how much came before it."""

    def __init__(self, folder: Path):
        self.folder, self.done = folder, 0

    def read(self) -> list[Part]:
        parts, self.done = once(self._read)
        return parts

    def append(self, part: Part, count: int) -> None:
        def write() -> None:
            arrays: Any = {"format_version": FORMAT_VERSION, "count": count, **part}
            with replacing(self._path(self.done)) as file:
                np.savez(file, **arrays)

        once(write)
        self.done += count

    def clear(self) -> None:
        once(lambda: remove_path(self.folder))
        self.done = 0

    def _read(self) -> tuple[list[Part], int]:
        parts, done = [], 0
        while (path := self._path(done)).exists():
            with reading(path, "Delete it, and that part is made again."), path.open("rb") as file:
                part = dict(np.load(file, allow_pickle=False))
                require_known_format(path, part.pop("format_version"))
                done += int(part.pop("count"))
            parts.append(part)
        return parts, done

    def _path(self, done: int) -> Path:
        return self.folder / f"{done:09}.npz"
