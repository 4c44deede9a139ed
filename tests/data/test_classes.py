"""Classes as people store them, and splits, which are never merged or taken for classes."""

import io
import json
import re
import shutil
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from data.samples import encoded, photos, read, save, save_all, stored_classes
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset
from sfbd.sources.labels import image_classes
from sfbd.sources.source import open_source

PHOTOS = photos(12)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def folders(root, names, start=0):
    for index, name in enumerate(names.split(), start):
        save(root / name / f"{index}.png", PHOTOS[index])
    return root


def shard(path, indices):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for index in indices:
            for suffix, data in (("png", encoded(PHOTOS[index])), ("cls", b"%d\n" % (index % 2))):
                member = tarfile.TarInfo(f"{index}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("white/lympho white/mono platelet .", {0: "lympho", 1: "mono", 2: "platelet", 3: None}),
        ("lab/cat/images lab/dog/images", {0: "cat", 1: "dog"}),
        ("Train/cat Train/dog valid/cat test/dog", {0: "cat", 1: "dog"}),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/a seg_pred", {0: "a", 1: "b"}),
        ("cat/train dog/train cat/test dog/test", {0: "cat", 1: "dog"}),
        ("bus train test_tube", {0: "bus", 1: "train", 2: "test_tube"}),
    ],
)
def test_folder_layouts(tmp_path, out, names, expected):
    summary = corrupt(folders(tmp_path / "in", names), out, 0.05, labels=True)
    assert stored_classes(out, PHOTOS) == expected
    named = re.search(r"Splits left out.*\btest\b", str(summary))
    assert bool(named) == (len(expected) < len(names.split()))


def test_another_split_can_be_chosen_and_is_still_no_class(tmp_path):
    source = folders(tmp_path, "train/cat train/dog test/cat val/dog")
    assert np.array_equal(read(source, split="test"), PHOTOS[2:3])
    assert image_classes(open_source(source, split="all")) == ["cat", "cat", "dog", "dog"]
    shutil.rmtree(source / "train")
    with pytest.raises(SfbdError, match=r"no train split, only test and val.*--split"):
        open_source(source)


def test_two_readings_are_named_and_a_level_chooses(tmp_path, out):
    source = folders(tmp_path / "in", "cat/left cat/right dog/left")
    with pytest.raises(SfbdError, match=r"\(cat, dog\) .* \(left, right\).*--label-level 1 or 2"):
        corrupt(source, out, 0.05, labels=True)
    corrupt(source, out, 0.05, label_level=2)
    assert stored_classes(out, PHOTOS) == {0: "left", 1: "right", 2: "left"}


def test_folder_names_are_taken_unasked_only_if_they_are_public(tmp_path, out):
    source = folders(tmp_path / "in", "Doe Roe")
    for clean in (None, PHOTOS[5:], folders(tmp_path / "part", "Doe", 2)):
        with pytest.raises(SfbdError, match=r"\(Doe, Roe\).*--labels.*--no-labels"):
            corrupt(source, out, 0.2, clean=clean)
    corrupt(source, out, 0.2, clean=folders(tmp_path / "public", "group/Doe other/Roe", 2))
    assert sorted(open_dataset(out).clean_labels) == [0, 1]


def test_clean_classes_must_be_the_private_ones(tmp_path, out):
    source, clean = folders(tmp_path / "in", "cat dog"), folders(tmp_path / "clean", "Cat dog", 2)
    with pytest.raises(SfbdError, match=r"classes \(Cat\) that the private ones lack \(cat, dog\)"):
        corrupt(source, out, 0.2, clean=clean, labels=True)
    with pytest.raises(SfbdError, match="they have none"):
        corrupt(PHOTOS[5:], out, 0.2, clean=clean)
    summary = corrupt(source, out, 0.2, clean=PHOTOS[5:7], labels=True)
    assert "Clean images of no class: 2" in str(summary)


def test_none_is_no_class(out):
    corrupt(PHOTOS[:3], out, 0.05, labels=["a", None, "b"])
    assert stored_classes(out, PHOTOS) == {0: "a", 1: None, 2: "b"}


