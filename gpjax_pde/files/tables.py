"""Reading measurements from a table."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gpjax_pde.errors import InputError, listed
from gpjax_pde.files.cells import (
    Cells,
    Source,
    as_cells,
    measured_cells,
    output_names,
    read_numbers,
    read_variances,
    select_columns,
)
from gpjax_pde.files.folder import ARRAYS
from gpjax_pde.files.schema import TableForm
from gpjax_pde.files.sheets import read_sheet
from gpjax_pde.process import Observations
from gpjax_pde.regulation import ACTIVITY, EXPRESSION, GENE

_PLAIN = TableForm()


@dataclasses.dataclass(frozen=True)
class Table:
    """Measurements, and what is known of where they came from."""

    data: dict[str, Observations]
    unknown_noise: tuple[str, ...]
    """The outputs that came without variances. Their `variances` are 1."""
    source: str
    sha256: str | None = None
    warnings: tuple[str, ...] = ()
    exact_rows: str = ""
    """Names the rows with zero variance, if there are any."""
    genes: tuple[str, ...] = ()
    replicates: tuple[str, ...] = ()
    """The names that the indices in a table of genes stand for."""
    truth: dict[str, float] = dataclasses.field(default_factory=dict)
    """The parameters of a simulation. As in a config, a name without brackets is for all."""
    true_activity: Callable[[np.ndarray], np.ndarray] | None = None
    """Maps m times to a simulation's activities, with shape (m, replicates)."""

    @property
    def files(self) -> list[Path]:
        """The file that it was read from, if there is one."""
        return [Path(self.source)] if self.sha256 else []

    @property
    def digest(self) -> str:
        """The SHA-256 of the rows as they were read, whatever the file's form."""
        labels = [list(self.data), self.unknown_noise, self.genes, self.replicates]
        digest = hashlib.sha256(json.dumps(labels).encode())
        for rows in self.data.values():
            for array in (rows.points, rows.values, rows.variances):
                digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()

    def of_genes(self, genes: Sequence[str]) -> Table:
        """Return the rows of some of the genes, which keep all the replicates' names."""
        rows = self.data[EXPRESSION]
        index = pd.Index(genes).get_indexer(pd.Index(self.genes))[rows.points[:, GENE].astype(int)]
        kept = rows.take(index >= 0)
        kept.points[:, GENE] = index[index >= 0]
        inferred = set(self.unknown_noise)
        unknown = tuple(gene for gene in genes if gene in inferred)
        return dataclasses.replace(
            self, data={EXPRESSION: kept}, genes=tuple(genes), unknown_noise=unknown
        )


def read_table(
    source: Source, axes: Sequence[str], outputs: Sequence[str], form: TableForm = _PLAIN
) -> Table:
    """Read the columns `axes`, `output`, `value`, and `variance` or `sd` if one is there.

    Args:
        source: The file, or a DataFrame.
        axes: The coordinates' columns.
        outputs: The model's outputs. If there is only one, the table need not name it.
        form: The `[data]` section.

    Raises:
        InputError: Naming the file, the line and the remedy.
    """
    cells, warnings = measured_cells(source, form, [*map(str.lower, axes)], outputs)
    text = cells.columns
    keys = pd.DataFrame({name: read_numbers(cells, text[name.lower()]) for name in axes})
    keys["output"] = (
        output_names(cells, text["output"], outputs) if "output" in text else outputs[0]
    )
    rows, table = _measurements(source, cells, keys, "output", warnings)
    return with_fields(table, rows, axes, outputs)


def with_fields(
    table: Table, rows: pd.DataFrame, axes: Sequence[str], outputs: Sequence[str]
) -> Table:
    """Return a table that holds clean rows of `axes`, `output`, `value` and `variance`."""
    groups = {name: group for name in outputs if len(group := rows[rows["output"] == name])}
    return dataclasses.replace(
        table,
        data={k: Observations(g[list(axes)], g["value"], g["variance"]) for k, g in groups.items()},
        unknown_noise=tuple(name for name in outputs if name in table.unknown_noise),
    )


