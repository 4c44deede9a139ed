"""Images on the wire."""

import math

import numpy as np

from sfbd.errors import SfbdError
from sfbd.v1.tensor_pb2 import Images

CHUNK_BYTES = 1 << 20
"""The size of one message of a long stream."""

_WIRE_TYPE = np.dtype("<f2")


def encode_images(images: np.ndarray) -> Images:
    return Images(shape=images.shape, data=images.astype(_WIRE_TYPE, copy=False).tobytes())


def decode_images(message: Images) -> np.ndarray:
    """Read-only float16, N x C x H x W, all finite."""
    shape = tuple(message.shape)
    if len(shape) != 4 or 0 in shape or math.prod(shape) * 2 != len(message.data):
        raise SfbdError(f"{len(message.data)} bytes are not images of shape {shape[:8]}")
    images = np.frombuffer(message.data, _WIRE_TYPE).reshape(shape)
    if not np.isfinite(images).all():
        raise SfbdError("the images hold NaN or infinity")
    return images
