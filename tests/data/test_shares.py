"""From one folder to a dataset, a clean set and a test set."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.samples import nearest, partition, photos, read, save_all
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset, reading_options
from sfbd.data.shares import held_out, kept_clean
from sfbd.pixels import to_bytes
from sfbd.sources.labels import image_classes, read_people
from sfbd.sources.source import open_source

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def test_the_three_sets_share_no_patient(tmp_path):
    images, names = photos(80), ["rare"] * 32 + ["common"] * 48
    source, out = save_all(tmp_path / "in", images), tmp_path / "out"
    rows = [f"{at:04}.png,{name},secret{at // 2}" for at, name in enumerate(names)]
    (source / "metadata.csv").write_text("\n".join(["file_name,label,Patient", *rows]))
    summary = corrupt(source, out, 0.05, keep_clean=4, hold_out=0.25)

    dataset, test = open_dataset(out), open_source(tmp_path / "out-test.npz")
    held = nearest([item.pixels for item in test.items()], images)
    kept, noisy = nearest(dataset.clean, images), nearest(dataset.noisy, images)
    assert sorted(held + noisy + kept + [at ^ 1 for at in kept]) == list(range(80))
    assert image_classes(test) == [names[at] for at in held]
    assert Counter(image_classes(test)) == {"rare": 8, "common": 12}
    assert all(at ^ 1 in held for at in held)
    assert partition(read_people(test).numbers, held) == partition(np.array(held) // 2, held)
    assert read_people(test).known and dataset.kept_clean
    assert sorted(dataset.clean_labels) == [0, 0, 1, 1]
    assert "consent" in str(summary) and "people, left out: 4" in str(summary)
    assert (tmp_path / "out-test.npz").stat().st_mode & 0o777 == 0o600
    for file in (*out.iterdir(), tmp_path / "out-test.npz"):
        assert b"secret" not in file.read_bytes().replace(b"\0", b"")


def test_a_small_class_gives_no_clean_image_and_is_said_to_lose_its_name(tmp_path):
    labels, people = ["rare"] * 12 + ["common"] * 30, [at // 4 for at in range(12)] + [*range(30)]
    options = {"labels": labels, "people": people, "dry_run": True}
    summary = corrupt(photos(42), tmp_path, 0.2, keep_clean=27, **options)
    assert (summary.counts["clean"], summary.counts["noisy"]["rare"]) == ({"common": 27}, 12)
    assert "trained as unlabelled, and are not named in the model: rare" in str(summary)
    with pytest.raises(SfbdError, match=r"27 can be drawn.* under 10 people"):
        corrupt(photos(42), tmp_path, 0.2, keep_clean=28, **options)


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
def test_each_class_gives_its_share_of_people(sizes, share):
    random = np.random.default_rng(0)
    own = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    people = random.permutation(np.arange(len(own)).repeat(random.integers(1, 9, len(own))))
    held = held_out(own[people], people.tolist(), share)
    assert not set(people[held]) & set(people[~held])
    counts = np.bincount(own[np.unique(people[held])], minlength=len(sizes))
    assert np.abs(counts - share * np.array(sizes)).max() <= 1.001


@quick
@given(st.lists(st.integers(1, 30), min_size=4, max_size=4).map(np.array), st.floats(0, 1))
def test_the_clean_set_is_as_even_as_leaves_ten_in_each_class(sizes, share):
    labels, spare = np.arange(4).repeat(sizes), np.maximum(sizes - 10, 0)
    count = int(share * spare.sum())
    taken = np.bincount(labels[kept_clean(labels, np.arange(len(labels)), count)], minlength=4)
    assert taken.sum() == count and all(taken <= spare)
    assert all((taken >= taken.max() - 1) | (taken == spare))
