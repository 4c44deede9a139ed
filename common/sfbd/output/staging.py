"""The one way to write an output: whole or not at all, and never over a user's file."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sfbd.errors import SfbdError

MODEL_WEIGHTS = "model.safetensors"
"""The file that marks a folder as a model."""
MANIFEST = "dataset.json"
"""And as a dataset."""


def check_outside_models(out: Path) -> None:
    """Refuse to put anything private at `out` if that is in a model."""
    for parent in out.resolve().parents:
        if (parent / MODEL_WEIGHTS).is_file():
            raise SfbdError(
                f"{out} would put private images inside the model {parent}, "
                "which is meant to be shared: name a place outside it"
            )


def check_output(out: Path, *, folder: bool = False, private: bool = False) -> None:
    """Refuse a path that holds anything. For a `folder`, an empty one will do."""
    if private:
        check_outside_models(out)
    if folder and out.is_dir():
        if all(entry == _scratch_for(out) for entry in out.iterdir()):
            return
    elif not os.path.lexists(out):
        return
    raise SfbdError(f"{out} already exists, and is never overwritten: give another name")


def check_sheet(out: Path, option: str, *sources: object) -> None:
    """Refuse a place for a picture of originals where it might be shared, or read as one."""
    if out.suffix.lower() != ".png":
        raise SfbdError(f"{option} must be a .png file, not {out}")
    for source in (Path(one) for one in sources if isinstance(one, str | os.PathLike)):
        if out.resolve().is_relative_to(source.expanduser().resolve()):
            raise SfbdError(
                f"{out} would lie among the images in {source}: give {option} elsewhere"
            )
    check_output(out, private=True)


@contextmanager
def new_output(out: Path, *, folder: bool = False, private: bool = False) -> Iterator[Path]:
    """A path to write to, or a `folder` to fill, which becomes `out` if the block succeeds.

    What is `private` is for its owner's eyes only.
    """
    check_output(out, folder=folder, private=private)
    out.parent.mkdir(parents=True, exist_ok=True)
    scratch = _scratch_for(out)
    with _held(scratch, out):
        staged = scratch / f"new{out.suffix}"
        if folder:
            staged.mkdir()
        try:
            yield staged
        except OSError as error:
            if error.errno and not error.filename:  # A full disk names no path.
                error.filename = str(out)
            raise
        for path in [staged, *staged.rglob("*")] if private else []:
            path.chmod(0o700 if path.is_dir() else 0o600)
        check_output(out, folder=folder, private=private)
        if scratch.parent == out:
            if private:
                out.chmod(0o700)
            for path in list(staged.iterdir()):
                path.rename(out / path.name)
        else:
            staged.rename(out)


def _scratch_for(out: Path) -> Path:
    """One fixed name, so that a rerun clears what SIGKILL or a power cut left.

    It lies inside an empty folder of the user's, which may be a mount or the current one.
    """
    return out / ".sfbd.partial" if out.is_dir() else out.with_name(f".{out.name}.partial")


@contextmanager
def _held(scratch: Path, out: Path) -> Iterator[None]:
    """An empty private folder that no other process uses, and that goes with the block."""
    scratch.mkdir(mode=0o700, exist_ok=True)
    lock = os.open(scratch, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SfbdError(f"another process is writing {out}") from None
        try:
            for stale in scratch.iterdir():
                shutil.rmtree(stale) if stale.is_dir() else stale.unlink()
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os.close(lock)
