"""Between a model's points and the rows of a table that name them."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from gpjax_pde.conversion import to_point_array
from gpjax_pde.files.tables import Table
from gpjax_pde.models.base import Model
from gpjax_pde.models.transcription import Transcription


def rows_of(table: Table, model: Model) -> pd.DataFrame:
    """Return the measurements by axes, `output`, `value` and `variance`, NaN where inferred."""
    if isinstance(model, Transcription):
        # A ranking's model has only the known targets.
        model = dataclasses.replace(model, genes=table.genes)
    frames = [
        pd.DataFrame(
            {**model.columns(k, each.points), "value": each.values, "variance": each.variances}
        )
        for k, each in table.data.items()
    ]
    rows = pd.concat(frames, ignore_index=True)
    return rows.assign(variance=rows["variance"].mask(rows["output"].isin(table.unknown_noise)))


def as_table(rows: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Return rows under the columns that the model's kind of table has."""
    names = {"output": "gene"} if isinstance(model, Transcription) else {}
    return rows.dropna(axis=1, how="all").rename(columns=names)


def located(model: Model, points: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Any], np.ndarray]:
    """Find the process's own points for rows of axes, and perhaps `output` and `replicate`.

    A column that is left out stands for every output, or every replicate.

    Returns:
        The rows with those columns filled in; the points of each of the process's outputs; and
        the place of each row among those points, laid end to end.
    """
    coordinates = np.asarray(to_point_array(points, model.axes))
    rows = pd.DataFrame(coordinates, points.index, list(model.axes))
    labels = {"output": model.outputs}
    if isinstance(model, Transcription):
        labels = {"replicate": model.replicates, **labels}
    rows = rows.assign(**{key: points[key].astype(str) for key in labels if key in points})
    for key in (key for key in labels if key not in points):
        rows = pd.concat([rows.assign(**{key: label}) for label in labels[key]])
    rows = rows[[*model.axes, *labels]].reset_index(drop=True)
    found: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    for (*replicate, output), group in rows.groupby(list(labels), sort=False):
        own = group[list(model.axes)].to_numpy()
        name, at = model.find(str(output), own, next(iter(replicate), None))
        found.setdefault(name, []).append((at, group.index.to_numpy()))
    order = np.concatenate([index for parts in found.values() for _, index in parts])
    merged = {name: np.concatenate([at for at, _ in parts]) for name, parts in found.items()}
    return rows, merged, np.argsort(order)
