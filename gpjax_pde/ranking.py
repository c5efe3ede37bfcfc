"""Ranking a table's genes as targets of the factor that drives some known ones."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from gpjax_pde import storing
from gpjax_pde.errors import InputError, listed, suggest
from gpjax_pde.experiment import Experiment
from gpjax_pde.files import results
from gpjax_pde.files.building import build_table, start_of, table_argument
from gpjax_pde.files.config import read_ranking_config
from gpjax_pde.files.schema import RankSection, TranscriptionConfig
from gpjax_pde.files.tables import Table
from gpjax_pde.files.writing import drawing, write_json
from gpjax_pde.inference.candidates import Candidates
from gpjax_pde.inference.devices import using
from gpjax_pde.inference.journal import Journal
from gpjax_pde.inference.monitor import Monitor
from gpjax_pde.noise import Gaussian
from gpjax_pde.process import Observations
from gpjax_pde.regulation import EXPRESSION, GENE, TIME


def rank(
    path: str | os.PathLike,
    targets: Sequence[str] | None = None,
    *,
    data: str | os.PathLike | pd.DataFrame | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = False,
    out: str | os.PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Ranking:
    """Fit the known targets, and score every other gene in the table.

    Args:
        path: A config of the transcription model.
        targets: The known targets, in place of the config's `[rank] targets`.
        data, overrides: As for `load`.
        progress, out, resume, overwrite: As for `Experiment.run`.

    Raises:
        InputError: Naming the file, the line or key, and the remedy.
    """
    file, frame = table_argument(data)
    config = read_ranking_config(Path(path), targets, file, overrides)
    known, others = _split_genes(config, Path(path), frame)
    known.devices()
    run = "rank", known.config, known.source, [known.table, others]
    with storing.open_store(out, *run, overwrite=overwrite, resume=resume) as store:
        ranking = Ranking(known, others, progress, store.journal)
        store.publish(ranking.write)
    return ranking


class Ranking:
    """What `rank` returns.

    Attributes:
        table: One row for each candidate, best first, as in ranking.csv.
        targets: The `Result` of fitting the known targets.
        sound: Whether that fit passed its diagnostics.
    """

    def __init__(self, known: Experiment, others: Table, progress: bool, journal: Journal):
        self.targets, self._others = known.fitted(progress, journal), others
        self.sound, count = self.targets.sound, len(others.genes)
        with using(known.devices()), self.targets.monitor.stage("ranking", count) as on_progress:
            self._candidates = self._prepare()
            columns = self._candidates.score(on_progress, journal("genes"))
        table = pd.DataFrame({"gene": self._others.genes, **columns})
        self._order = np.argsort(-columns["score"], kind="stable")
        self.table = table.iloc[self._order].reset_index(drop=True)
        self.table.insert(0, "rank", self.table.index + 1)

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json: the known targets' fit, and the ranking's counts."""
        summary = self.targets.unchecked_summary
        stuck = self.table["gene"][~self.table["converged"]].tolist()
        warning = f"The fit of {listed(stuck)} did not converge, so the score may be off."
        return summary | {
            "ranking": {"targets": list(self.targets.table.genes), "candidates": len(self.table)},
            "warnings": summary["warnings"] + [warning] * bool(stuck),
        }

    def save(self, folder: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write ranking.csv, the figure of the best candidates, the summary and the config.

        Raises:
            InputError: If `folder` holds earlier results and `overwrite` is false.
            SavingError: If a file cannot be written.
        """
        storing.save(self.write, Path(folder), self._others, overwrite)

    def write(self, folder: Path) -> None:
        """Write the files to a directory that the caller has locked and that has no results."""
        # Imported here, so that ranking alone never waits for matplotlib.
        from gpjax_pde.report.genes import gene_figures
        from gpjax_pde.report.style import save_figures

        results.write_csv(folder / "ranking.csv", self.table)
        tables = [self.targets.table, self._others]
        results.write_config(folder, self.targets.config, self.targets.model, tables)
        write_json(folder / "summary.json", self.summary)
        best = self.table.head(cast(Any, self.targets.config).rank.plots)
        rows = self._others.of_genes(best["gene"].tolist()).data[EXPRESSION]
        titles = [f"{row.rank}. {row.gene!s:.16} ({row.score:.0f})" for row in best.itertuples()]
        with self.targets.monitor.stage("report"), drawing(folder):
            field, replicates = self._field(best), self._others.replicates
            pages = gene_figures(field, rows, Gaussian(1.0), titles, replicates)
            save_figures(folder, zip(["ranking"], pages, strict=False))
        write_json(folder / "summary.json", self.summary)

    def _prepare(self) -> Candidates:
        rows, unknown = self._others.data[EXPRESSION], set(self._others.unknown_noise)
        inferred = np.array([gene in unknown for gene in self._others.genes])
        if (config := self.targets.config).noise.shared:
            level: Any = self.targets.draws.get("noise", config.parameters["noise"])
            own = inferred[rows.points[:, GENE].astype(int)]
            variances = np.where(own, np.ravel(level) ** 2, rows.variances)
            rows, inferred = (
                Observations(rows.points, rows.values, variances),
                ~np.ones_like(inferred),
            )
        return Candidates(self.targets.fit, rows, inferred, len(self._others.replicates))

    def _field(self, best: pd.DataFrame) -> results.Field:
        end = self._others.data[EXPRESSION].points[:, TIME].max()
        times = np.linspace(self._candidates.start, end, self.targets.config.predictions.grid)
        profiles = [
            self._candidates.profile(gene, rates, times)
            for gene, rates in zip(self._order, best.to_dict("records"), strict=False)
        ]
        mean, variance = np.swapaxes(profiles, 0, 1)
        gene, replicate, time = np.indices(mean.shape).reshape(3, -1)
        points = np.column_stack([times[time], replicate, gene])
        return results.Field(points, mean.ravel(), np.sqrt(variance).ravel(), None, None)


def _split_genes(
    config: TranscriptionConfig, source: Path, frame: pd.DataFrame | None
) -> tuple[Experiment, Table]:
    """Return the experiment of the known targets, and the candidates' rows."""
    with (reading := Monitor()).stage("reading"):
        table, targets = build_table(config, frame), cast(RankSection, config.rank).targets
    for name in sorted(set(targets) - set(table.genes)):
        raise InputError(
            f"{source}: rank.targets has {name!r}, but {table.source} has no such gene. "
            f"{suggest(name, table.genes)}"
        )
    if not (others := [gene for gene in table.genes if gene not in targets]):
        raise InputError(f"{table.source}: every gene is a known target. Add the candidates' rows.")
    if table.exact_rows:
        raise InputError(
            f"{table.source}, {table.exact_rows}: the variance is zero, which gives no finite "
            "score. Give these rows a positive variance."
        )
    method = "mle" if config.inference.method == "mle" else "map"
    # The candidates may begin before the known targets do.
    filled = {
        "model": config.model.model_copy(update={"start": start_of(config, table, source)}),
        "inference": config.inference.model_copy(update={"method": method}),
    }
    known = table.of_genes(list(dict.fromkeys(targets)))
    experiment = Experiment(config.model_copy(update=filled), source, known)
    experiment.reading.include(reading)
    return experiment, table.of_genes(others)
