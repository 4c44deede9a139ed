"""What a cell of a table means to the programs that read one, ours among them."""

import re
import unicodedata
from collections.abc import Sequence

MISSING = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", r"\N"}
    | {"#N/A", "#NA", "#REF!", "#VALUE!"}
)
"""As R, pandas, spreadsheets and databases write it. `None` is a class in many a table."""

INDEX_COLUMN = "label_index"
"""Beside it, labels are names that a program wrote, and are taken letter for letter."""

_NO_TEXT = re.compile(
    r"""(^|;)[\s"]*[-+=@]  # A formula, also where cells end at semicolons.
    | ^[\d.,]+(e[-+]?\d+)?$ | ^(true|false|none|nan|inf|infinity)$ | ^\[ | ^\#N | ^1\.\#""",
    re.IGNORECASE | re.VERBOSE,
)


def gist(name: str) -> str:
    """Equal for the ways in which people type one name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def survive_csv(names: Sequence[str]) -> bool:
    """Whether pandas, a spreadsheet and sfbd would all read these names back as they are."""
    if all(re.fullmatch(r"0|[1-9][0-9]{0,14}", name) for name in names):
        return True
    return len(set(map(gist, names))) == len(names) and not any(
        name in MISSING or name != name.strip() or not name.isprintable() or _NO_TEXT.search(name)
        for name in names
    )
