"""DICOM as scanners write it, and volumes as slices."""

import shutil
from functools import partial

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from pydicom import uid

from data.samples import difference, photos, read, save_dicom
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset
from sfbd.data.importing import import_noisy
from sfbd.sources.source import open_source

RAMP = np.tile(np.arange(16, dtype=np.uint16) * 273, (16, 1))
LOSSLESS = partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12)


def tags(**values):
    dataset = pydicom.Dataset()
    dataset.update(values)
    return dataset


def volume():
    """Three views, each through eight slices that drift a little."""
    views = photos(3)[..., 0].repeat(8, axis=0) * 0.9
    return (views + np.arange(24)[:, None, None] % 8).astype(np.uint8)


@pytest.mark.parametrize(
    "packed",
    [
        (uid.JPEGLosslessSV1, LOSSLESS),
        (uid.JPEGLossless, partial(LOSSLESS, predictor=5)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEGExtended12Bit, partial(imagecodecs.jpeg8_encode, level=99, bitspersample=12)),
        (uid.JPEG2000Lossless, partial(imagecodecs.jpeg2k_encode, codecformat="j2k")),
    ],
)
def test_compressed_scans_of_any_suffix(tmp_path, packed):
    save_dicom(tmp_path / "in/i001.img", RAMP, packed=packed)
    archive = shutil.make_archive(tmp_path / "a", "gztar", tmp_path / "in")
    for source in (tmp_path / "in/i001.img", archive):
        assert difference(read(source, value_range=(0, 4095))[0, ..., 0], RAMP / 4095 * 255) < 1


def test_signed_lossless_jpeg_keeps_its_sign(tmp_path):
    packed = uid.JPEGLosslessSV1, lambda values: LOSSLESS(values.view("u2") & 0xFFF)
    save_dicom(tmp_path / "a.dcm", RAMP.astype("i2") - 2048, packed=packed)
    assert difference(read(tmp_path)[0, ..., 0], RAMP / 4095 * 255) < 1


@pytest.mark.parametrize("stated", [-2000, 63536])
def test_padding_is_black_and_sets_no_scale(tmp_path, stated):
    values = RAMP.astype("i2")
    values[-1, -1] = -2000
    rescale = {"RescaleSlope": 1, "RescaleIntercept": -1024}
    path = save_dicom(tmp_path / "a.dcm", values, bits=16, PixelPaddingValue=stated, **rescale)
    assert open_source(path).scales == {"integer": (-1024, 3071)}
    assert read(path)[0, -2:, -1, 0].tolist() == [255, 0]


def test_each_frame_gets_its_own_rescale_or_the_shared_one(tmp_path):
    def group(slope):
        rescale = tags(RescaleSlope=slope, RescaleIntercept=-1024)
        return tags(PixelValueTransformationSequence=[rescale])

    path = save_dicom(
        tmp_path / "a.dcm",
        np.stack([RAMP, RAMP // 3]),
        SharedFunctionalGroupsSequence=[group(1)],
        PerFrameFunctionalGroupsSequence=[tags(), group(3)],
    )
    assert open_source(path).scales == {"integer": (-1024, 3071)}
    assert difference(read(path)[..., 0], RAMP / 4095 * 255) < 1


def test_two_depths_both_reach_white(tmp_path):
    save_dicom(tmp_path / "a.dcm", RAMP)
    save_dicom(tmp_path / "b.dcm", RAMP // 273 * 4369, bits=16)
    assert difference(read(tmp_path)[..., 0], RAMP / 4095 * 255) < 1


def test_a_report_among_scans_is_no_damaged_image(tmp_path):
    scan = pydicom.dcmread(save_dicom(tmp_path / "in/a.dcm", RAMP))
    del scan.PixelData
    scan.SOPClassUID = uid.BasicTextSRStorage
    scan.save_as(tmp_path / "in/report.dcm", enforce_file_format=True)
    summary = corrupt(tmp_path / "in", tmp_path / "out", 0.2)
    assert (summary.skipped, summary.passed_over) == ({}, {"DICOM with no image": 1})


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_slices_are_upright_however_they_are_stored(tmp_path, name, kind):
    slices = photos(3, 8, 12)[..., 0]
    right_front_top = kind(slices[:, ::-1].transpose(2, 1, 0), np.eye(4))
    for turn in ([[0, 1], [1, 1], [2, 1]], [[0, -1], [1, -1], [2, 1]], [[1, -1], [0, 1], [2, 1]]):
        nibabel.save(right_front_top.as_reoriented(np.array(turn)), tmp_path / name)
        assert np.array_equal(read(tmp_path)[..., 0], slices)


def test_niftis_fourth_axis_is_channels_unless_it_is_plainly_time(tmp_path):
    for count, unit in ((4, "sec"), (12, None), (12, "sec")):
        scan = nibabel.Nifti1Image(photos(count).transpose(1, 2, 3, 0), np.eye(4))
        scan.header.set_xyzt_units("mm", unit)
        nibabel.save(scan, tmp_path / f"{count}{unit}.nii")
    for name, count in (("4sec", 4), ("12None", 12)):
        with pytest.raises(SfbdError, match=f"{count} channels.* fourth axis"):
            read(tmp_path / f"{name}.nii")
    assert len(read(tmp_path / "12sec.nii")) == 36


@pytest.mark.parametrize("form", ["tiff", "nifti", "frames", "series"])
def test_slices_that_repeat_their_neighbours_are_left_out_unless_asked_for(tmp_path, form):
    source = tmp_path / "in"
    source.mkdir()
    if form == "tiff":
        tifffile.imwrite(source / "a.tif", volume())
    elif form == "nifti":
        nibabel.save(nibabel.Nifti1Image(volume().T, np.eye(4)), source / "a.nii")
    elif form == "frames":
        save_dicom(source / "a.dcm", volume())
    else:
        for at, image in enumerate(volume()):
            save_dicom(
                source / f"{at * 5 % 24}.dcm", image, InstanceNumber=at, SeriesInstanceUID="1"
            )
    assert len(read(source)) == 24
    summary = corrupt(source, tmp_path / "safe", 0.2)
    assert summary.noisy == 3 and "which weakens the noise: 21 (" in str(summary)
    assert "too like a neighbour" in str(summary)
    assert corrupt(source, tmp_path / "asked", 0.2, every=4).noisy == 6


def test_a_volume_is_held_out_whole(tmp_path):
    for index, stack in enumerate(np.split(photos(20)[..., 0], 4)):
        tifffile.imwrite(tmp_path / f"{index}.tif", stack)
    corrupt(tmp_path, tmp_path / "out", 0.2, hold_out=0.3)
    held = read(tmp_path / "out-test.npz")
    assert any(np.array_equal(held, stack) for stack in np.split(photos(20)[..., :1], 4))


def test_a_noisy_stack_is_imported_whole(tmp_path):
    stack = np.random.default_rng(0).normal(0, 0.2, (16, 16, 16)).astype("f4")
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"mode": "grayscale"})
    import_noisy(tmp_path / "a.tif", tmp_path / "out", 0.2)
    assert len(open_dataset(tmp_path / "out").noisy) == 16
