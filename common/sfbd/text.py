"""Text from a source, a model or a peer, made fit for a terminal."""

from collections.abc import Iterable


def printable(text: str, most: int = 600) -> str:
    """One line of at most `most` characters, with control characters shown as escapes.

    A long text loses its middle, since a message ends with what to do.
    """
    if len(text) > 2 * most:
        text = text[:most] + text[-most:]
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    if len(shown) <= most:
        return shown
    tail = (most - 3) // 3
    return f"{shown[: most - 3 - tail]}...{shown[len(shown) - tail :]}"


def some(names: Iterable[str], most: int = 10) -> str:
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return printable(", ".join(listed[:most])) + more
