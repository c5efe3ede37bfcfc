"""Leave-one-out scores, and comparing stored runs by them. Imports no JAX."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpjax_pde.errors import InputError, listed
from gpjax_pde.files.folder import read_summary, reading

_RESULTS = ["mean", "sd", "residual", "log_density", "weight"]
_DIAGNOSTICS = ["pareto_k", "loo_status"]
"""Runs of 0.5.0 and earlier lack these columns."""
_OUTLIER_RESIDUAL = 3.5
_LABELS = ["output", "replicate"]


def total(values: Any, weights: Any) -> tuple[float, float]:
    """Return the weighted sum of the rows' scores, and its standard error."""
    values, weights = np.asarray(values), np.asarray(weights)
    deviations = weights * (values - np.average(values, weights=weights))
    return float(weights @ values), float(np.sqrt(deviations @ deviations))


def describe_influential_rows(rows: pd.DataFrame) -> list[str]:
    """Return warnings that name the rows of loo.csv whose Pareto k was too high.

    A refitted row with an ordinary residual has a valid score, and needs no action.
    """
    is_resolved = (rows["loo_status"] == "refitted") & (abs(rows["residual"]) < _OUTLIER_RESIDUAL)
    rows = rows[~is_resolved]
    outcomes = {
        "refitted": "were scored by a refit without them. Check them for errors",
        "unreliable": "have unreliable leave-one-out scores, which are probably too high",
    }
    warnings = []
    for status, outcome in outcomes.items():
        flagged = rows[rows["loo_status"] == status].sort_values("pareto_k", ascending=False)
        names = [
            f"{row['output']} at "
            + " ".join(f"{axis}={row[axis]:g}" for axis in _get_axes(rows))
            + f" (k = {row['pareto_k']:.2g})"
            for row in flagged.to_dict("records")
        ]
        if names:
            warnings.append(
                f"{len(names)} influential row(s), with a high Pareto k, {outcome}: "
                f"{listed(names, 4)}."
            )
    return warnings


def compare(runs: Sequence[str | os.PathLike]) -> pd.DataFrame:
    """Return a row for each run's folder, best first, by leave-one-out score.

    `difference` is from the best, and its standard error is of the rows' paired differences.

    Raises:
        InputError: If a folder holds no run, or the runs were not fitted to the same rows.
    """
    if len(runs) < 2:
        raise InputError("A comparison needs two runs or more. Give their folders.")
    folders = [Path(run) for run in runs]
    summaries, tables = list(map(read_summary, folders)), list(map(_held_out, folders))
    # The run with the most axes has every coordinate that another may have.
    first = max(range(len(tables)), key=lambda index: len(_get_axes(tables[index])))
    reference = tables[first]
    for index, folder in enumerate(folders):
        if (aligned := _align_rows(tables[index], reference)) is None:
            raise InputError(
                f"{folders[first]} and {folder} were fitted to different rows, in their values or "
                "their coordinates, so their scores cannot be compared. Fit every model to the "
                "same table."
            )
        tables[index] = aligned
    best = max(tables, key=lambda table: total(table["log_density"], table["weight"]))
    rows = [
        (
            str(folder),
            *total(table["log_density"], table["weight"]),
            *total(table["log_density"] - best["log_density"], table["weight"]),
            summary["method"],
            summary["sound"],
            int((table.reindex(columns=["loo_status"]) == "unreliable").sum(axis=None)),
        )
        for folder, summary, table in zip(folders, summaries, tables, strict=True)
    ]
    columns = ["run", "score", "se", "difference", "difference_se", "method", "sound"]
    columns.append("unreliable_rows")
    return pd.DataFrame(rows, columns=columns).sort_values(
        "score", ascending=False, ignore_index=True
    )


def conclusions(table: pd.DataFrame) -> list[str]:
    """Return what a comparison says, in words."""
    best, *others = table.to_dict("records")
    lines = []
    for other in others:
        gap, error = abs(other["difference"]), other["difference_se"]
        # Under 4, the standard error itself is unreliable, as the models predict so alike.
        clear = gap > max(2 * error, 4)
        verdict = "predicts better than" if clear else "cannot be told apart from"
        lines.append(f"{best['run']} {verdict} {other['run']}: {gap:.1f} ± {error:.1f}.")
    for row in (best, *others):
        if row["method"] in ("map", "mle"):
            lines.append(
                f"{row['run']} is a point estimate, whose score favours free parameters. Fit it by "
                "nuts for a fair one."
            )
        if not row["sound"]:
            lines.append(f"{row['run']} failed its diagnostics, so its score may be wrong.")
        if count := row["unreliable_rows"]:
            lines.append(
                f"{row['run']} has {count} row(s) with a high Pareto k. Its score may be too high."
            )
    return lines


def _held_out(folder: Path) -> pd.DataFrame:
    if (path := folder / "loo.csv").exists():
        with reading(path):
            table = pd.read_csv(path)
            table[_RESULTS].astype(float)
    else:
        # Imported here, since only a run that stored no scores needs JAX.
        import jax

        from gpjax_pde.runs import open_run

        jax.config.update("jax_enable_x64", True)
        table = open_run(folder).leave_one_out()
    return table


def _get_axes(table: pd.DataFrame) -> list[str]:
    return [name for name in table if name not in ("value", *_RESULTS, *_DIAGNOSTICS, *_LABELS)]


def _align_rows(table: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame | None:
    """Return `table` in the row order of `reference`, or None if their measurements differ.

    Axes of the same name are matched. A model may name its axes as it likes, so the others may
    match any of the reference's remaining axes.
    """
    if len(table) != len(reference):
        return None
    shared = [name for name in _get_axes(table) if name in reference]
    renamed = [name for name in _get_axes(table) if name not in shared]
    remaining = [name for name in _get_axes(reference) if name not in shared]
    labels = [name for name in _LABELS if name in table and name in reference]
    for axes in itertools.permutations(remaining, len(renamed)):
        columns = ["value", "weight", *shared, *renamed]
        reference_columns = ["value", "weight", *shared, *axes]
        ordered = table.sort_values([*columns, *labels])
        ordered_reference = reference.sort_values([*reference_columns, *labels])
        if np.allclose(ordered[columns], ordered_reference[reference_columns], rtol=1e-12, atol=0):
            return ordered.set_axis(ordered_reference.index).sort_index()
    return None
