"""What a noise level hides, measured on a sample before any dataset is made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfbd.data.assembly import digest
from sfbd.data.noise import Randomness, add_noise
from sfbd.data.pixels import to_bytes
from sfbd.data.sources import Source
from sfbd.output.pictures import save_sheet

_SHOWN = 12
_SHOWN_WIDTH = 1300


@dataclass(frozen=True)
class Level:
    sigma: float
    noisy_psnr: float
    denoised_psnr: float
    match_rate: float
    """The share of noisy images whose nearest original in the sample is their own."""


@dataclass(frozen=True)
class Preview:
    images: int
    """The size of the sample."""
    levels: list[Level]


def preview(source: Source, sigmas: Sequence[float], picture: Path) -> Preview:
    """Measure each σ, and save a private sheet of original, noisy and denoised images."""
    originals = np.array(list({digest(x): x for x in source.sample(1000, 1 << 24)}.values()))
    shown = min(_SHOWN, _SHOWN_WIDTH // source.shape[2])
    rows = {"Originals": to_bytes(originals[:shown])}
    levels = []
    for sigma in sigmas:
        noisy = add_noise(originals, sigma, Randomness())
        denoised = wiener(noisy, sigma)
        level = Level(
            sigma, psnr(noisy, originals), psnr(denoised, originals), match_rate(noisy, originals)
        )
        levels.append(level)
        matched = f"{level.match_rate:.1%} of {len(originals):,} matched back to their original"
        rows[f"σ = {sigma:g}: {level.noisy_psnr:.1f} dB, {matched}"] = to_bytes(noisy[:shown])
        rows[f"σ = {sigma:g} after a simple filter: {level.denoised_psnr:.1f} dB"] = to_bytes(
            denoised[:shown]
        )
    picture.parent.mkdir(parents=True, exist_ok=True)
    picture.touch(0o600)
    picture.chmod(0o600)
    save_sheet(picture, rows)
    return Preview(len(originals), levels)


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
