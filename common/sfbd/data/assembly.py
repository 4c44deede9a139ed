"""Turns opened sources into a dataset: each image once, in random order, with no names."""

import hashlib
import math
from array import array
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sfbd.data.dataset import Noise, Origin
from sfbd.data.labels import choose_classes, class_names, encode
from sfbd.data.noise import Randomness
from sfbd.data.parallel import ordered_map
from sfbd.data.pixels import to_bytes
from sfbd.data.sources import Source, stacked
from sfbd.data.summary import Summary
from sfbd.data.writer import Part, Spool, spool_beside, write_dataset
from sfbd.errors import SfbdError

_BATCH_VALUES = 1 << 19


def digest(pixels: np.ndarray) -> bytes:
    """Equal for images that are the same at 8 bits. It is held in memory only."""
    return hashlib.sha256(to_bytes(pixels).tobytes()).digest()[:16]


@dataclass
class _Intake:
    """The distinct images of one source, and what is known of each row that they fill."""

    spool: Spool
    positions: array = field(default_factory=lambda: array("q"))
    folders: list[tuple[str, ...]] = field(default_factory=list)
    digests: set[bytes] = field(default_factory=set)
    duplicates: int = 0
    excluded: list[str] = field(default_factory=list)

    def fill(
        self,
        source: Source,
        transform: Callable[[np.ndarray], np.ndarray] = np.asarray,
        exclude: Container[bytes] = (),
        only: Container[int] | None = None,
    ) -> None:
        def distinct() -> Iterator[np.ndarray]:
            shared: dict[tuple[str, ...], tuple[str, ...]] = {}
            for item in source.items(only):
                identity = digest(item.pixels)
                if identity in self.digests:
                    self.duplicates += 1
                elif identity in exclude:
                    self.excluded.append(item.name)
                else:
                    self.positions.append(item.position)
                    self.folders.append(shared.setdefault(item.folders, item.folders))
                    yield item.pixels
                self.digests.add(identity)

        def store(batch: np.ndarray) -> None:
            self.spool.append(transform(batch))

        # One thread keeps the batches in order, and adds noise while the next ones are decoded.
        batches = stacked(distinct(), math.ceil(_BATCH_VALUES / math.prod(source.shape)))
        for _ in ordered_map(store, batches, threads=1):
            pass


def assemble(
    out: Path,
    sigma: float,
    private: Source,
    clean: Source | None,
    *,
    transform: Callable[[np.ndarray], np.ndarray],
    randomness: Randomness,
    labelled: bool,
    keep_clean: int = 0,
    estimated_sigma: float | None = None,
) -> Summary:
    """Write `transform` of the private images, beside the clean ones or `keep_clean` of its own.

    Images that come with an `estimated_sigma` are recorded as imported.
    """
    shape, seed = private.shape, randomness.insecure_seed
    noise: Noise = "secure" if seed is None else "seeded"
    origin = Origin(
        noise=noise if estimated_sigma is None else "imported",
        insecure_seed=seed,
        scales=(clean.scales if clean else {}) | private.scales,
    )
    with spool_beside(out, shape) as noisy_spool, spool_beside(out, shape) as clean_spool:
        hidden, shown = _Intake(noisy_spool), _Intake(clean_spool)
        if clean:
            shown.fill(clean)
        hidden.fill(private, transform, exclude=shown.digests)
        if noisy_spool.count <= keep_clean:
            raise SfbdError(
                f"no noisy image would be left: {private.name} has "
                f"{len(hidden.digests):,} distinct images, and all of them would be clean"
            )

        names, clean_names = class_names(hidden.folders), class_names(shown.folders)
        kept, rows = np.split(randomness.permutation(noisy_spool.count), [keep_clean])
        if keep_clean:  # Read again, so that no other original is ever written to disk.
            shown.fill(private, only={hidden.positions[row] for row in kept})
            if clean_spool.count != keep_clean:
                raise SfbdError(f"{private.name} changed while it was being read")
            clean_names = [names[row] for row in sorted(kept)]
        classes = choose_classes(names) if labelled else ()

        if private.progress:
            private.progress(f"Writing {out}", 0, None)
        clean_rows = randomness.permutation(clean_spool.count)
        noisy_part = Part(noisy_spool, rows, encode(names, classes))
        clean_part = Part(clean_spool, clean_rows, encode(clean_names, classes))
        write_dataset(out, sigma, noisy_part, clean_part, classes, origin)

    skipped, passed_over = dict(private.skipped), private.passed_over
    if clean:
        skipped |= {f"{name} (clean)": cause for name, cause in clean.skipped.items()}
        passed_over += clean.passed_over
    return Summary(
        path=out,
        sigma=sigma,
        shape=shape,
        noisy=len(rows),
        clean=len(clean_rows),
        classes=classes,
        unlabelled=int((noisy_part.labels[rows] < 0).sum()),
        origin=origin,
        duplicates=hidden.duplicates + shown.duplicates,
        also_clean=tuple(hidden.excluded),
        skipped=skipped,
        passed_over=passed_over,
        estimated_sigma=estimated_sigma,
    )
