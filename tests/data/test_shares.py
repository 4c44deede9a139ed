"""From one folder to a dataset, a clean set and a test set."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.samples import nearest, photos, read, save_all
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset, reading_options
from sfbd.data.shares import evenly_first, held_out
from sfbd.pixels import to_bytes
from sfbd.sources.labels import image_classes
from sfbd.sources.source import open_source

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def test_the_three_sets_share_no_image_and_the_test_set_no_patient(tmp_path):
    images, names = photos(40), ["rare"] * 8 + ["common"] * 32
    source, out = save_all(tmp_path / "in", images), tmp_path / "out"
    rows = [f"{at:04}.png,{name},patient{at // 2}" for at, name in enumerate(names)]
    (source / "metadata.csv").write_text("\n".join(["file_name,label,Patient", *rows]))
    corrupt(source, out, 0.05, keep_clean=4, hold_out=0.25, group="patient")

    dataset, test = open_dataset(out), open_source(tmp_path / "out-test.npz")
    held = nearest([item.pixels for item in test.items()], images)
    assert sorted(held + nearest([*dataset.noisy, *dataset.clean], images)) == list(range(40))
    assert image_classes(test) == [names[at] for at in held]
    assert Counter(image_classes(test)) == {"rare": 2, "common": 8}
    assert all(at ^ 1 in held for at in held)
    assert sorted(dataset.clean_labels) == [0, 0, 1, 1]
    assert (tmp_path / "out-test.npz").stat().st_mode & 0o777 == 0o600
    assert not any(b"patient" in file.read_bytes() for file in out.iterdir())


def test_the_test_set_lies_outside_the_dataset_and_overwrites_nothing(tmp_path):
    with pytest.raises(SfbdError, match="outside the dataset"):
        corrupt(photos(4), tmp_path, 0.2, hold_out=0.5, test_out=tmp_path / "test.npz")
    (tmp_path / "out-test.npz").touch()
    with pytest.raises(SfbdError, match="never overwritten"):
        corrupt(photos(4), tmp_path / "out", 0.2, hold_out=0.5)


def test_a_datasets_crop_and_scale_are_repeated_and_its_test_set_is_not_cropped_again(tmp_path):
    images = photos(8, 20, 24)[..., 0].astype(np.uint16) * 16
    corrupt(images, tmp_path / "out", 0.2, crop=12, size=6, keep_clean=2, hold_out=0.25)
    dataset = open_dataset(tmp_path / "out")
    options = reading_options(dataset) | {"size": 6}
    again = read(images, **options)
    assert np.array_equal(again, read(images[:, 4:16, 6:18], size=6))
    held = read(tmp_path / "out-test.npz", **options)
    for image in (*held, *to_bytes(dataset.clean).transpose(0, 2, 3, 1)):
        assert np.abs(again.astype(int) - image).max(axis=(1, 2, 3)).min() <= 1
    assert dataset.value_range == (0, 4095)
    assert read(images // 8, **options).max() <= 32  # Alone, these would pass for 10-bit values.


@quick
@given(st.lists(st.integers(10, 60), min_size=1, max_size=6), st.floats(0.1, 0.8))
def test_each_class_gives_its_share(sizes, share):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    held = held_out(labels, range(len(labels)), share)
    counts = np.bincount(labels[held], minlength=len(sizes))
    assert np.abs(counts - share * np.array(sizes)).max() <= 1


@quick
@given(st.lists(st.integers(0, 3), min_size=1, max_size=40).map(np.array), st.integers(0, 40))
def test_the_clean_set_is_as_even_as_the_classes_allow(labels, count):
    taken = np.bincount(labels[evenly_first(labels)[:count]], minlength=4)
    assert taken.sum() == min(count, len(labels))
    assert all((taken >= taken.max() - 1) | (taken == np.bincount(labels, minlength=4)))
