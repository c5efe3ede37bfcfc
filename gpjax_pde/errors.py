"""The errors that the user can put right, and the formatting of user text in messages."""

import difflib
import re
from collections.abc import Iterable, Sequence

# C0, DEL and C1; bidirectional controls; line and paragraph separators; and the surrogates that
# stand for a file name's undecodable bytes.
_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_control_characters(text: str, *, keep_newlines: bool = False) -> str:
    r"""Return `text` with each control character replaced by its escape, such as `\x1b`.

    A terminal displays the result without interpreting it. Escaping it again changes nothing.
    """
    lines = text.split("\n") if keep_newlines else [text]
    return "\n".join(
        _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], line) for line in lines
    )


class _EscapedError(Exception):
    """An exception whose message can quote user text and still be printed to a terminal."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__(), keep_newlines=True)


class InputError(_EscapedError, ValueError):
    """A config, a table or an argument that cannot be used. The message says what to change."""


class SavingError(_EscapedError, RuntimeError):
    """Results that could not be written. What was stored before is intact."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to `word`, or all of them."""
    by_spelling = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_spelling, n=1)
    if nearest:
        return f"Did you mean {by_spelling[nearest[0]]!r}?"
    return f"Use one of: {listed(list(by_spelling.values()), 20)}."


def listed(items: Sequence[object], most: int = 8) -> str:
    """Return the first few items with commas between them, and how many more there are."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return escape_control_characters(", ".join(map(str, items[:most]))) + more
