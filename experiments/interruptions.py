"""Kill a run at random moments: `python experiments/interruptions.py CONFIG... [--kills 20]`.

Each kill has its own folder. The run is resumed there, and must give an unbroken run's files.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
_EARLIEST = 0.2
"""The share of a run that is left alone, as it goes to imports."""


def start(config: Path, folder: Path, *options: str) -> subprocess.Popen:
    """Start `gpjax-pde run`."""
    command = [sys.executable, "-m", "gpjax_pde", "run", config, "--quiet", "--out", folder]
    return subprocess.Popen(
        [*command, *options],
        stdout=subprocess.DEVNULL,
        # A shell has its background jobs ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def identical(first: Path, second: Path) -> bool:
    """Return whether two runs have the same draws, statistics and predictions."""
    with (
        xr.open_datatree(first / "posterior.nc") as a,
        xr.open_datatree(second / "posterior.nc") as b,
    ):
        draws = a.identical(b)
    return draws and len({(each / "predictions.csv").read_bytes() for each in (first, second)}) == 1


def trials(config: Path, kills: int, random: np.random.Generator, scratch: Path) -> list[dict]:
    """Run once to fill the cache, once unbroken, and once for each kill."""
    start(config, scratch / "first").wait()
    began, status = time.perf_counter(), start(config, scratch / "unbroken").wait()
    whole, rows = time.perf_counter() - began, []
    while len(rows) < kills:
        folder, chosen = Path(tempfile.mkdtemp(dir=scratch)), _SIGNALS[len(rows) % len(_SIGNALS)]
        with start(config, folder) as child:
            time.sleep(moment := random.uniform(_EARLIEST, 1) * whole)
            child.send_signal(chosen)
        if child.returncode == status:
            continue
        parts = [np.load(path)["count"] for path in folder.glob("checkpoint/*/*.npz")]
        row = {"config": config.stem, "signal": chosen.name, "second": moment, "of": whole}
        row |= {"transitions kept": sum(parts), "saving": (folder / "posterior.nc").exists()}
        resumed = start(config, folder, "--resume").wait() == status
        rows.append(row | {"identical": resumed and identical(folder, scratch / "unbroken")})
    return rows


def main(argv: list[str] | None = None) -> int:
    """Print a row for each kill, and return 0 if every run came out the same."""
    parser = argparse.ArgumentParser(description="Kill runs at random moments, and resume them.")
    parser.add_argument("configs", type=Path, nargs="+")
    parser.add_argument("--kills", type=int, default=20, help="shared among the configs")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    random, rows = np.random.default_rng(arguments.seed), []
    shares = np.array_split(range(arguments.kills), len(arguments.configs))
    for config, share in zip(arguments.configs, shares, strict=True):
        with tempfile.TemporaryDirectory() as scratch:
            rows += trials(config, len(share), random, Path(scratch))
    print((table := pd.DataFrame(rows)).to_string(index=False, float_format="{:.1f}".format))
    return int(not table["identical"].all())


if __name__ == "__main__":
    raise SystemExit(main())
