"""The checkpoint format: an uncompressed zip of state.json and .npy files, each with its CRC-32."""

import json
import logging
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sfbd.errors import SfbdError
from sfbd_services.disk import Place, replacing

FORMAT = 3
_STATE = "state.json"
_NAME = r"step-(\d{10})\.zip"
# What zipfile and json raise on damaged bytes.
_DAMAGE = (
    *(zipfile.BadZipFile, EOFError, OSError, OverflowError),
    *(RuntimeError, ValueError, KeyError, TypeError),
)

log = logging.getLogger(__name__)


class DamagedCheckpoint(SfbdError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    """A file that has passed its checksums."""

    path: Path
    state: dict[str, Any]

    def arrays(self, group: str) -> Iterator[tuple[str, np.ndarray]]:
        """The arrays under `group/`, one at a time."""
        with zipfile.ZipFile(self.path) as archive:
            for name in self.state["arrays"]:
                if name.startswith(f"{group}/"):
                    with archive.open(f"{name}.npy") as member:
                        yield name[len(group) + 1 :], np.lib.format.read_array(member)


def write_checkpoint(
    folder: Place, state: dict[str, Any], arrays: Iterable[tuple[str, np.ndarray]], keep: int
) -> None:
    """Add a checkpoint, and only then drop all but the newest `keep`."""
    folder.make_folder()
    names = []
    with replacing(folder / _name(state["step"])) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), allow_pickle=False)
            names.append(name)
        archive.writestr(_STATE, json.dumps({"format": FORMAT, **state, "arrays": names}))
    for old in _own_steps(folder)[keep:]:
        (folder / _name(old)).remove()


def read_checkpoint(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if any(member.compress_type for member in archive.infolist()):
                    raise zipfile.BadZipFile
                state = json.loads(archive.read(_STATE))
                if state["format"] > FORMAT:
                    raise SfbdError(
                        f"{path} has format {state['format']}, and this version of sfbd reads "
                        f"up to format {FORMAT}: upgrade sfbd"
                    )
                listed = [*(f"{name}.npy" for name in state["arrays"]), _STATE]
                if archive.namelist() == listed and archive.testzip() is None:
                    return Checkpoint(path, state)
        except _DAMAGE:
            pass
    raise DamagedCheckpoint(f"the checkpoint {path} is damaged")


def newest_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest one that is whole, or None if the run has yet to write any."""
    paths = [folder / _name(step) for step in _own_steps(Place(folder))]
    for path in paths:
        try:
            return read_checkpoint(path)
        except DamagedCheckpoint as error:
            log.warning("%s: trying the one before", error)
    if paths:
        raise SfbdError(f"every checkpoint in {folder} is damaged: give another --out")
    return None


def set_aside_later(folder: Place, step: int) -> None:
    """Rename the damaged files that a run fell back from, so that none counts as one kept."""
    for later in _own_steps(folder):
        if later > step:
            (folder / _name(later)).rename(folder / _name(later, "damaged"))


def remove_unfinished(folder: Place) -> None:
    """What a trainer was writing when it was killed."""
    for name in folder.names():
        if re.fullmatch(rf"\.{_NAME}\.partial", name):
            (folder / name).remove()


def _name(step: int, suffix: str = "zip") -> str:
    return f"step-{step:010d}.{suffix}"


def _own_steps(folder: Place) -> list[int]:
    """Newest first. A file is the trainer's only under the very name that it would give it."""
    matches = [re.fullmatch(_NAME, name) for name in folder.names()] if folder.exists() else []
    steps = [int(match[1]) for match in matches if match]
    return sorted((step for step in steps if not _is_renamed(folder, step)), reverse=True)


def _is_renamed(folder: Place, step: int) -> bool:
    with suppress(*_DAMAGE), (folder / _name(step)).open("rb") as file:
        archive = zipfile.ZipFile(file)
        stored = not archive.getinfo(_STATE).compress_type
        return stored and json.loads(archive.read(_STATE))["step"] != step
    return False
