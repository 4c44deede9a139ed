"""Arrays give the same images in every layout and range, or ask which is meant."""

import numpy as np
import pytest

from data.samples import photos, read
from sfbd import SfbdError, corrupt

IMAGES = photos(5, 8, 12)
IMAGES[0, 0, :2] = [[0] * 3, [255] * 3]

LAYOUTS = {
    "NHW": (IMAGES[..., 0], IMAGES[..., :1]),
    "NHW1": (IMAGES[..., :1], IMAGES[..., :1]),
    "NHWC": (IMAGES, IMAGES),
    "NCHW": (IMAGES.transpose(0, 3, 1, 2), IMAGES),
    "column-major": (np.asfortranarray(IMAGES), IMAGES),
}
VALUES = {
    "uint8": lambda a: a,
    "int64": lambda a: a.astype(np.int64),
    "0:1": lambda a: a / 255,
    "-1:1": lambda a: (a / 127.5 - 1).astype(np.float16),
    "0:255": lambda a: a.astype(">f4"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("values", VALUES)
def test_layouts_and_ranges_agree(tmp_path, layout, values):
    stored, expected = LAYOUTS[layout]
    array = VALUES[values](stored)
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", array)
    for source in (array, tmp_path / "a.npy", tmp_path / "a.npz"):
        assert np.array_equal(read(source), expected)


@pytest.mark.parametrize("shape", [(2, 3, 8, 3), (8, 8, 3), (2, 5, 8, 8), (2, 64), (2, 0, 8)])
def test_a_doubtful_layout_names_the_option(shape):
    with pytest.raises(SfbdError, match="--layout"):
        read(np.zeros(shape, np.uint8))


def test_other_numbers_of_channels_are_named():
    with pytest.raises(SfbdError, match="with 4 channels"):
        read(np.zeros((2, 8, 8, 4), np.uint8))


def test_a_stated_layout_settles_it():
    array = photos(2, 3, 8)
    assert np.array_equal(read(array, layout="NHWC"), array)
    assert np.array_equal(read(array, layout="nchw"), array.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("extent", [(-2.1, 2.6), (-0.02, 0.99), (0, 1.03), (0, 16), (0, 4095)])
def test_a_doubtful_float_range_names_the_option(extent):
    array = extent[0] + IMAGES / 255 * (extent[1] - extent[0])
    with pytest.raises(SfbdError, match="--range"):
        read(array)
    assert np.array_equal(read(array, value_range=extent), IMAGES)


def test_rounding_past_the_end_of_a_range_is_forgiven():
    assert np.array_equal(read(IMAGES / 255 * 1.0000001 - 1e-8), IMAGES)


def test_an_image_with_nan_is_left_out(tmp_path):
    array = IMAGES / 255
    array[2, 0, 0, 0] = np.nan
    summary = corrupt(array, tmp_path / "out", 0.2)
    assert (summary.noisy, list(summary.skipped)) == (4, ["array[2]"])


def test_npz_labels_and_key(tmp_path):
    np.savez(tmp_path / "a.npz", scans=IMAGES, masks=IMAGES[:2], labels=[7, 7, 3, 3, 3])
    with pytest.raises(SfbdError, match=r"scans, masks, labels.*--key"):
        read(tmp_path / "a.npz")
    summary = corrupt(tmp_path / "a.npz", tmp_path / "out", 0.2, key="scans")
    assert (summary.noisy, summary.classes) == (5, ("3", "7"))


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_pickled_and_cut_files_are_refused(tmp_path, name):
    path, write = tmp_path / name, np.save if name == "a.npy" else np.savez
    write(path, IMAGES.astype(object))
    with pytest.raises(SfbdError, match="object"):
        read(path)
    write(path, IMAGES)
    whole = path.read_bytes()
    for length in (0, 20, len(whole) - 100):
        path.write_bytes(whole[:length])
        with pytest.raises(SfbdError, match="cannot read"):
            read(path)
