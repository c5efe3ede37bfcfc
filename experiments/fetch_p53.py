"""Download the p53 table: `python experiments/fetch_p53.py [--out p53.csv] [--source FILE]`.

The measurements are Barenco et al.'s (2006), Genome Biology 7:R25, as processed for the gpsim
package. It needs the extra: `pip install ".[p53]"`.
"""

import argparse
from pathlib import Path

import pandas as pd
import pooch
import rdata

from gpjax_pde.files.results import write_csv

URL = (
    "https://raw.githubusercontent.com/lawrennd/gpsim/"
    "d9d0d26142366f9eb994de6aa5b5183799e567d1/R/data/barencoPUMAtraining.RData"
)
SHA256 = "3c657b6db00a164ac7cdcf07cc32068d03796cad6d9139934e2cb242ea40604a"
SYMBOLS = {"hPA26": "SESN1"}


def read(path: Path) -> pd.DataFrame:
    """Return the R file's measurements with one row for each."""
    data = rdata.read_rda(path, default_encoding="ascii")["trainingData"]
    rows = [
        (SYMBOLS.get(name, name), t, replicate + 1, y[time, gene], variances[time, gene])
        for gene, name in enumerate(data["genes"]["names"])
        for replicate, (y, variances) in enumerate(zip(data["y"], data["yvar"], strict=True))
        for time, t in enumerate(data["times"])
    ]
    return pd.DataFrame(rows, columns=["gene", "t", "replicate", "value", "variance"])


def main(argv: list[str] | None = None) -> None:
    """Fetch the file, check it against its pinned checksum, and write the table."""
    parser = argparse.ArgumentParser(description="Download the p53 table.")
    parser.add_argument("--out", type=Path, default=Path("p53.csv"))
    parser.add_argument("--source", type=Path, help="a copy of the R file, in place of a download")
    arguments = parser.parse_args(argv)
    if arguments.out.exists():
        parser.exit(2, f"error: {arguments.out} exists. Remove it, or choose another --out.\n")
    try:
        source = arguments.source or Path(pooch.retrieve(URL, SHA256))
        if pooch.file_hash(source) != SHA256:
            raise ValueError(f"{source} does not have the pinned checksum")
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}. Download {URL} and pass it as --source.\n")
    write_csv(arguments.out, read(source))
    print(f"Wrote {arguments.out}. Next: gpjax-pde run configs/p53.toml --data {arguments.out}")


if __name__ == "__main__":
    main()
