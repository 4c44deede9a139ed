"""What a cell of a table means to the programs that read one, ours among them."""

import unicodedata

MISSING = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", r"\N"}
    | {"#N/A", "#NA", "#REF!", "#VALUE!"}
)
"""As R, pandas, spreadsheets and databases write it. `None` is a class in many a table."""

INDEX_COLUMN = "label_index"
"""Beside it, labels are names that a program wrote, and are taken letter for letter."""


def gist(name: str) -> str:
    """Equal for the ways in which people type one name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
