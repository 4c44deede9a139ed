"""Writing that recurs in one place stops `corrupt`, and nothing natural does."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from data.samples import photos, read, save_dicom
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset
from sfbd.data.demo import demo_images

CLOTHES, NAMES = demo_images()


def stamped(images, rows, size=9, at=(3, 2), ink=255, upright=False):
    """N x H x W x C images with a name in `rows`, and where its ink is."""
    layer = Image.new("L", images.shape[2:0:-1])
    ImageDraw.Draw(layer).text(at, "J. Doe", fill=255, font=ImageFont.load_default(size))
    cover = np.asarray(layer).T if upright else np.asarray(layer)
    marked = images.copy()
    marked[rows] = images[rows] + (ink - images[rows].astype(float)) * cover[..., None] / 255
    return marked, cover > 0


@pytest.mark.parametrize(
    ("side", "options"),
    [
        (32, {}),
        (32, {"upright": True}),
        (64, {"at": (18, 40), "ink": 0}),
        (128, {"size": 30, "at": (20, 60)}),
    ],
)
def test_a_name_in_a_quarter_of_a_set_is_found_and_the_offered_mask_hides_it(
    tmp_path, side, options
):
    images, ink = stamped(photos(100, side, side), np.s_[::4], **options)
    with pytest.raises(SfbdError, match=r"sharp mark.* --mask \d+,\d+,\d+,\d+, or .*--allow-marks"):
        corrupt(images, tmp_path / "out", 0.2)
    assert not any(tmp_path.iterdir())
    [mark] = corrupt(images, tmp_path / "out", 0.2, dry_run=True).marks
    top, left, bottom, right = mark.box
    assert (bottom - top) * (right - left) < side**2 / 2
    corrupt(images, tmp_path / "out", 0.01, masks=[mark.box], keep_clean=2, hold_out=0.1)
    dataset = open_dataset(tmp_path / "out")
    assert dataset.noisy[..., ink].max() < -0.9 and dataset.clean[..., ink].max() == -1
    assert not read(tmp_path / "out-test.npz")[:, ink].any()


def test_a_name_in_one_small_class_is_found_and_can_be_allowed(tmp_path):
    names = ["rare"] * 15 + NAMES[15:1000]
    images, _ = stamped(CLOTHES[:1000].transpose(0, 2, 3, 1), np.s_[:15], size=8, at=(1, 9))
    with pytest.raises(SfbdError, match=r"sharp mark.*in the class rare"):
        corrupt(images, tmp_path, 0.2, labels=names)
    assert corrupt(images, tmp_path, 0.2, labels=names, allow_marks=True).noisy > 990


def test_the_clean_images_are_searched_too(tmp_path):
    clean, _ = stamped(photos(20, 32, 32, seed=1), np.s_[:])
    with pytest.raises(SfbdError, match="sharp mark"):
        corrupt(photos(5, 32, 32), tmp_path, 0.2, clean=clean)


@pytest.mark.parametrize("size", [14, 20, 28])
def test_aligned_clothes_raise_no_alarm(tmp_path, size):
    assert corrupt(CLOTHES, tmp_path, 0.2, labels=NAMES, size=size, dry_run=True).refusals == []


@pytest.mark.parametrize("size", [32, 64, 128])
def test_a_round_border_and_a_wandering_side_marker_raise_no_alarm(tmp_path, size):
    rows, columns = np.mgrid[:128, :128]
    images = photos(60, 128, 128) * (np.hypot(rows - 62, columns - 67) < 58)[..., None]
    for image, at in zip(images, np.random.default_rng(0).integers(2, 8, (60, 2)), strict=True):
        layer = Image.fromarray(image)
        ImageDraw.Draw(layer).text(tuple(at), "R", fill="white", font=ImageFont.load_default(10))
        image[:] = layer
    assert corrupt(images, tmp_path, 0.2, size=size, dry_run=True).refusals == []


@pytest.mark.parametrize("way_on", [{"masks": [(0, 0, 4, 16)]}, {"allow_marks": True}])
def test_dicoms_flag_for_burned_in_text_is_heeded(tmp_path, way_on):
    for at, (image, flag) in enumerate(zip(photos(3), ["NO", "YES", ""], strict=True)):
        save_dicom(tmp_path / f"in/{at}.dcm", image, "RGB", BurnedInAnnotation=flag)
    with pytest.raises(SfbdError, match=r"1 images .* burned in \(1.dcm\).*--mask"):
        corrupt(tmp_path / "in", tmp_path / "out", 0.2)
    assert corrupt(tmp_path / "in", tmp_path / "out", 0.2, **way_on).noisy == 3
