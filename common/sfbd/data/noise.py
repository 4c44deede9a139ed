"""Noise that cannot be replayed: every draw is made of bytes from the operating system."""

import os

import numpy as np

from sfbd.errors import SfbdError
from sfbd.limits import MAX_SIGMA, MIN_SIGMA
from sfbd.pixels import is_grey

GRID = 2.0**-10
"""Noisy values are multiples of this. Near zero, float16 is fine enough to show how the float32
sum was rounded, which depends on the original value; a coarser, fixed grid erases that."""


def check_sigma(sigma: float) -> None:
    """Refuse a noise level that is out of range, most likely because it is on another scale."""
    if MIN_SIGMA <= sigma <= MAX_SIGMA:
        return
    hint = f"; {sigma:g} on the 0-255 scale is {sigma / 127.5:.3g}" if 1 < sigma <= 510 else ""
    raise SfbdError(
        f"σ must be from {MIN_SIGMA:g} to {MAX_SIGMA:g} on the pixel scale [-1, 1], "
        f"not {sigma:g}{hint}"
    )


class Randomness:
    """Secure random draws or, given a seed, repeatable ones that protect nothing."""

    def __init__(self, insecure_seed: int | None = None) -> None:
        if insecure_seed is not None and insecure_seed < 0:
            raise SfbdError(f"--insecure-seed must be 0 or more, not {insecure_seed}")
        self.insecure_seed = insecure_seed
        self._bytes = (
            os.urandom if insecure_seed is None else np.random.default_rng(insecure_seed).bytes
        )

    def permutation(self, count: int) -> np.ndarray:
        return np.frombuffer(self._bytes(8 * count), "<u8").argsort()

    def renumbered(self, people: np.ndarray) -> np.ndarray:
        """From 0 up, in an order that tells nothing of the old numbers."""
        distinct, index = np.unique(people, return_inverse=True)
        return self.permutation(len(distinct))[index]

    def normal(self, count: int) -> np.ndarray:
        """Standard normal float32 values by Box-Muller, from 32 fresh bits each."""
        pairs = (count + 1) // 2
        bits = np.frombuffer(self._bytes(8 * pairs), "<u4").reshape(2, pairs)
        uniform = (bits.astype(np.float32) + 0.5) * 2.0**-32
        radius, angle = np.sqrt(-2 * np.log(uniform[0])), 2 * np.pi * uniform[1]
        return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count]


def add_noise(
    images: np.ndarray, sigma: float, randomness: Randomness, grey_once: bool = True
) -> np.ndarray:
    """y = x + σ ε, unclipped, for N x C x H x W images.

    A grey image gets one draw for its three channels, since three could be averaged to σ / √3.
    """
    noise = randomness.normal(images.size).reshape(images.shape)
    if grey_once:
        grey = is_grey(images)
        noise[grey] = noise[grey, :1]
    noise *= sigma
    noise += images
    noise /= GRID
    np.rint(noise, out=noise)
    noise *= GRID
    return noise
