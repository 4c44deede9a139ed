"""What a noise level hides and what survives it, measured before any dataset is made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfbd.data.assembly import digest
from sfbd.data.noise import Randomness, add_noise
from sfbd.errors import SfbdError
from sfbd.output.pictures import save_sheet
from sfbd.output.staging import new_output
from sfbd.pixels import to_bytes
from sfbd.sources.labels import choose_classes, encode, read_labels
from sfbd.sources.source import Progress, Source

_SAMPLE_IMAGES = 1000
_SAMPLE_VALUES = 1 << 24
_SHOWN = 12
_SHOWN_WIDTH = 1300
_SMALLEST_CLASS = 8
_CLASSIFIER_STEPS = 200


@dataclass(frozen=True)
class Level:
    sigma: float
    noisy_psnr: float
    denoised_psnr: float
    finest_detail: float | None
    """In pixels: the narrowest stripes that are stronger than the noise. None if none are."""
    accuracy: float | None
    """Of a classifier that learns from noisy images and is tested on others. Needs classes."""
    match_rate: float
    """The share of noisy images whose nearest original in the sample is their own."""


@dataclass(frozen=True)
class Preview:
    images: int
    """The size of the sample."""
    classes: int
    """Those with enough images in the sample for the classifier, if there are two or more."""
    tested: int
    """The images on which each accuracy is measured."""
    original_accuracy: float | None
    levels: list[Level]


def preview(source: Source, sigmas: Sequence[float], picture: Path) -> Preview:
    """Measure each σ, and save a private sheet of original, noisy and denoised images."""
    with new_output(picture, private=True) as staged:
        originals, labels = _sample(source)
        exam = _Exam(labels, source.progress)
        shown = min(_SHOWN, _SHOWN_WIDTH // source.shape[2])
        rows = {"PRIVATE: originals": to_bytes(originals[:shown])}
        widths, powers = detail_spectrum(originals)
        levels = []
        for sigma in sigmas:
            noisy = add_noise(originals, sigma, Randomness())
            denoised, surviving = wiener(noisy, sigma), widths[powers > sigma**2]
            level = Level(
                sigma=sigma,
                noisy_psnr=psnr(noisy, originals),
                denoised_psnr=psnr(denoised, originals),
                finest_detail=float(surviving.min()) if len(surviving) else None,
                accuracy=exam.accuracy(denoised),
                match_rate=match_rate(noisy, originals),
            )
            levels.append(level)
            rows[f"σ = {sigma:g}: {level.noisy_psnr:z.1f} dB"] = to_bytes(noisy[:shown])
            filtered = f"σ = {sigma:g} after a simple filter: {level.denoised_psnr:z.1f} dB"
            rows[filtered] = to_bytes(denoised[:shown])
        save_sheet(staged, rows)
        tested, accuracy = len(exam.tested), exam.accuracy(originals)
        return Preview(len(originals), exam.classes, tested, accuracy, levels)


def _sample(source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Distinct random images in random order, and their labels. Always the same ones."""
    rng, classes = np.random.default_rng(0), read_labels(source).names
    count = min(_SAMPLE_IMAGES, _SAMPLE_VALUES // math.prod(source.shape))
    wanted = set(rng.permutation(source.count)[:count].tolist())
    items = list({digest(item.pixels): item for item in source.items(wanted)}.values())
    if not items:
        raise SfbdError(f"{source.name} is mostly damaged: no image of a random sample can be read")
    items = [items[index] for index in rng.permutation(len(items))]
    names = [classes[item.position] for item in items]
    return np.array([item.pixels for item in items]), encode(names, choose_classes(names))


class _Exam:
    """Holds back a quarter of each class, to test a classifier that learns from the rest."""

    def __init__(self, labels: np.ndarray, progress: Progress | None) -> None:
        sizes = np.bincount(labels + 1)[1:]
        large = np.flatnonzero(sizes >= _SMALLEST_CLASS)
        self.classes = len(large) if len(large) > 1 else 0
        rows = np.flatnonzero(np.isin(labels, large[: self.classes]))
        rows = rows[labels[rows].argsort(kind="stable")]
        self.tested, self._taught = rows[::4], np.delete(rows, np.s_[::4])
        self._labels, self._progress = labels, progress

    def accuracy(self, images: np.ndarray) -> float | None:
        if not self.classes:
            return None
        # Imported here, since torch takes longer to load than all the rest takes to run.
        from sfbd.device import pick_device
        from sfbd.measures.classifier import balanced_accuracy, train_classifier

        classifier = train_classifier(
            images[self._taught],
            self._labels[self._taught],
            _CLASSIFIER_STEPS,
            device=pick_device(),
            progress=self._progress,
        )
        return balanced_accuracy(classifier.predict(images[self.tested]), self._labels[self.tested])


def detail_spectrum(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stripe widths in pixels, and the images' mean power at each, in their strongest colour.

    Noise of level σ has a power of σ² at every width.
    """
    height, width = images.shape[2:]
    # Without a taper, the jump between opposite edges would pass for fine detail.
    taper = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1])
    taper = (taper / np.sqrt(np.square(taper).mean())).astype(np.float32)
    spectra = np.fft.rfft2(taper * (images - images.mean((2, 3), keepdims=True)), norm="ortho")
    colours = spectra.transpose(2, 3, 1, 0)
    power = np.linalg.eigvalsh(colours @ colours.conj().mT)[..., -1] / len(images)
    side = max(height, width)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    rings, cycles = np.rint(frequency * side).astype(int).ravel(), np.arange(1, side // 2 + 1)
    totals = np.bincount(rings, power.ravel())
    return side / (2 * cycles), totals[cycles] / np.bincount(rings)[cycles]


def wiener(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """A Wiener filter fitted to the noisy images alone, as anyone who held them could make."""
    mean, axes = noisy.mean(), (1, 2, 3)
    spectra = np.fft.rfftn(noisy - mean, axes=axes, norm="ortho")
    power = np.mean(np.abs(spectra) ** 2, axis=0)
    spectra *= 1 - sigma**2 / np.maximum(power, sigma**2)
    return (np.fft.irfftn(spectra, noisy.shape[1:], axes, norm="ortho") + mean).clip(-1, 1)


def psnr(images: np.ndarray, originals: np.ndarray) -> float:
    """In decibels. The peak is 2, the width of the pixel scale."""
    return 10 * math.log10(4 / max(float(np.mean((images - originals) ** 2)), 1e-10))


def match_rate(noisy: np.ndarray, originals: np.ndarray) -> float:
    centre = originals.mean(axis=0)  # Keeps float32 precise enough for images that are alike.
    y, x = ((images - centre).reshape(len(images), -1) for images in (noisy, originals))
    nearest = np.argmin((x**2).sum(axis=1) - 2 * y @ x.T, axis=1)
    return float(np.mean(nearest == np.arange(len(x))))
