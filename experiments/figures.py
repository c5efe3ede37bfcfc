"""Draw docs/figures/ again: `python experiments/figures.py [--data FOLDER] [--add NAME FILE]`.

It fits the README's example and Niu et al.'s models, and prints their estimates.
"""

import argparse
import re
import tempfile
from pathlib import Path

from PIL import Image

from gpjax_pde.cli import main as command

ROOT = Path(__file__).parents[1]
_WIDTH = 1200


def add(name: str, figure: Path) -> None:
    """Put a small copy of a figure among the docs."""
    with Image.open(figure) as image:
        size = _WIDTH, image.height * _WIDTH // image.width
        small = image.convert("RGB").resize(size).quantize(128, dither=Image.Dither.NONE)
    small.save(ROOT / f"docs/figures/{name}.png", optimize=True)


def fit(config: Path, names: dict[str, str], *options: str) -> None:
    """Run a config, and add some of its figures under new names."""
    with tempfile.TemporaryDirectory() as out:
        if status := command(["run", str(config), "--quiet", "--out", out, *options]):
            raise SystemExit(status)
        for own, name in names.items():
            add(name, Path(out, f"figures/{own}.png"))


def main() -> None:
    """Draw the figures, or add a study's."""
    parser = argparse.ArgumentParser(description="Draw the figures in the docs.")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="holds knirps.csv")
    parser.add_argument("--add", nargs=2, metavar=("NAME", "FILE"), help="only add this figure")
    if (arguments := parser.parse_args()).add:
        return add(arguments.add[0], Path(arguments.add[1]))
    example = re.findall("```toml\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[0]
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "heat.toml")).write_text(example, encoding="utf-8")
        fit(config, {"fields": "heat"}, "--data", str(ROOT / "docs/examples/rod.csv"))
    hmc, shown = "--set=inference.method=hmc", ("densities", "joint", "traces")
    names = {name: f"simulation_{name}" for name in ("fields", *shown)}
    fit(ROOT / "configs/simulated_pde.toml", names, hmc)
    if arguments.data:
        # Not its fields: that figure shows the measurements, which are not ours to distribute.
        names, table = {name: f"knirps_{name}" for name in shown}, arguments.data / "knirps.csv"
        fit(ROOT / "configs/knirps.toml", names, hmc, "--data", str(table))


if __name__ == "__main__":
    main()
