"""Conversion of the arrays and DataFrames that users pass into float arrays. Imports no pandas."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpjax_pde.errors import InputError, listed


def to_float_array(array: Any) -> np.ndarray:
    """Return an array-like as float64, with NaN for masked elements and for NaT.

    Datetimes become seconds since 1970-01-01 00:00 UTC, and durations become seconds, whatever
    their resolution. A datetime without a time zone is taken as UTC.

    Raises:
        InputError: If an element is not a real number, a datetime or a duration.
    """
    if hasattr(array, "columns"):
        # Each column has its own dtype, which one conversion of the whole frame would lose.
        columns = [to_float_array(column) for _, column in array.items()]
        return np.column_stack(columns) if columns else np.empty((len(array), 0))
    try:
        if np.ma.isMaskedArray(array):
            result = np.full(array.shape, np.nan)
            is_present = ~np.ma.getmaskarray(array)
            result[is_present] = _convert_elements(array.data[is_present])
            return result
        return _convert_elements(np.asarray(array))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Expected an array of real numbers, datetimes or durations ({error})."
        ) from None


def to_point_array(points: Any, axes: Sequence[str]) -> np.ndarray:
    """Return points as a float array with a column for each axis.

    A DataFrame, a mapping or a structured array is read by column name. Any other array, and a
    DataFrame with the default columns 0, 1, ..., is read by position. Masked elements stay masked.

    Raises:
        InputError: If a column is missing, duplicated or not numeric.
    """
    if hasattr(points, "columns") and set(points.index.names) & (set(axes) - set(points.columns)):
        points = points.reset_index(allow_duplicates=True)
    names = _get_column_names(points)
    if names == list(range(len(names))):
        columns = [points]
    else:
        columns = [points[_find_column(names, axis, axes)] for axis in axes]
    arrays = [np.ma.array(to_float_array(column), mask=get_mask(column)) for column in columns]
    if len({array.shape for array in arrays}) > 1:
        shapes = listed([array.shape for array in arrays])
        raise InputError(f"The points' columns have shapes {shapes}. Give them the same length.")
    result = np.ma.column_stack(arrays)
    if result.shape[1:] != (len(axes),):
        raise InputError(
            f"The points have shape {arrays[0].shape}. Give one column for each of "
            f"{', '.join(axes)}."
        )
    return result


def get_mask(array: Any) -> np.ndarray | np.bool_:
    """Return the mask of a masked array, and False for any other object."""
    return np.ma.getmaskarray(array) if np.ma.isMaskedArray(array) else np.False_


def _get_column_names(points: Any) -> list[Any]:
    if isinstance(points, np.ndarray):
        return list(points.dtype.names or ())
    return list(points if isinstance(points, Mapping) else getattr(points, "columns", ()))


def _find_column(names: list[Any], axis: str, axes: Sequence[str]) -> Any:
    """Return the name that equals `axis`, or else the one that differs only in case or padding."""
    matches = [name for name in names if name == axis] or [
        name for name in names if str(name).strip().lower() == axis.lower() and name not in axes
    ]
    if len(matches) != 1:
        problem = f"{len(matches)} columns named" if matches else "no column"
        raise InputError(
            f"The points have {problem} {axis!r}; their columns are {listed(names)}. Give one "
            f"column for each of {', '.join(axes)}."
        )
    return matches[0]


def _convert_elements(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind in "Mm":
        # A count of nanoseconds exceeds 2**53. Converting the whole seconds separately gives
        # the same float at every resolution.
        seconds = array.astype(f"{array.dtype.kind}8[s]")
        return seconds.astype(np.int64) + (array - seconds) / np.timedelta64(1, "s")
    if array.dtype.kind == "O":
        return np.array([_convert_object(item) for item in array.flat]).reshape(array.shape)
    if array.dtype.kind == "c":
        raise TypeError("the array is complex")
    return array.astype(float, copy=False)


def _convert_object(item: Any) -> float:
    if isinstance(item, datetime.date | datetime.timedelta) and hasattr(item, "to_numpy"):
        item = item.to_numpy()  # pandas' scalars have nanoseconds, and convert themselves to UTC.
    elif isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = np.datetime64(item.astimezone(datetime.UTC).replace(tzinfo=None))
    elif isinstance(item, datetime.date):
        item = np.datetime64(item)
    elif isinstance(item, datetime.timedelta):
        item = np.timedelta64(item)
    if isinstance(item, np.datetime64 | np.timedelta64):
        return float(_convert_elements(np.asarray(item)))
    return np.nan if item is None else float(item)
