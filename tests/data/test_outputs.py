"""What sfbd writes loads whole, in sfbd and in other loaders, whatever the classes are called."""

import csv
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.samples import photos, read
from sfbd.output.images import Contents, write_images
from sfbd.sources.labels import image_classes
from sfbd.sources.source import open_source

SETS = [
    ["train", "test tube", "x_val2", "dev", "eval.zip", "metadata.csv"],
    ["None", "cat"],
    ["NA", "true"],
    ["01", "02"],
    ["1", "one"],
    ["=cmd", "-", "+", "@a", "a;=b"],
    ["__MACOSX", "CON", ".hidden", "../up", "बिल्ली", "बल्ल", "Zoë, <b>"],
    ["Cat", "cat", "[a, b]"],
]


def written(out, classes):
    labels = np.arange(len(classes)).repeat(2)
    images = photos(len(labels), 8, 8)
    contents = Contents(np.arange(len(labels)) % 2, labels, classes, in_class_folders=True)
    write_images(out, [images.transpose(0, 3, 1, 2) / 127.5 - 1], contents)
    return {image.tobytes(): classes[label] for image, label in zip(images, labels, strict=True)}


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    classes=st.sampled_from(SETS)
    | st.lists(
        st.text('aA1.,;"= -_e\n\té', min_size=1, max_size=4)
        | st.text(min_size=1, max_size=70).map(lambda name: unicodedata.normalize("NFC", name)),
        min_size=2,
        max_size=4,
        unique=True,
    ),
    name=st.sampled_from(["set", "set.npy", "set.npz"]),
)
def test_we_read_back_what_we_write_and_no_cell_is_a_formula(tmp_path_factory, classes, name):
    out = tmp_path_factory.mktemp("written") / name
    expected = written(out, classes)
    images = [image.tobytes() for image in read(out)]
    assert dict(zip(images, image_classes(open_source(out)), strict=True)) == expected
    for table in out.parent.rglob("*.csv"):
        for separator in ",;":
            rows = csv.reader(table.read_text("utf-8").splitlines(), delimiter=separator)
            assert not any(cell.startswith(tuple("=+-@\t")) for row in rows for cell in row)


@pytest.mark.parametrize("classes", SETS)
def test_hugging_face_and_torchvision_load_every_image(tmp_path, monkeypatch, classes):
    import datasets
    from torchvision.datasets import ImageFolder

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    expected = written(tmp_path / "set", classes)
    loaded = datasets.load_dataset(
        "imagefolder", data_dir=str(tmp_path / "set"), cache_dir=str(tmp_path / "cache")
    )
    assert list(loaded) == ["train"]
    assert {row["image"].tobytes(): row["label"] for row in loaded["train"]} == expected
    folder = ImageFolder(tmp_path / "set")
    pairs = {(expected[image.tobytes()], label) for image, label in folder}
    assert (len(folder), len(folder.classes), len(pairs)) == (len(expected), *[len(classes)] * 2)


def test_plain_names_keep_their_folders_and_a_csv_table(tmp_path):
    written(tmp_path / "set", ["बिल्ली", "T-shirt", "1.5 mg", "valve", "Zoë"])
    names = {path.name for path in (tmp_path / "set").iterdir()}
    assert names == {"बिल्ली", "T-shirt", "1.5 mg", "valve", "Zoë", "metadata.csv"}
    written(tmp_path / "windows", ["CON", "aux"])
    assert {path.name for path in (tmp_path / "windows").iterdir()} >= {"(CON)", "(aux)"}
