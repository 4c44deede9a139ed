"""Folders and archives: what is found, what is passed over, and what is refused."""

import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from data.samples import encoded, nearest, photos, read, save, save_all
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset
from sfbd.sources.source import open_source

NAMES = ["cat/A.JPG", "cat/deep/er/b.jpeg", "cat/my café.png", "dog/c.PNG", "loose.png"]
CLUTTER = ["cat/._A.JPG", "__MACOSX/cat/A.JPG", ".DS_Store", "Thumbs.db", "notes.txt", "LICENSE"]


@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar"])
def test_images_are_found_and_labelled_and_clutter_is_passed_over(tmp_path, packing):
    source, originals = tmp_path / "in", photos(len(NAMES))
    for name, image in zip(NAMES, originals, strict=True):
        save(source / "wrapper" / name, image)
    for name in CLUTTER:
        path = source / "wrapper" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("not an image")
    if packing:
        source = shutil.make_archive(tmp_path / "packed", packing, source)

    summary = corrupt(source, tmp_path / "out", 0.05, label_level=1)
    dataset = open_dataset(tmp_path / "out")
    assert (summary.skipped, dataset.classes) == ({}, ("cat", "dog"))
    assert summary.passed_over[".txt"] == summary.passed_over["no suffix"] == 1
    labels = dict(zip(nearest(dataset.noisy, originals), dataset.noisy_labels, strict=True))
    assert labels == {0: 0, 1: 0, 2: 0, 3: 1, 4: -1}
    assert "Noisy images of no class: 1" in str(summary)


def test_linked_folders_are_read_once(tmp_path):
    save_all(tmp_path / "elsewhere", photos(2))
    source = save_all(tmp_path / "in", photos(1, seed=1))
    (source / "link").symlink_to(tmp_path / "elsewhere")
    (source / "loop").symlink_to(source)
    assert len(read(source)) == 3


def test_large_files_decoded_on_threads_keep_their_order(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (12, 64, 64, 3), np.uint8)
    images[::3] = photos(4, 64, 64) & 0xC0  # These compress well, and are decoded in place.
    assert np.array_equal(read(save_all(tmp_path, images)), images)


def test_a_member_past_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("big.png", b"0")
        archive.getinfo("big.png").file_size = 1 << 30
    member = tarfile.TarInfo("big.png")
    member.size = 1 << 30
    (tmp_path / "a.tar").write_bytes(member.tobuf())
    for name in ("a.zip", "a.tar"):
        with pytest.raises(SfbdError, match=r"big.png .* past the limit of 256 MiB"):
            open_source(tmp_path / name)


def test_a_damaged_zip_member_is_left_out(tmp_path):
    good, bad = (encoded(image) for image in photos(2))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("good.png", good)
        archive.writestr("bad.png", bad)
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(bad, bad[::-1]))
    summary = corrupt(tmp_path / "a.zip", tmp_path / "out", 0.2)
    assert (summary.noisy, list(summary.skipped)) == (1, ["bad.png"])


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar"])
def test_a_cut_archive_is_refused_wherever_it_is_cut(tmp_path, packing):
    source = save_all(tmp_path / "in", photos(12))
    path = tmp_path / shutil.make_archive(tmp_path / "packed", packing, source)
    whole = path.read_bytes()
    for length in range(0, len(whole.rstrip(b"\0")) - 16, 512):
        path.write_bytes(whole[:length])
        with pytest.raises(SfbdError, match="cannot read the archive"):
            read(path)


def test_sources_with_no_images_say_why(tmp_path):
    with pytest.raises(SfbdError, match="does not exist"):
        open_source(tmp_path / "missing")
    with pytest.raises(SfbdError, match=r"no readable image$"):
        open_source(tmp_path)
    (tmp_path / "a.txt").touch()
    with pytest.raises(SfbdError, match=r"only other files \(.txt\)"):
        open_source(tmp_path)
    with pytest.raises(SfbdError, match="is not a folder, an image"):
        open_source(tmp_path / "a.txt")
    (tmp_path / "b.heic").touch()
    with pytest.raises(SfbdError, match=r"b.heic: .* not supported"):
        open_source(tmp_path)
    corrupt(photos(1), tmp_path / "out", 0.2)
    with pytest.raises(SfbdError, match="is a dataset"):
        open_source(tmp_path / "out")
