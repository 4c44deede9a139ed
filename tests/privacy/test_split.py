"""Who is set apart, and which classes are named."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sfbd
from harness import train
from harness.in_process import untrained_model
from privacy.labs import DEFAULTS
from sfbd.data.dataset import open_dataset
from sfbd.data.pool import Pool
from sfbd.data.split import rounded, unseen_rows


def dataset(out, count, sigma=0.3, names=None):
    images = np.random.default_rng(count).integers(0, 256, (count, 8, 8, 1), np.uint8)
    sfbd.corrupt(images, out, sigma, labels=names or False, insecure_seed=0)
    return open_dataset(out)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(-1, 4)), min_size=1), st.integers(0, 25))
def test_people_are_set_apart_whole_and_every_class_keeps_images(rows, count):
    people, labels = np.array(rows).T
    apart = unseen_rows(people, labels, count)
    assert not set(people[apart]) & set(people[~apart])
    assert set(labels[~apart]) == set(labels)
    assert min(count, len(set(people)) - len(set(labels))) <= len(set(people[apart])) <= count


def test_classes_are_set_apart_in_proportion():
    labels = np.repeat([0, 1, 2], [500, 100, 15])
    apart = unseen_rows(np.arange(len(labels)), labels, 123)
    assert np.bincount(labels[apart]).tolist() == [100, 20, 3]


def test_each_dataset_gives_enough_people_to_be_tested_and_no_image_is_lost(tmp_path):
    small, large = dataset(tmp_path / "small", 60, 0.1), dataset(tmp_path / "large", 2000, 0.6)
    large = replace(large, people=np.arange(2000) % 500)
    pool = Pool([large, small], unseen=Pool([large, small]).default_unseen)
    assert np.bincount(pool.unseen.sites).tolist() == [12, 400]
    assert not set(pool.unseen.people) & set(pool.noisy.people)
    read = np.concatenate([x.read(np.arange(len(x))) for x in (pool.noisy, pool.unseen)])
    assert sorted(map(bytes, read)) == sorted(map(bytes, np.r_[small.noisy, large.noisy]))


def test_a_run_of_format_2_keeps_its_last_images_apart_and_every_class(tmp_path):
    data = dataset(tmp_path / "data", 40, names=["rare"] + ["common"] * 39)
    pool = Pool([data], unseen=8, by_person=False)
    assert (pool.unseen.read(np.arange(8)) == data.noisy[-8:]).all()
    assert list(pool.classes) == ["common", "rare"]


def test_a_class_is_as_large_as_its_people(tmp_path):
    data = dataset(tmp_path / "data", 60, names=["many", "few"] * 30)
    few = data.noisy_labels == data.classes.index("few")
    pool = Pool([replace(data, people=np.where(few, np.arange(60) % 9, 9 + np.arange(60)))])
    assert pool.classes == {"many": 30} and (pool.noisy.labels[few] == -1).all()


def test_a_rare_diagnosis_and_exact_counts_stay_out_of_the_model(tmp_path):
    data = dataset(tmp_path / "data", 131, names=["Erdheim"] + ["well"] * 87 + ["ill"] * 43)
    train(data.path, tmp_path / "run", {"train.steps": 2}, base=DEFAULTS)
    for file in (tmp_path / "run/model").iterdir():
        assert b"Erdheim" not in file.read_bytes()
    spec = sfbd.load(tmp_path / "run/model").spec
    assert (spec.classes, spec.unlabelled) == ({"ill": 30, "well": 70}, 0)


def test_counts_are_rounded_to_tens_and_two_figures():
    assert list(map(rounded, (1, 14, 87, 131, 2126, 54321))) == [0, 10, 90, 130, 2100, 54000]


def test_a_class_with_no_image_is_not_drawn(tmp_path):
    model = sfbd.load(untrained_model(tmp_path / "model", 8, {"a": 10, "b": 0, "c": 10}, 2))
    assert model.sample_per_class(2)[1].tolist() == [0, 0, 2, 2]
    assert 1 not in model.labels(100)
    with pytest.raises(sfbd.SfbdError, match="no image of the class 'b'"):
        model.sample(1, label="b")
