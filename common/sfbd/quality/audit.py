"""`sfbd audit`: whether a model's samples reproduce the images that it learned from."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sfbd.data.pixels import to_bytes
from sfbd.data.readers.listings import SourceLike
from sfbd.data.sources import Progress, Size, Source
from sfbd.device import pick_device
from sfbd.errors import SfbdError
from sfbd.model.trained import is_model
from sfbd.output.pictures import save_sheet
from sfbd.privacy.matching import check_size, match, thumbnails
from sfbd.quality.copies import stands_out
from sfbd.quality.features import Extractor, default_extractor, load_extractor
from sfbd.quality.inputs import Samples, batch_size, in_batches, skipped
from sfbd.quality.neighbours import Distinct, Nearest

SHEET_PAIRS = 12


@dataclass(frozen=True)
class Findings:
    """How near one set of images comes to the originals."""

    images: int
    copies: int
    copy_rate: float
    mirrored_copies: int
    originals_copied: int
    median_pixel_distance: float
    feature_copy_rate: float
    median_feature_distance: float


@dataclass(frozen=True)
class Audit(Findings):
    """The findings for the samples. They name no image, but for damaged files in `skipped`."""

    extractor: str
    originals: int
    """Distinct ones: exact duplicates count once."""
    control: Findings | None
    skipped: dict[str, str]


def audit(
    subject: SourceLike,
    originals: SourceLike,
    *,
    control: SourceLike | None = None,
    sheet: str | os.PathLike[str] | None = None,
    count: int | None = None,
    seed: int = 0,
    size: Size | None = None,
    extractor: str = "auto",
    extractor_weights: Path | None = None,
    device: str | None = None,
    progress: Progress | None = None,
    **source_options: Any,
) -> Audit:
    """Search the samples of a MODEL, or a SOURCE, for near copies of the originals.

    `control` is real images that the model never saw; their findings are what chance gives.
    `sheet` is a PNG file for the closest pairs. It shows originals, and only its owner may read it.
    `source_options` (`layout`, `value_range`, `key`) describe the originals and the control.
    """
    sheet_path = None if sheet is None else _check_sheet(Path(sheet), subject, originals, control)
    where = pick_device(device)
    samples = Samples(subject, count, seed, size, where, progress)
    check_size(samples.shape[1:])
    real = samples.open_beside(originals, **source_options)
    held_out = None if control is None else samples.open_beside(control, **source_options)
    name = default_extractor(where) if extractor == "auto" else extractor
    extract = load_extractor(name, where, extractor_weights)

    images = samples.read()
    searches = [_Search(in_batches(images, "Measuring samples", progress), extract)]
    if held_out:
        searches.append(_Search(held_out.batches(batch_size(held_out.shape)), extract))
    known, positions = _read_originals(real, searches, extract)
    findings = [search.conclude(known, where, progress) for search in searches]
    if sheet_path:
        _save_private(sheet_path, searches[0].closest_pairs(images, real, positions))
    return Audit(
        **vars(findings[0]),
        extractor=name,
        originals=len(known),
        control=findings[1] if held_out else None,
        skipped=skipped(samples.source, real, held_out),
    )


class _Search:
    """One set's nearest originals, in pixels and in features."""

    def __init__(self, batches: Iterable[np.ndarray], extract: Extractor) -> None:
        parts = [(thumbnails(x), extract(x), extract(x[..., ::-1])) for x in batches]
        self.thumbnails, *views = map(np.concatenate, zip(*parts, strict=True))
        self.views = [Nearest(features, 2, extract.device) for features in views]
        self.extractor = extract.name

    def conclude(
        self, originals: np.ndarray, device: torch.device, progress: Progress | None
    ) -> Findings:
        self.pixels = match(self.thumbnails, originals, device, progress)
        plain, mirror = self.views
        self.feature_mirrored = mirror.distances[:, 0] < plain.distances[:, 0]
        flipped = self.feature_mirrored[:, None]
        self.feature_distances = np.where(flipped, mirror.distances, plain.distances)
        self.feature_original = np.where(flipped, mirror.indices, plain.indices)[:, 0]
        copies = self.pixels.is_copy
        return Findings(
            images=len(copies),
            copies=int(copies.sum()),
            copy_rate=float(copies.mean()),
            mirrored_copies=int((copies & self.pixels.mirrored).sum()),
            originals_copied=len(np.unique(self.pixels.original[copies])),
            median_pixel_distance=float(np.median(self.pixels.distance)),
            feature_copy_rate=float(stands_out(self.feature_distances).mean()),
            median_feature_distance=float(np.median(self.feature_distances[:, 0])),
        )

    def closest_pairs(
        self, images: np.ndarray, real: Source, positions: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The rows of the sheet. Each original is shown once, and mirrored if its sample is."""
        nearest, following = self.feature_distances.T
        spaces = {
            "pixels": (self.pixels.ratio, self.pixels.original, self.pixels.mirrored),
            f"{self.extractor} features": (
                nearest / following.clip(min=1e-12),
                self.feature_original,
                self.feature_mirrored,
            ),
        }
        rows = {}
        for space, (ratio, original, mirrored) in spaces.items():
            order = ratio.argsort(kind="stable")
            firsts = np.sort(np.unique(original[order], return_index=True)[1])
            shown = order[firsts[:SHEET_PAIRS]]
            wanted = positions[original[shown]].tolist()
            found = {item.position: to_bytes(item.pixels) for item in real.items(set(wanted))}
            pairs = np.stack([found[position] for position in wanted])
            pairs[mirrored[shown]] = pairs[mirrored[shown], ..., ::-1]
            copies = int(self.pixels.is_copy[shown].sum())
            label = f"Samples closest to an original in {space} ({copies} counted as copies)"
            rows[label] = images[shown]
            rows[f"PRIVATE: their nearest originals in {space}, mirrored where that fits"] = pairs
        return rows


def _read_originals(
    real: Source, searches: list[_Search], extract: Extractor
) -> tuple[np.ndarray, np.ndarray]:
    """Show each distinct original to the searches. Gives thumbnails and positions in the source."""
    distinct, kept, positions = Distinct(), [], []
    items = real.items()
    while group := list(islice(items, batch_size(real.shape))):
        batch = to_bytes(np.stack([item.pixels for item in group]))
        new = distinct.new_rows(batch)
        positions += [group[row].position for row in new]
        kept.append(thumbnails(batch)[new])
        features = extract(batch[new])
        for search in searches:
            for view in search.views:
                view.add(features)
    if len(positions) < 2:
        raise SfbdError(
            f"an audit needs at least 2 different originals, and {real.name} has {len(positions)}"
        )
    return np.concatenate(kept), np.array(positions)


def _check_sheet(sheet: Path, *sources: SourceLike | None) -> Path:
    """Refuse a place from which originals would be shared, or read back as data."""
    path = sheet.expanduser().resolve()
    if path.suffix.lower() != ".png" or path.is_dir():
        raise SfbdError(f"--sheet takes a .png file, not {sheet}")
    if not path.parent.is_dir():
        raise SfbdError(f"there is no folder {sheet.parent} for the sheet")
    if folder := next(filter(is_model, path.parents), None):
        raise SfbdError(f"the sheet shows originals, so it cannot go inside the model {folder}")
    for source in sources:
        if isinstance(source, str | os.PathLike) and path.is_relative_to(
            Path(source).expanduser().resolve()
        ):
            raise SfbdError(f"the sheet shows originals, so it cannot go inside {source}")
    return path


def _save_private(path: Path, rows: dict[str, np.ndarray]) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:  # Mode 0700.
        draft = Path(folder, path.name)
        save_sheet(draft, rows)
        draft.chmod(0o600)
        draft.replace(path)
