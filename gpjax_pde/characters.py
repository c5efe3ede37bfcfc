"""ASCII replacements for the typographic characters that pasted numbers and equations contain."""

_MINUS_SIGNS = "\u2212\u2010\u2011\u2012\u2013\ufe63\uff0d"
"""The minus sign, the hyphens, the figure and en dashes, and the small and full-width forms."""
_MULTIPLICATION_SIGNS = "\u00b7\u00d7\u2217\u2219\u22c5"
_SPACES = "\u00a0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_ZERO_WIDTH_CHARACTERS = "\u200b\u200e\u200f\u2060\ufeff"

ASCII_TRANSLATION = str.maketrans(
    dict.fromkeys(_MINUS_SIGNS, "-")
    | dict.fromkeys(_MULTIPLICATION_SIGNS, "*")
    | dict.fromkeys(_SPACES + _ZERO_WIDTH_CHARACTERS, " ")
)
"""The table for `str.translate`."""
