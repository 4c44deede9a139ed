"""Pictures that are not what the user takes them for stop `corrupt`, which names a way on."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from data.samples import photos, read, save, save_all, stored_classes
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset

PHOTOS = photos(12, 32, 32)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_masks_among_pictures_are_known_by_their_values(tmp_path, out):
    source = save_all(tmp_path / "in", [*PHOTOS[..., 0], *(PHOTOS[:6, ..., 1] > 127)])
    with pytest.raises(SfbdError, match=r"second kind.* 6 of its 18 .*0012.png.*--allow-mixed"):
        corrupt(source, out, 0.2)
    assert corrupt(source, out, 0.2, allow_mixed=True).noisy == 18
    assert corrupt(PHOTOS[..., 0] > 127, tmp_path / "drawings", 0.2).noisy == 12


def test_sparse_spots_are_no_masks(out):
    rng, grid = np.random.default_rng(0), np.mgrid[:256, :256]
    spots = [
        255 * np.exp(-np.square(grid.T - at).sum(2) / 12) for at in rng.uniform(9, 247, (8, 2))
    ]
    images = np.concatenate([np.uint8(spots), photos(8, 256, 256)[..., 0]])
    assert corrupt(images, out, 0.2, dry_run=True).refusals == []


def test_one_short_name_makes_no_overlays_of_the_others(tmp_path, out):
    for at, image in enumerate(PHOTOS):
        save(tmp_path / f"in/cell{f'_day{at}' * bool(at)}.png", image)
    assert corrupt(tmp_path / "in", out, 0.2).noisy == 12


def test_overlays_are_known_by_their_names(tmp_path, out):
    for at, image in enumerate(PHOTOS[:6]):
        save(tmp_path / f"in/scan {at}.png", image)
        save(tmp_path / f"in/scan {at}_2.png", PHOTOS[6 + at])
    assert not corrupt(tmp_path / "in", out, 0.2, dry_run=True).refusals
    for at, image in enumerate(PHOTOS[:6]):
        save(tmp_path / f"in/scan {at}_overlay.jpg", image // 2)
    with pytest.raises(SfbdError, match="6 files are named as another with '_overlay' added"):
        corrupt(tmp_path / "in", out, 0.2)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_picture_in_two_classes_gets_neither_and_many_stop_it(tmp_path, out, suffix):
    save_all(tmp_path / "in/a", PHOTOS[:6])
    save_all(tmp_path / "in/b", PHOTOS[6:])
    save(tmp_path / f"in/b/first.{suffix}", PHOTOS[0], quality=95)
    summary = corrupt(tmp_path / "in", out, 0.05, labels=True)
    assert stored_classes(out, PHOTOS) == dict(enumerate([None, *"aaaaabbbbbb"]))
    assert f"no class: 1 (a/0000.png and b/first.{suffix})" in str(summary)
    for at in (1, 2, 3):
        save(tmp_path / f"in/b/x{at}.{suffix}", PHOTOS[at], quality=95)
    with pytest.raises(SfbdError, match=r"4 pictures .* two classes.*--allow-mixed"):
        corrupt(tmp_path / "in", tmp_path / "many", 0.05, labels=True)


def test_a_set_of_few_grey_levels_asks_for_its_range(out):
    scans = PHOTOS[..., 0].astype(np.uint16) * 8 + 31744
    for options in ({}, {"size": (32, 40), "fit": "pad"}):
        with pytest.raises(SfbdError, match=r"span only \d of 256.*--range, such as 31\d\d\d:33"):
            corrupt(scans, out, 0.2, **options)
    corrupt(scans, out, 0.01, value_range=(31744, 33791))
    assert open_dataset(out).noisy.std() > 0.2


def test_a_hot_pixel_does_not_flatten_a_set_in_silence(out):
    scans = photos(40)[..., 0].astype(np.uint16) * 16
    scans[:, 0, :2], scans[0, 5, 5] = (0, 4095), 65535
    with pytest.raises(SfbdError, match="such as 0:4095"):
        corrupt(scans, out, 0.2)


def test_a_loss_to_cropping_is_stated_and_a_large_one_needs_a_choice(out):
    assert "20% of a picture" in str(corrupt(photos(5, 16, 20), out, 0.2, size=16, dry_run=True))
    with pytest.raises(SfbdError, match=r"up to 50%, off 5 of the 5 .*--fit crop.*--fit pad"):
        corrupt(photos(5, 16, 32), out, 0.2, size=16)
    assert "at most 50%" in str(corrupt(photos(5, 16, 32), out, 0.2, size=16, fit="crop"))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.tuples(*[st.integers(1, 40)] * 4), st.sampled_from([np.uint8, np.uint16]))
def test_padding_keeps_the_whole_picture_in_its_proportions(sides, kind):
    white = np.full((1, 1, *sides[:2]), np.iinfo(kind).max, kind)
    [image] = read(white, size=sides[2:], fit="pad", layout="NCHW")[..., 0]
    shown = np.array([image.any(1).sum(), image.any(0).sum()])
    factor = min(np.divide(sides[2:], sides[:2]))
    assert image.shape == sides[2:] and set(image.flat) <= {0, 255}
    assert np.abs(shown - np.multiply(sides[:2], factor)).max() <= 1


def test_a_dry_runs_sheet_shows_each_class_as_stored_and_is_guarded(tmp_path, out):
    images = photos(6) // 4
    images[:3, 8:], images[3:, 8:], images[:, :2] = (200, 0, 90), (0, 200, 90), (90, 0, 200)
    save_all(tmp_path / "in/a", images[:3])
    save_all(tmp_path / "in/b", images[3:])

    def look(sheet, dry_run=True):
        options = {"labels": True, "masks": [(0, 0, 2, 16)], "dry_run": dry_run}
        return corrupt(tmp_path / "in", out, 0.2, sheet=tmp_path / sheet, **options)

    assert "shows originals" in str(look("look.png"))
    sheet = np.asarray(Image.open(tmp_path / "look.png"))
    first, second, masked = (
        np.argwhere((sheet == images[at]).all(2)) for at in ((0, 9, 0), (3, 9, 0), (0, 0, 0))
    )
    assert first[:, 0].max() < second[:, 0].min() and not len(masked)
    assert (tmp_path / "look.png").stat().st_mode & 0o777 == 0o600
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.safetensors").touch()
    places = {"look": "already exists", "in/x": "among", "out/x": "among", "model/x": "inside"}
    for place, cause in places.items():
        with pytest.raises(SfbdError, match=cause):
            look(f"{place}.png")
    with pytest.raises(SfbdError, match="goes with --dry-run"):
        look("other.png", dry_run=False)