def test_edm_labels_go_before_its_numbered_folders(tmp_path, out):
    source = folders(tmp_path / "in", "00000 00000 00001")
    pairs = [["00001/2.png", 7], ["00000/0.png", 7], ["00000/1.png", 3]]
    (source / "dataset.json").write_text(json.dumps({"labels": pairs}))
    corrupt(shutil.make_archive(tmp_path / "edm", "zip", source), out, 0.05)
    assert stored_classes(out, PHOTOS) == {0: "7", 1: "3", 2: "7"}
    (source / "dataset.json").write_text('{"labels": null}')
    assert image_classes(open_source(source)) == [None] * 3
    (source / "metadata.csv").write_text("file_name,label\n0.png,a\n")
    with pytest.raises(SfbdError, match=r"from metadata.csv or from dataset.json"):
        image_classes(open_source(source))


def test_webdataset_shards_are_read_by_split_and_a_stray_hides_nothing(tmp_path, out):
    for name, indices in {"train-0": [0, 1], "train-1": [2, 3], "test-0": [4]}.items():
        shard(tmp_path / f"in/{name}.tar", indices)
    save(tmp_path / "in/banner.png", PHOTOS[5])
    summary = corrupt(tmp_path / "in", out, 0.05)
    assert stored_classes(out, PHOTOS) == {0: "0", 1: "1", 2: "0", 3: "1"}
    assert "Splits left out (--split chooses): test" in summary.notes
    assert summary.passed_over == {".png": 1}
    save_all(tmp_path / "in/more", PHOTOS[6:8])
    with pytest.raises(SfbdError, match="both 3 image files and 5 images in archives"):
        open_source(tmp_path / "in")


@pytest.mark.parametrize(("names", "expected"), [("a b", ["a", "b"]), ("s-0 s-1", [None] * 2)])
def test_archives_are_classes_unless_they_are_numbered(tmp_path, names, expected):
    for index, name in enumerate(names.split()):
        shutil.make_archive(tmp_path / "in" / name, "zip", folders(tmp_path / name, ".", index))
    assert image_classes(open_source(tmp_path / "in")) == expected


def test_parquet_shards_are_read_by_split_and_hide_no_images(tmp_path):
    for split, images in (("train", PHOTOS[:3]), ("test", PHOTOS[3:4])):
        table = pyarrow.table({"image": [{"bytes": encoded(image)} for image in images]})
        pyarrow.parquet.write_table(table, tmp_path / f"{split}-00000-of-00001.parquet")
    save(tmp_path / "banner.png", PHOTOS[5])
    assert np.array_equal(read(tmp_path), PHOTOS[:3])
    source = save_all(tmp_path / "loose", PHOTOS[:2])
    pyarrow.parquet.write_table(pyarrow.table({"age": range(9)}), source / "notes.parquet")
    assert np.array_equal(read(source), PHOTOS[:2])


@pytest.mark.parametrize("keys", ["{}_images {}_labels", "x_{} y_{}"])
def test_npz_labels_are_those_beside_the_split(tmp_path, keys):
    parts = {"train": (PHOTOS[:2], [[1], [0]]), "test": (PHOTOS[2:4], [[5], [6]])}
    arrays = {
        key.format(split): array
        for split, pair in parts.items()
        for key, array in zip(keys.split(), pair, strict=True)
    }
    np.savez(tmp_path / "a.npz", **arrays)
    assert image_classes(open_source(tmp_path / "a.npz")) == ["1", "0"]
    assert image_classes(open_source(tmp_path, split="test")) == ["5", "6"]


def test_samples_read_back_with_their_class_names(tmp_path):
    names = ["T-shirt/top", "bag"]
    np.savez(tmp_path / "a.npz", images=PHOTOS[:3], labels=[1, -1, 0], classes=names)
    assert image_classes(open_source(tmp_path / "a.npz")) == ["bag", None, "T-shirt/top"]
    source = folders(tmp_path / "in", "T-shirt_top bag bag")
    (source / "metadata.csv").write_text(
        "file_name,label\nT-shirt_top/0.png,T-shirt/top\nbag/1.png,bag\nbag/2.png,bag\n"
    )
    (source / "bag/1.png").write_bytes(encoded(PHOTOS[1])[:-200])
    assert image_classes(open_source(source)) == names


def test_samples_of_classes_named_like_splits_read_back_on_request(tmp_path):
    source = folders(tmp_path, "control test")
    (source / "metadata.csv").write_text("file_name,label\n0.png,control\n1.png,test\n")
    assert image_classes(open_source(source, split="all")) == ["control", "test"]
