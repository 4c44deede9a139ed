"""Tells training images from test images by name, so that the two are never merged."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

from sfbd.errors import SfbdError
from sfbd.sources.trees import ARCHIVE_SUFFIXES, suffix_of

SPLITS = ("train", "val", "test", "all")

_WORD = r"(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)"
_FOLDER = re.compile(rf"(?:.*[-_ ])?{_WORD}(?:[-_ ]?(?:set|data|split|images|imgs|\d+))?", re.I)
_TOKEN = re.compile(rf"(?<![a-z]){_WORD}(?![a-z])", re.I)
_SHARDS = (*ARCHIVE_SUFFIXES, ".parquet", ".npy", ".npz")


def split_in(name: str) -> str | None:
    """The split that a shard or an array is named for, as `train-00001.tar` and `x_test` are."""
    return _split(_TOKEN.search(name))


def without_split(name: str) -> str:
    return _TOKEN.sub("", name).strip("_- ")


def folder_split(folder: str) -> str | None:
    return split_in(folder) if suffix_of(folder) in _SHARDS else _split(_FOLDER.fullmatch(folder))


def path_splits(paths: Sequence[str]) -> list[str | None]:
    """The split of each file, by the innermost folder or shard that names one."""

    @cache
    def of_folder(folder: str) -> str | None:
        return next(filter(None, map(folder_split, reversed(folder.split("/")))), None)

    return [
        of_folder(path if path.lower().endswith(_SHARDS) else path.rpartition("/")[0])
        for path in paths
    ]


def choose_split[T](
    source: str, names: Sequence[T], wanted: str | None, splits: Sequence[str | None]
) -> tuple[list[T], Counter[str]]:
    """The names in the wanted split, by default `train`, and how many each other split has."""
    counts = Counter(splits)
    found = sorted(filter(None, counts))
    # Alone among other folders, `train` is a class, of vehicles.
    if wanted == "all" or not found or (not wanted and (len(counts) < 2 or found == ["train"])):
        return list(names), Counter()
    kept = wanted or "train"
    if kept not in counts and not (wanted == "train" and None in counts):
        raise no_such_split(source, kept, found)
    chosen = kept if kept in counts else None
    del counts[chosen]
    return (
        [name for name, split in zip(names, splits, strict=True) if split == chosen],
        Counter({split or "no split": count for split, count in counts.items()}),
    )


def no_such_split(source: str, wanted: str, found: list[str]) -> SfbdError:
    return SfbdError(
        f"{source} has no {wanted} split{', only ' * bool(found)}{' and '.join(found[:5])}: name "
        f"one part of it, or give --split ({', '.join(SPLITS)}); `train` reads what is in no split"
    )


def _split(match: re.Match[str] | None) -> str | None:
    return match[match.lastindex].lower() if match and match.lastindex else None
