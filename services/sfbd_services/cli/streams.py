"""Standard output and error that survive any encoding, and a reader who has left."""

import codecs
import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

_SPELLINGS = {"σ": "sigma", "γ": "gamma", "α": "alpha", "×": "x", "█": "#", "░": "-"}
_READER_LEFT = (errno.EPIPE, errno.EIO)
"""A closed pipe, and a closed terminal."""


def _spell(error: UnicodeError) -> tuple[str, int]:
    """Otherwise as an escape that TOML reads too."""
    assert isinstance(error, UnicodeEncodeError)
    letter = error.object[error.start]
    escape = f"\\u{ord(letter):04x}" if ord(letter) <= 0xFFFF else f"\\U{ord(letter):08x}"
    return _SPELLINGS.get(letter, escape), error.start + 1


codecs.register_error("sfbd-spell", _spell)


class _Sturdy:
    """A `result` that cannot be written is an error. A log on a full disk is only lost."""

    def __init__(self, stream: Any, name: str, *, result: bool) -> None:
        stream.reconfigure(errors="sfbd-spell")
        self._stream, self._name, self._result = stream, name, result
        self.reader_left = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._surviving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._surviving():
            self._stream.flush()

    def finish(self) -> None:
        """Leave nothing for Python's own last flush, whose failure changes the exit status."""
        try:
            self._stream.flush()
        except OSError:
            self._discard()

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in _READER_LEFT:
                self.reader_left = True
                self._discard()
            elif self._result:
                raise OSError(error.errno, error.strerror, self._name) from None

    def _discard(self) -> None:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def sturdy_streams() -> Iterator[None]:
    with ExitStack() as stack:
        # Python has None for a stream that was closed before it started.
        out, err = (
            stream or stack.enter_context(Path(os.devnull).open("w"))
            for stream in (sys.stdout, sys.stderr)
        )
        for redirect, stream in (
            (redirect_stdout, _Sturdy(out, "standard output", result=True)),
            (redirect_stderr, _Sturdy(err, "standard error", result=False)),
        ):
            stack.callback(stream.finish)
            stack.enter_context(redirect(cast(TextIO, stream)))
        yield


def reader_left() -> bool:
    """Whether nobody reads standard output any more."""
    return getattr(sys.stdout, "reader_left", False)
