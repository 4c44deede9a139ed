"""DICOM files, decoded by pydicom. Only the pixels are kept."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfbd.data.readers.entries import Entry, NotAnImage, Picture, check_pixels
from sfbd.data.readers.extras import require

SUFFIXES = {".dcm", ".dicom", ".ima"}


@dataclass(frozen=True, slots=True)
class DicomEntry(Entry):
    content: Path | bytes
    certain: bool
    """False for a file with no suffix, as scanners write them, which may be anything."""

    def decode(self) -> Picture:
        pydicom = require("pydicom", "dicom", self.name)
        file = self.content if isinstance(self.content, Path) else io.BytesIO(self.content)
        try:
            scan = pydicom.dcmread(file)
        except pydicom.errors.InvalidDicomError:
            raise ValueError("it is not a DICOM file") if self.certain else NotAnImage from None
        if "Rows" not in scan:
            raise ValueError("it holds no image") if self.certain else NotAnImage
        check_pixels(self.name, scan.Rows, scan.Columns)
        if int(scan.get("NumberOfFrames") or 1) > 1:
            raise ValueError("it has several frames; save those you want as separate files")

        values = scan.pixel_array
        if scan.PhotometricInterpretation == "PALETTE COLOR":
            return Picture.of(pydicom.pixels.apply_color_lut(values, scan))
        if scan.PhotometricInterpretation == "MONOCHROME1":  # The lowest value is white.
            values = ~values if scan.PixelRepresentation else (1 << scan.BitsStored) - 1 - values
        rescaled = pydicom.pixels.apply_modality_lut(values, scan)
        if np.array_equal(rescaled, values):
            return Picture.of(values)
        return Picture(Picture.of(rescaled).values, "integer")