def read_points(path: Path, axes: Sequence[str], outputs: Sequence[str]) -> pd.DataFrame:
    """Read the columns `axes`, and `output` (or `gene`) and `replicate` if they are there.

    Raises:
        InputError: Naming the file, the line and the remedy.
    """
    required, optional = [*map(str.lower, axes)], ["output", "gene", "replicate"]
    sheet = read_sheet(path, _PLAIN, [*required, *optional])
    cells = as_cells(sheet, _PLAIN, select_columns(sheet, required, optional, _PLAIN)[0], required)
    if (text := cells.columns).empty:
        raise InputError(f"{path}: there are no rows. Add one for each point.")
    points = pd.DataFrame({name: read_numbers(cells, text[name.lower()]) for name in axes})
    if "replicate" in text:
        points["replicate"] = text["replicate"]
    if label := next((name for name in ("output", "gene") if name in text), None):
        points["output"] = output_names(cells, text[label], outputs)
    return points


def read_genes(source: Source, form: TableForm = _PLAIN) -> Table:
    """Read the columns `gene`, `t`, `value`, and `replicate` and the noise if they are there.

    Raises:
        InputError: Naming the file, the line and the remedy.
    """
    cells, warnings = measured_cells(source, form, ["t"], None)
    text = cells.columns
    replicate = text.get("replicate", pd.Series("1", text.index, name="replicate"))
    for column in (text["gene"], replicate):
        if (blank := column == "").any():
            raise cells.refusal(blank, column.name, "empty. Fill it in.")
    if (reserved := text["gene"] == ACTIVITY).any():
        fault = "is the name of the hidden activity. Rename the gene, or remove its rows."
        raise cells.refusal(reserved, "gene", f"{ACTIVITY!r} {fault}")
    last = text["gene"] == text["gene"].iloc[-1]
    if last.sum() == 1 and text["gene"].iloc[-1].lower() in ("total", "sum", "mean", "average"):
        raise cells.refusal(last, "gene", "this looks like a summary of the rows above. Remove it.")
    keys = pd.DataFrame({"t": read_numbers(cells, text["t"]), "replicate": replicate})
    rows, table = _measurements(source, cells, keys.assign(gene=text["gene"]), "gene", warnings)
    table = with_genes(table, rows)
    genes, replicates = pd.Index(table.genes), pd.Index(table.replicates)
    name = Path(cells.name).name
    # They may be two genes, as dl and Dl are in Drosophila, or one with a slip of the keyboard.
    alike = [
        f"{name}: these names count as different: {listed(list(names[twins]))}."
        for names, spelling in (
            (genes, _fold_names(genes)),
            (replicates, _fold_names(replicates).str.replace(r"^0+|\.0*$", "", regex=True)),
        )
        if (twins := spelling.duplicated(keep=False)).any()
    ]
    return dataclasses.replace(table, warnings=(*table.warnings, *alike))


def _fold_names(names: pd.Index) -> pd.Index:
    """Return names without differences of case, Unicode form or invisible characters."""
    return (
        names.str.normalize("NFKC")
        .str.lower()
        .map(lambda name: "".join(filter(str.isprintable, name)))
    )


def with_genes(table: Table, rows: pd.DataFrame) -> Table:
    """Return a table that holds clean rows of `t`, `replicate`, `gene`, `value` and `variance`."""
    genes, replicates = (pd.Index(rows[name].unique()) for name in ("gene", "replicate"))
    points = np.column_stack(
        [
            rows["t"],
            replicates.get_indexer(pd.Index(rows["replicate"])),
            genes.get_indexer(pd.Index(rows["gene"])),
        ]
    )
    return dataclasses.replace(
        table,
        data={EXPRESSION: Observations(points, rows["value"], rows["variance"])},
        genes=tuple(genes),
        replicates=tuple(replicates),
    )


def _measurements(
    source: Source, cells: Cells, keys: pd.DataFrame, label: str, warnings: list[str]
) -> tuple[pd.DataFrame, Table]:
    """Return `keys` with each row's value and variance, and a table that lacks only its data."""
    values, variances = (
        read_numbers(cells, cells.columns["value"]),
        read_variances(cells, keys[label]),
    )
    exact = variances == 0
    if (repeated := keys[exact].duplicated(keep=False)).any():
        raise InputError(
            f"{cells.name}, {cells.at(repeated)}: the same point is measured again with zero "
            "variance. Keep one of these rows, or give them a positive variance."
        )
    unknown = tuple(keys[label][variances.isna()].unique())
    name, digest = ARRAYS, None
    if isinstance(source, Path):
        with source.open("rb") as file:
            name, digest = str(source), hashlib.file_digest(file, "sha256").hexdigest()
    table = Table({}, unknown, name, digest, tuple(warnings), cells.at(exact))
    return keys.assign(value=values, variance=variances.fillna(1.0)), table
