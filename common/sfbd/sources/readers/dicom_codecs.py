"""A pydicom decoding plugin for the JPEG family, through imagecodecs.

Of pydicom's own, GDCM and Pillow refuse 12-bit JPEG, and pylibjpeg-libjpeg is under the GPL.
"""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

PLUGIN = "sfbd"

_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_SYNTAXES = (*_JPEG, *uid.JPEGLSTransferSyntaxes, uid.JPEG2000, uid.JPEG2000Lossless)
_SYNTAXES += (uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL)


def is_available(syntax: str) -> bool:
    return syntax in _SYNTAXES


def decode_frame(frame: bytes, runner: Any) -> bytes:
    """The samples as they are stored, interleaved. pydicom converts colours and signs."""
    if runner.transfer_syntax in _JPEG:
        space = "RGB" if runner.samples_per_pixel == 3 else None  # The same in and out: no change.
        values = imagecodecs.jpeg_decode(frame, colorspace=space, outcolorspace=space)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(frame)
    else:
        values = imagecodecs.jpeg2k_decode(frame)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # OpenJPEG undoes these.
            runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("planar_configuration", 0)
    return values.astype(runner.pixel_dtype).tobytes()


for _syntax in _SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))
