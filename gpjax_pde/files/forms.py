"""From a table as its owner keeps it to one row for each measurement, under the model's names."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from gpjax_pde.errors import InputError, listed, suggest
from gpjax_pde.files import artifacts
from gpjax_pde.files.numbers import coerce_numbers
from gpjax_pde.files.schema import TableForm
from gpjax_pde.files.sheets import Sheet
from gpjax_pde.limits import require_rows

NOISE_COLUMNS = ("variance", "sd")


def selected(sheet: Sheet, form: TableForm) -> Sheet:
    """Keep the rows that `[data.select]` asks for. It goes by the table's own column names."""
    cells = sheet.cells
    for name, choice in (form.select or {}).items():
        column = cells.iloc[1:, _place(sheet, name, "select")]
        # Such a row matches no choice, and would be dropped silently. #N/A is a missing value.
        if errors := artifacts.find_error_values(k for k in column.unique() if k != "#N/A"):
            raise InputError(
                f"{sheet.name}, line {column.isin(errors).idxmax()}, column {name!r}: "
                f"{artifacts.describe_error_values(errors)}"
            )
        numbers = coerce_numbers(column)
        kept = pd.Series(False, column.index)
        for each in choice if isinstance(choice, list) else [choice]:
            matches = column == each if isinstance(each, str) else numbers == each
            if not matches.any():
                raise InputError(
                    f"{sheet.name}: [data.select] asks for {name} = {each!r}, but no row that is "
                    f"left has that. {suggest(str(each), column.unique())}"
                )
            kept |= matches
        cells = cells.loc[[cells.index[0], *column.index[kept]]]
    return sheet._replace(cells=cells)


def renamed(sheet: Sheet, form: TableForm, known: Sequence[str]) -> Sheet:
    """Give the columns in `[data.columns]` their `known` names. Another of that name is dropped."""
    ours: dict[int, str] = {}
    for name, theirs in (form.columns or {}).items():
        if name.lower() not in map(str.lower, known):
            raise InputError(f"[data.columns] has the unknown key {name!r}. {suggest(name, known)}")
        if ours.setdefault(_place(sheet, theirs, "columns"), name) != name:
            raise InputError(f"[data.columns] has {theirs!r} twice. Give each key its own column.")
    if not ours:
        return sheet
    cells, taken = sheet.cells.copy(), {name.lower() for name in ours.values()}
    header = ["" if name.lower() in taken else name for name in cells.iloc[0]]
    cells.iloc[0] = [ours.get(at, name) for at, name in enumerate(header)]
    return sheet._replace(cells=cells)


def lengthened(
    sheet: Sheet, label: str, keys: Sequence[str], labels: Sequence[str] | None
) -> Sheet:
    """Turn each wide column into rows, with its heading under `label`.

    Args:
        sheet: The wide table. A column such as `u_sd` holds the noise of the column `u`.
        label: The new column.
        keys: The columns that say where a row was measured.
        labels: The headings to take; None for all others but the noise.
    """
    cells, header = sheet.cells, list(sheet.cells.iloc[0])
    lower = [name.lower() for name in header]
    noises = {
        (name.removesuffix(f"_{kind}"), kind): at
        for at, name in enumerate(lower)
        for kind in NOISE_COLUMNS
        if name.endswith(f"_{kind}") and name.removesuffix(f"_{kind}") in lower
    }
    rest = [at for at in range(len(header)) if at not in noises.values()]
    if labels is None:
        wide = [at for at in rest if lower[at] not in ("", *keys, *NOISE_COLUMNS)]
    else:
        wide = [at for at in rest if lower[at] in map(str.lower, labels)]
    location = f"{sheet.name}, line {cells.index[0]}"
    if not wide or {"value", label} & set(lower):
        raise InputError(
            f"{location}: [data] wide needs a column for each {label}, "
            f"and none named 'value' or {label!r}, but the header has {listed(header)}."
        )
    if errors := artifacts.find_error_values(header[index] for index in wide):
        raise InputError(f"{location}: {artifacts.describe_error_values(errors)}")
    if label == "gene" and (dates := artifacts.find_dates(header[index] for index in wide)):
        raise InputError(f"{location}: the column name {artifacts.describe_dates(dates)}")
    require_rows((len(cells) - 1) * len(wide), sheet.name)
    shared, kinds = [at for at in rest if at not in wide], sorted({kind for _, kind in noises})
    parts = [
        pd.DataFrame([[*(header[at] for at in shared), label, "value", *kinds]], cells.index[:1])
    ]
    for at in wide:
        noise = [noises.get((lower[at], kind)) for kind in kinds]
        columns: list[Any] = [*(cells.iloc[1:, k] for k in shared), header[at], cells.iloc[1:, at]]
        columns += ["" if k is None else cells.iloc[1:, k] for k in noise]
        parts.append(pd.DataFrame(dict(enumerate(columns))))
    return sheet._replace(cells=pd.concat(parts))


def _place(sheet: Sheet, name: str, key: str) -> int:
    header = list(sheet.cells.iloc[0])
    places = [at for at, each in enumerate(header) if each.lower() == name.strip().lower()]
    if len(places) != 1:
        found = "Rename one." if places else suggest(name, filter(None, header))
        raise InputError(
            f"{sheet.name}, line {sheet.cells.index[0]}: [data.{key}] names the column {name!r}, "
            f"but there are {len(places) or 'no'} such columns. {found}"
        )
    return places[0]
