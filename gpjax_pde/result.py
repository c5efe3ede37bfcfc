"""A finished run: its estimates, its predictions, and saving them."""

import functools
import importlib.metadata
import os
from pathlib import Path
from typing import Any

import numpy as np

from gpjax_pde import storing
from gpjax_pde.files import results
from gpjax_pde.files.folder import FORMAT_VERSION
from gpjax_pde.files.schema import Config
from gpjax_pde.files.tables import Table
from gpjax_pde.files.writing import drawing, replacing, write_json
from gpjax_pde.inference import model_check, prediction
from gpjax_pde.inference.fit import Fit
from gpjax_pde.inference.monitor import Monitor
from gpjax_pde.inference.verdict import on_true_gradient
from gpjax_pde.predictor import Predictor
from gpjax_pde.scores import describe_influential_rows, total

_ROWS_SHOWN = 1000


class Result(Predictor):
    """What `Experiment.run` returns.

    Attributes:
        sound: Whether the run passed its diagnostics. If not, `summary["failures"]` says why.
    """

    def __init__(self, config: Config, table: Table, fit: Fit, monitor: Monitor):
        super().__init__(config, table, fit.target, fit.positions, fit.draws)
        self.fit, self.monitor, self.sound = fit, monitor, not fit.verdict.failures

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""
        checks, summary = self._checks, self.unchecked_summary
        if not checks:
            return summary
        doubts = [
            message
            for name, statistics in checks["outputs"].items()
            for message in model_check.doubts(name, statistics, self._is_noise_inferred(name))
        ]
        warnings = [*summary["warnings"], *doubts, *self._influence_warnings]
        return summary | {"leave_one_out": checks | {"passed": not doubts}, "warnings": warnings}

    @property
    def unchecked_summary(self) -> dict[str, Any]:
        """The summary without the leave-one-out check, which takes a moment."""
        fit = self.fit
        estimate = {} if fit.log_likelihood is None else {"log_likelihood": fit.log_likelihood}
        exact = on_true_gradient(fit.statistics) if fit.statistics else np.True_
        return {
            "format_version": FORMAT_VERSION,
            "model": self.config.model.kind,
            "method": fit.settings.method if fit.draws else "fixed",
            "parameters": fit.summaries,
            "fixed": fit.target.space.fixed,
            **estimate,
            "divergences": int(np.sum(fit.statistics.get("diverging", 0))),
            "gradients": int(np.sum(fit.statistics.get("n_steps", 0) * exact)),
            "surrogate_draws": int(np.sum(~exact)),
            "sound": self.sound,
            "failures": fit.verdict.failures,
            "warnings": fit.verdict.warnings,
            "notes": fit.verdict.notes,
            "solver": fit.solver,
            "data": {
                "source": self.table.source,
                "sha256": self.table.sha256,
                "rows": {
                    k: len(v) for k, v in fit.target.model.measurements(self.table.data).items()
                },
            },
            **self.monitor.facts(),
            **fit.hardware,
            "versions": {
                k: importlib.metadata.version(k) for k in ("gpjax-pde", "jax", "blackjax")
            },
        }

    def save(self, folder: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write the draws, the summary, the config, the predictions, the figures and the report.

        Raises:
            InputError: If `folder` holds earlier results and `overwrite` is false.
            SavingError: If a file cannot be written.
        """
        storing.save(self.write, Path(folder), self.table, overwrite)

    def write(self, folder: Path) -> None:
        """Write the files to a directory that the caller has locked and that has no results."""
        # Imported here, so that fitting alone never waits for xarray and matplotlib.
        from gpjax_pde.files.netcdf import posterior_bytes
        from gpjax_pde.report.page import write_report

        # The draws go first: they are the one thing that is dear to make again.
        with self.monitor.stage("saving"), replacing(folder / "posterior.nc") as file:
            file.write(posterior_bytes(self.fit, self.table))
        config = results.write_config(folder, self.config, self.model, [self.table])
        write_json(folder / "summary.json", self.unchecked_summary)
        if self._checks:
            results.write_csv(folder / "loo.csv", self.leave_one_out())
        fields = self._fields()
        results.write_predictions(folder, self.fit.target.model, fields)
        with self.monitor.stage("report"), drawing(folder):
            write_report(folder, self.summary, config, self.fit, self.table, fields)
        write_json(folder / "summary.json", self.summary)

    @functools.cached_property
    def _checks(self) -> dict[str, Any]:
        if not self.table.data:
            return {}
        with self.monitor.stage("checking"):
            axes = len(self.model.axes)
            outputs = {
                name: model_check.describe(each, axes) for name, each in self._checked.items()
            }
            rows = self.leave_one_out()
        score, error = total(rows["log_density"], rows["weight"])
        return {"score": score, "standard_error": error, "outputs": outputs}

    @functools.cached_property
    def _influence_warnings(self) -> list[str]:
        return describe_influential_rows(self.leave_one_out())

    def _is_noise_inferred(self, output: str) -> bool:
        # All genes are checked as one output.
        measured = self.table.genes or (output,)
        return set(measured) <= set(self.table.unknown_noise)

    def _fields(self) -> dict[str, results.Field]:
        """Predict every output on the grid, and add the rows that the report shows."""
        meshes = self.model.meshes(self.table.data, self.config.predictions.grid)
        positions = self._thinned(self.config.predictions.draws)
        with self.monitor.stage("prediction", len(positions)) as on_progress:
            found = prediction.predict(self.fit.target, positions, meshes, on_progress)
        shown = {
            name: (each.rows.take(slice(_ROWS_SHOWN)), each.residuals[:_ROWS_SHOWN])
            for name, each in self._checked.items()
        }
        return {
            name: results.Field(meshes[name], mean, variance**0.5, *shown.get(name, (None, None)))
            for name, (mean, variance) in found.items()
        }
