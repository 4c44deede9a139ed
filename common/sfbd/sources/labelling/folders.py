"""Classes from the folders that images sit in."""

import re
from collections.abc import Sequence

from sfbd.errors import SfbdError
from sfbd.sources.splits import folder_split
from sfbd.sources.trees import ARCHIVE_SUFFIXES, suffix_of
from sfbd.text import some

FOLDERS = "folder names"

type Folders = tuple[str, ...]


def folder_classes(parents: Sequence[str], level: int | None) -> list[str | None]:
    """Each path's innermost folder, or that at `level`, counted from where the folders differ."""
    paths = {parent: _folders(parent) for parent in set(parents) if parent}
    paths = _telling({parent: path for parent, path in paths.items() if path})
    if len(set(paths.values()) - {()}) < 2:
        paths = _archives(set(parents)) or paths
    if level is None:
        _check_plain(set(paths.values()) - {()})
    names = {parent: path[:level][-1] for parent, path in paths.items() if path}
    return [names.get(parent) for parent in parents]


def _folders(parent: str) -> Folders:
    return tuple(name for name in parent.split("/") if not name.lower().endswith(ARCHIVE_SUFFIXES))


def _archives(parents: set[str]) -> dict[str, Folders]:
    """Archives stand for folders, unless they are numbered shards."""
    stems = {
        parent: name[: -len(suffix_of(name))]
        for parent in parents
        for name in parent.split("/")
        if name.lower().endswith(ARCHIVE_SUFFIXES) and not folder_split(name)
    }
    unnumbered = {re.sub(r"\d+", "", stem) for stem in stems.values()}
    return {parent: (stem,) for parent, stem in stems.items() if len(unnumbered) > 1}


def _telling(paths: dict[str, Folders]) -> dict[str, Folders]:
    """Without the outer and inner folders that all share, such as a wrapper, or `images`."""
    if len(set(paths.values())) == 1:
        return {parent: path[-1:] * (not folder_split(path[-1])) for parent, path in paths.items()}
    for end, rest in ((0, slice(1, None)), (-1, slice(-1))):
        while len({path[end] for path in paths.values() if path}) == 1:
            paths = {parent: path[rest] for parent, path in paths.items()}
    # With `--split all`, splits are read together, and still are no classes.
    for end, rest in ((0, slice(1, None)), (-1, slice(-1))):
        if all(folder_split(path[end]) for path in paths.values() if path):
            paths = {parent: path[rest] for parent, path in paths.items()}
    return paths


def _check_plain(paths: set[Folders]) -> None:
    """Refuse inner names that recur, and folders with both images and subfolders of images."""
    recurring = len({path[-1] for path in paths}) < len(paths)
    nested = any(path[:depth] in paths for path in paths for depth in range(1, len(path)))
    if recurring or nested:
        outer, inner = (some(sorted({path[end] for path in paths})) for end in (0, -1))
        raise SfbdError(
            f"the classes may be the outer folders ({outer}) or the inner ones ({inner}): give "
            f"--label-level 1 or {max(map(len, paths))}, or --no-labels"
        )
