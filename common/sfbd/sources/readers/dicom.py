"""DICOM files, decoded by pydicom. Only the pixels are kept."""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sfbd.sources.entries import NotAnImage, Notes, Picture, as_file, require
from sfbd.sources.readers.stacks import Outline, Stack

SUFFIXES = {".dcm", ".dicom", ".ima"}
PREAMBLE_BYTES = 132

_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def has_preamble(start: bytes) -> bool:
    """Whether a file of any name is DICOM, by its first bytes."""
    from pydicom.filereader import read_preamble

    return read_preamble(io.BytesIO(start), force=True) is not None


class DicomStack(Stack):
    _scan: Any = None

    def outline(self) -> Outline:
        self._scan = scan = self._read()
        try:
            frames = int(scan.get("NumberOfFrames") or 1)
        except ValueError:
            raise ValueError(f"its number of frames is {scan.NumberOfFrames!r}") from None
        self._check_size(frames, scan.Rows, scan.Columns, scan.get("SamplesPerPixel") or 1)
        patient, series, burned_in = (
            str(scan.get(name) or "").strip() or None
            for name in ("PatientID", "SeriesInstanceUID", "BurnedInAnnotation")
        )
        return Outline(frames, notes=Notes(patient, series, str(burned_in).upper() == "YES"))

    def _read(self) -> Any:
        pydicom = require("pydicom", "dicom", self.name)
        # Old scanners write no preamble.
        scan = pydicom.dcmread(as_file(self._content), force=True)
        if not any(name in scan for name in _PIXELS):
            kind = scan.file_meta.get("MediaStorageSOPClassUID") or scan.get("SOPClassUID")
            if not kind:
                raise ValueError("it is not DICOM, or has no DICOM header")
            if "Image Storage" in kind.name:
                raise ValueError("its pixels are missing")
            raise NotAnImage("DICOM with no image")
        if not scan.get("Rows") or not scan.get("Columns"):
            raise ValueError("it does not state its rows and columns")
        if not scan.file_meta.get("TransferSyntaxUID"):
            implicit, little = scan.original_encoding
            explicit = "ExplicitVRLittleEndian" if little else "ExplicitVRBigEndian"
            syntax = "ImplicitVRLittleEndian" if implicit else explicit
            scan.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
        return scan

    def _load(self) -> Callable[[int], Picture]:
        scan = self._read() if self._scan is None else self._scan
        from pydicom.pixels import pixel_array

        from sfbd.sources.readers.dicom_codecs import PLUGIN, is_available

        plugin = PLUGIN if is_available(scan.file_meta.TransferSyntaxUID) else ""
        frames = pixel_array(scan, decoding_plugin=plugin)
        frames = frames.reshape(-1, scan.Rows, scan.Columns, scan.SamplesPerPixel)
        series = scan.get("SeriesInstanceUID")  # Most volumes come as one file a slice.
        place = (str(series), int(scan.get("InstanceNumber") or 0)) if series else None
        return lambda index: replace(_interpret(scan, frames[index], index), place=place)


def _interpret(scan: Any, stored: np.ndarray, index: int) -> Picture:
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return Picture.of(apply_color_lut(stored[..., 0], scan)[..., :3])
    if stored.dtype.kind == "f":
        return Picture.of(stored)

    values, bits = stored, scan.BitsStored
    if scan.PhotometricInterpretation == "MONOCHROME1":  # The lowest value is white.
        values = ~values if scan.PixelRepresentation else (1 << bits) - 1 - values
    rescaled = values
    if scan.SamplesPerPixel == 1 and (rescale := _rescale_of(scan, index)):
        rescaled = apply_modality_lut(values, rescale)
    inside = _inside(scan, stored)
    if scan.get("Modality") == "CT" or not np.array_equal(rescaled, values):
        kind = "integer"  # Physical units, whatever the depth.
    elif bits > 8 or scan.PixelRepresentation:
        kind = f"{bits}-bit" if bits > 8 else "integer"
    else:
        values = values if inside is None else values * inside
        return Picture(np.rint(values * (255 / ((1 << bits) - 1))).astype(np.uint8))
    return Picture(rescaled if kind == "integer" else values, kind, inside, background=-1)


def _rescale_of(scan: Any, index: int) -> Any:
    """The tags that give a frame's units: its own, those of all frames, or the file's."""
    groups = [
        *(scan.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1],
        *(scan.get("SharedFunctionalGroupsSequence") or []),
    ]
    found = [tags for g in groups for tags in g.get("PixelValueTransformationSequence") or []]
    for tags in (*found, scan):
        stated = tags.get("RescaleSlope") and tags.get("RescaleIntercept") not in (None, "")
        if stated or tags.get("ModalityLUTSequence"):
            return tags
    return None


def _inside(scan: Any, stored: np.ndarray) -> np.ndarray | None:
    """False where the scanner padded the image."""
    ends = [scan.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if ends[0] is None or scan.SamplesPerPixel != 1:
        return None
    # The cast gives the right sign to a value whose tag was written as unsigned.
    padding = np.array([end for end in ends if end is not None]).astype(stored.dtype)
    return (stored < padding.min()) | (stored > padding.max())
