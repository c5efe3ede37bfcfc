"""report.html: one file that holds the estimates, the diagnostics and the figures."""

import base64
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from gpjax_pde.errors import escape_control_characters
from gpjax_pde.files.building import spread
from gpjax_pde.files.folder import GENE_PAGES
from gpjax_pde.files.results import Field, config_text
from gpjax_pde.files.schema import Config, data_path
from gpjax_pde.files.tables import Table
from gpjax_pde.files.writing import write_text
from gpjax_pde.inference.fit import Fit
from gpjax_pde.inference.verdict import Summaries
from gpjax_pde.models.base import label_of
from gpjax_pde.models.transcription import Transcription
from gpjax_pde.regulation import ACTIVITY, EXPRESSION
from gpjax_pde.report.fields import fields_figure, residuals_figure
from gpjax_pde.report.genes import GENES_A_PAGE, activity_figure, gene_figures, rates_figure
from gpjax_pde.report.posterior import densities_figure, joint_figure, traces_figure
from gpjax_pde.report.style import save_figures
from gpjax_pde.report.table import estimates

_PARAMETERS_SHOWN = 12


def write_report(
    folder: Path,
    summary: dict[str, Any],
    config: Config,
    fit: Fit,
    table: Table,
    fields: Mapping[str, Field],
) -> None:
    """Write figures/ and report.html."""
    model, truth = fit.target.model, spread(table.truth, fit.target.space.names)
    paths = save_figures(folder, _figures(fit, table, fields, truth))
    images = {path.stem: base64.b64encode(path.read_bytes()).decode() for path in paths}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gpjax_pde.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=functools.partial(_sanitize_value, table.files),
    )
    headings, rows = estimates(summary, truth)
    page = templates.get_template("report.html").render(
        summary=summary,
        settings=fit.settings,
        equation=model.equation,
        axes=len(model.axes),
        headings=headings,
        rows=rows,
        images=images,
        truth=truth,
        gene_pages=GENE_PAGES,
        most_genes=GENES_A_PAGE * len(GENE_PAGES),
        most_parameters=_PARAMETERS_SHOWN,
        shown=sum(len(field.rows or ()) for field in fields.values()),
        config=config_text(_strip_data_directory(config)),
    )
    write_text(folder / "report.html", page)


def _sanitize_value(private_paths: list[Path], value: Any) -> Any:
    """Reduce each of `private_paths` in a template value to its file name, and escape controls."""
    # A macro's output is a subclass of str, and its values are already sanitized.
    if type(value) is not str:
        return value
    text = escape_control_characters(value, keep_newlines=True)
    for path in private_paths:
        # Messages may have escaped the path already, so it is matched in that form.
        text = text.replace(
            escape_control_characters(str(path), keep_newlines=True),
            escape_control_characters(path.name),
        )
    return text


def _strip_data_directory(config: Config) -> Config:
    """Return `config` with only the file name in `data.path`."""
    path = data_path(config)
    if config.data is None or path is None:
        return config
    data = config.data.model_copy(update={"path": Path(path).name})
    return config.model_copy(update={"data": data})


def _figures(
    fit: Fit, table: Table, fields: Mapping[str, Field], truth: Mapping[str, float]
) -> Iterator[tuple[str, Figure]]:
    model = fit.target.model
    if isinstance(model, Transcription):
        yield "activity", activity_figure(fields[ACTIVITY], table)
        rows = table.data[EXPRESSION]
        noise = fit.target.typical(np.concatenate(fit.positions)).noise_of(EXPRESSION, rows)
        pages = gene_figures(fields[EXPRESSION], rows, noise, table.genes, table.replicates)
        yield from zip(GENE_PAGES, pages, strict=False)
        yield "rates", rates_figure(model, fit.summaries, fit.target.space.fixed, truth)
    else:
        yield "fields", fields_figure(fields, model.axes)
    if fit.settings.samples:
        draws = {name: fit.draws[name] for name in _worth_showing(fit.summaries)}
        yield "densities", densities_figure(draws, truth)
        # The equation's coefficients come first among the parameters.
        first = [name for name in fit.draws if label_of(name) == label_of(next(iter(fit.draws)))]
        if len(first) > 1:
            yield "joint", joint_figure(fit.draws, first[:3], truth)
        yield "traces", traces_figure(draws, fit.statistics["diverging"])
    if table.data:
        yield "residuals", residuals_figure(fields, model.axes)


def _worth_showing(summaries: Summaries) -> list[str]:
    """Return the parameters that all genes share, and those that mixed worst, in their order."""
    order = sorted(summaries, key=lambda name: (bool(label_of(name)), summaries[name]["ess_bulk"]))
    return [name for name in summaries if name in order[:_PARAMETERS_SHOWN]]
