"""The pixel scale: 8-bit values from 0 to 255 are -1 to 1 everywhere inside the program."""

import numpy as np

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def to_unit(images: np.ndarray) -> np.ndarray:
    """8-bit images as float32 on [-1, 1]."""
    return images.astype(np.float32) / 127.5 - 1


def as_unit(images: np.ndarray) -> np.ndarray:
    """A float32 copy of images that are 8-bit, or on the pixel scale already."""
    return to_unit(images) if images.dtype == np.uint8 else images.astype(np.float32)


def to_bytes(images: np.ndarray) -> np.ndarray:
    """Images on [-1, 1] as uint8, rounded and clipped."""
    levels = np.add(images, 1, dtype=np.float32)
    levels *= 127.5
    return np.rint(levels, out=levels).clip(0, 255, out=levels).astype(np.uint8)


def brightness(images: np.ndarray) -> np.ndarray:
    """N x H x W, of N x C x H x W images."""
    flat = images.reshape(*images.shape[:2], -1)
    return (LUMA @ flat if images.shape[1] == 3 else flat).reshape(-1, *images.shape[2:])


def is_grey(images: np.ndarray) -> np.ndarray:
    """Marks those of N x C x H x W images that have three equal channels."""
    grey = (images[:, 1:, 0] == images[:, :1, 0]).all(axis=(1, 2)) & (images.shape[1] == 3)
    suspects = images[grey]  # The top row clears most.
    grey[grey] = (suspects[:, 1:] == suspects[:, :1]).all(axis=(1, 2, 3))
    return grey
