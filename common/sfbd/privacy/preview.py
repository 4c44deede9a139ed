"""What a noise level hides and what survives it, measured before any dataset is made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from sfbd.data.noise import Randomness, add_noise
from sfbd.data.pool import ImageSet
from sfbd.data.spectrum import cosines, fit_spectrum, wiener
from sfbd.device import pick_device
from sfbd.errors import SfbdError
from sfbd.measures.classifier import balanced_accuracy, train_classifier
from sfbd.measures.neighbours import Nearest
from sfbd.output.pictures import save_sheet
from sfbd.output.staging import new_output
from sfbd.pixels import to_bytes
from sfbd.sources.intake import digest
from sfbd.sources.labels import choose_classes, encode, read_labels
from sfbd.sources.source import Source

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
    """Of a classifier that learns from filtered images and is tested on others. Needs classes."""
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
        classes, taught, tested = _exam(labels)

        def accuracy(images: np.ndarray) -> float | None:
            if not classes:
                return None
            lesson = images[taught], labels[taught], _CLASSIFIER_STEPS
            classifier = train_classifier(*lesson, device=pick_device(), progress=source.progress)
            return balanced_accuracy(classifier.predict(images[tested]), labels[tested])

        shown = min(_SHOWN, _SHOWN_WIDTH // source.shape[2])
        rows = {"PRIVATE: originals": to_bytes(originals[:shown])}
        widths, powers = detail_spectrum(originals)
        levels = []
        for sigma in sigmas:
            noisy = add_noise(originals, sigma, Randomness())
            denoised, surviving = _filtered(noisy, sigma), widths[powers > sigma**2]
            nearest = Nearest(noisy, 1)
            nearest.add(originals)
            level = Level(
                sigma=sigma,
                noisy_psnr=psnr(noisy, originals),
                denoised_psnr=psnr(denoised, originals),
                finest_detail=float(surviving.min()) if len(surviving) else None,
                accuracy=accuracy(denoised),
                match_rate=float(np.mean(nearest.indices[:, 0] == np.arange(len(noisy)))),
            )
            levels.append(level)
            rows[f"σ = {sigma:g}: {level.noisy_psnr:z.1f} dB"] = to_bytes(noisy[:shown])
            filtered = f"σ = {sigma:g} after a simple filter: {level.denoised_psnr:z.1f} dB"
            rows[filtered] = to_bytes(denoised[:shown])
        save_sheet(staged, rows)
        return Preview(len(originals), classes, len(tested), accuracy(originals), levels)


def _sample(source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Distinct random images in random order, and their labels. Always the same ones."""
    classes, sample = read_labels(source).names, source.sample(_SAMPLE_IMAGES, _SAMPLE_VALUES)
    items = {digest(item.pixels): item for item in sample}.values()
    if not items:
        raise SfbdError(f"{source.name} is damaged: none of its images can be read")
    names = [classes[item.position] for item in items]
    return np.array([item.pixels for item in items]), encode(names, choose_classes(names))


def _exam(labels: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """How many classes are large enough, their rows to learn from, and the quarter to test on."""
    large = np.flatnonzero(np.bincount(labels + 1)[1:] >= _SMALLEST_CLASS)
    classes = len(large) if len(large) > 1 else 0
    rows = np.flatnonzero(np.isin(labels, large[:classes]))
    rows = rows[labels[rows].argsort(kind="stable")]
    return classes, np.delete(rows, np.s_[::4]), rows[::4]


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


def _filtered(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """By the filter that a model starts from. Anyone who held the noisy images could fit it."""
    colours, mean, variance = fit_spectrum(ImageSet.of(noisy, np.full(len(noisy), -1), sigma))
    basis = colours, cosines(noisy.shape[2]), cosines(noisy.shape[3])
    centred = wiener(torch.from_numpy(noisy) - mean, sigma, variance, basis)[0]
    return (mean + centred).clamp(-1, 1).numpy()


def psnr(images: np.ndarray, originals: np.ndarray) -> float:
    """In decibels. The peak is 2, the width of the pixel scale."""
    return 10 * math.log10(4 / max(float(np.mean((images - originals) ** 2)), 1e-10))
