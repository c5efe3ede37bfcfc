"""Replacing a coefficient's positive default prior by a signed one, where the data call for it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gpjax_pde.errors import listed
from gpjax_pde.files.entries import SinhNormalPrior
from gpjax_pde.inference.journal import Journal


def apply_signed_priors(entries: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return the entries of `[parameters]`, with the lognormal priors of `names` made signed."""
    return {name: entry.to_signed() if name in names else entry for name, entry in entries.items()}


def add_negative_guesses(
    guesses: Sequence[dict[str, float]], entries: Mapping[str, Any]
) -> list[dict[str, float]]:
    """Return `guesses`, and the middle one with each signed parameter negated, and then all."""
    names = [name for name, entry in entries.items() if isinstance(entry, SinhNormalPrior)]
    subsets = [[name] for name in names] + ([names] if len(names) > 1 else [])
    middle = guesses[len(guesses) // 2]
    return [*guesses, *(middle | {name: -middle[name] for name in subset} for subset in subsets)]


def restore_or_select_names(
    journal: Journal, candidates: Sequence[str], select_names: Callable[[], list[str]]
) -> list[str]:
    """Return the signed `candidates`: those of the chains in `journal`, or `select_names()`."""
    series = journal("signs")
    if parts := series.read():
        return [name for name in candidates if name in parts[0]["names"]]
    if journal("chains").read():
        return []
    if names := select_names():
        series.append({"names": np.array(names)}, 1)
    return names


def describe_signed(names: Sequence[str]) -> list[str]:
    """Return the note that tells the user which default priors were made signed, if any."""
    if not names:
        return []
    return [
        f"The search found posterior mass at negative values of {listed(names)}, so the default "
        "prior was made signed (sinh_normal). To keep a parameter positive, list a lognormal prior."
    ]
