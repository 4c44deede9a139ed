"""Names from a source, made fit for a message."""

from collections.abc import Iterable

_NAMED = 10


def printable(line: str) -> str:
    """File names may hold control characters, or bytes that are not text."""
    return "".join(character if character.isprintable() else "?" for character in line)


def some(names: Iterable[str], most: int = _NAMED) -> str:
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return printable(", ".join(listed[:most])) + more
