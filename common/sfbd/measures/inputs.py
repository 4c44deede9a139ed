"""What `evaluate` and `audit` compare: samples, from a model or a source, and real images."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sfbd.data.dataset import Dataset, open_dataset
from sfbd.errors import SfbdError
from sfbd.limits import MAX_IMAGES
from sfbd.model.origin import dataset_of
from sfbd.model.trained import Model, is_model, load
from sfbd.sources.labels import image_classes
from sfbd.sources.readers.listings import SourceLike, name_of
from sfbd.sources.source import Progress, Size, Source, open_source

GPU_SAMPLES = 50_000
CPU_SAMPLES = 2_000

_BATCH_IMAGES = 2048
_BATCH_VALUES = 1 << 23


class Samples:
    """The images under test. Nothing is generated until `read`, so other faults show first."""

    def __init__(
        self,
        subject: SourceLike,
        count: int | None,
        seed: int,
        size: Size | None,
        device: torch.device,
        progress: Progress | None,
    ) -> None:
        self.name, self._progress = name_of(subject), progress
        self.source: Source | None = None
        self.model: Model | None = None
        path = None if isinstance(subject, np.ndarray) else Path(subject).expanduser()
        if path and is_model(path):
            if size is not None:
                raise SfbdError("--size is for a SOURCE: a model is measured at its own size")
            if count is None:
                count = CPU_SAMPLES if device.type == "cpu" else GPU_SAMPLES
            if not 0 < count <= MAX_IMAGES:
                raise SfbdError(f"--count is from 1 to {MAX_IMAGES:,}, not {count}")
            self.model = model = load(path, device)
            self.shape, self.count = model.shape, count
            self._batches: Iterator[np.ndarray] = (
                batch.transpose(0, 3, 1, 2) for batch in model.sample_batches(count, seed)
            )
        elif path and is_model(path / "model"):
            raise SfbdError(f"{path} is a run; its model is {path / 'model'}")
        else:
            self.source = _open_samples(subject, size, progress)
            if count is not None:
                raise SfbdError(f"--count is for a MODEL: all of {self.name} is measured")
            self.shape, self.count = self.source.shape, self.source.count
            self._batches = self.source.batches(batch_size(self.shape))

    def open_beside(self, source: SourceLike, **options: Any) -> Source:
        """Real images at the samples' size. By default, if either has colour, both do."""
        options.setdefault("channels", 3 if self.shape[0] == 3 else None)
        opened = open_source(source, size=self.shape[1:], progress=self._progress, **options)
        self.shape = opened.shape
        return opened

    def dataset(self, given: str | os.PathLike[str] | None) -> Dataset | None:
        """The one that is `given`, or else that of the run in which the model lies."""
        if given is None:
            return dataset_of(Path(self.name).expanduser()) if self.model else None
        dataset = open_dataset(Path(given).expanduser())
        if dataset.shape != self.shape:
            ours, theirs = ("x".join(map(str, x.shape)) for x in (dataset, self))
            raise SfbdError(
                f"the dataset {dataset.path} has images of {ours}, and {self.name} of {theirs}"
            )
        return dataset

    def class_names(self) -> Sequence[str | None]:
        if self.model:
            return self.model.classes
        assert self.source
        return image_classes(self.source)

    def read(self) -> np.ndarray:
        """Every sample, uint8 N x C x H x W, mapped from a private file that has no name."""
        return self.spool(self._batches, self.count)

    def spool(self, batches: Iterable[np.ndarray], count: int) -> np.ndarray:
        done = 0
        with tempfile.TemporaryFile() as file:
            for batch in batches:
                file.write(np.broadcast_to(batch, (len(batch), *self.shape)).tobytes())
                done += len(batch)
                if self._progress and not self.source:
                    self._progress("Generating", done, count)
            file.flush()
            return np.memmap(file, np.uint8, "r", shape=(done, *self.shape))


def _open_samples(subject: SourceLike, size: Size | None, progress: Progress | None) -> Source:
    try:
        return open_source(subject, size=size, split="all", progress=progress)
    except SfbdError as error:
        if any(option in str(error) for option in ("--layout", "--range", "--key")):
            raise SfbdError(
                f"{error}; here that option describes the real images, "
                "so save the samples as pictures or as a uint8 .npy of N x H x W x C"
            ) from error
        raise


def batch_size(shape: tuple[int, ...]) -> int:
    return max(1, min(_BATCH_IMAGES, _BATCH_VALUES // math.prod(shape)))


def in_batches(
    images: np.ndarray, stage: str = "", progress: Progress | None = None
) -> Iterator[np.ndarray]:
    """An array, a batch at a time, with progress."""
    step = batch_size(images.shape[1:])
    for start in range(0, len(images), step):
        if progress:
            progress(stage, start, len(images))
        yield images[start : start + step]


def skipped(*sources: Source | None) -> dict[str, str]:
    """The damaged images that were left out, each with its cause."""
    return {
        f"{source.name}: {name}": cause
        for source in filter(None, sources)
        for name, cause in source.skipped.items()
    }
