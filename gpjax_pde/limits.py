"""How large an input may be. docs/limits.md lists these. Imports no JAX."""

from gpjax_pde.errors import InputError

ROWS = 10_000_000
"""Of a table, a simulation, or the predictions' grid."""
ORDER = 8
"""Derivatives in one term of an equation."""
OPERATOR_ORDER = 12
"""Derivatives along one axis, for an operator that is built in Python."""
LENGTH, NODES, DEPTH, POWER = 4000, 2000, 100, 32
"""Of an expression."""
TRANSITIONS = 10_000_000
"""Of all chains together, with their warm-up."""
NUMBERS_DRAWN = 500_000_000
"""Transitions times parameters, which is 4 GB."""
CHAINS, STARTS = 4096, 10_000


def require_rows(count: int, place: object) -> None:
    """Refuse more rows than the limit."""
    if count > ROWS:
        raise InputError(
            f"{place}: there are {count:,} rows, and the limit is {ROWS:,}. Take fewer."
        )
