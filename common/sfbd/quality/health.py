"""Signs of grain or smoothing that need no original image."""

import numpy as np

_FINE_CYCLES_PER_PIXEL = 0.25


def fine_power(images: np.ndarray) -> tuple[float, int]:
    """The mean power above half the highest frequency, and the number of terms in that mean.

    White noise of level σ has a power of σ² at every frequency.
    """
    height, width = images.shape[2:]
    fine = (
        np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) >= _FINE_CYCLES_PER_PIXEL
    )
    spectrum = np.fft.rfft2(images.astype(np.float32), norm="ortho")[:, :, fine]
    return float(np.square(np.abs(spectrum)).sum()) / max(spectrum.size, 1), max(spectrum.size, 1)


class Drift:
    """Fine detail in denoised images, against what the noisy ones imply: theirs minus σ²."""

    def __init__(self, noisy: np.ndarray, sigmas: np.ndarray) -> None:
        power, terms = fine_power(noisy)
        self._expected = power - float(np.square(sigmas).mean())
        # Where the noise drowns the detail, the estimate's own error must not look like drift.
        self._unit = max(self._expected, 10 * power / terms**0.5, 1e-12)

    def of(self, denoised: np.ndarray) -> float:
        """0 is right. +0.5 is half too much fine detail, or grain; -0.5 is half too little."""
        return (fine_power(denoised)[0] - self._expected) / self._unit
