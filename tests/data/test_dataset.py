"""The dataset reader returns what was written, or says what is wrong."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.samples import photos
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset

FILES = ["dataset.json", "noisy.npy", "clean.npy", "noisy_labels.npy", "clean_labels.npy"]
FILES.append("people.npy")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("dataset") / "out"
    options = {"labels": list("abab"), "people": [1, 1, 2, 3], "insecure_seed": 0}
    corrupt(photos(4, 4, 6), path, 0.2, clean=photos(1, 4, 6, seed=1), **options)
    return path


@pytest.fixture
def copy(written, tmp_path):
    return shutil.copytree(written, tmp_path / "moved")


def test_a_moved_dataset_is_the_same_and_is_mapped_read_only(written, copy):
    dataset = open_dataset(copy)
    assert dataset.fingerprint == open_dataset(written).fingerprint
    assert (dataset.sigma, dataset.shape, dataset.classes) == (0.2, (3, 4, 6), ("a", "b"))
    assert isinstance(dataset.noisy, np.memmap)
    assert (dataset.noisy.dtype, dataset.noisy.flags.writeable) == (np.float16, False)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(name=st.sampled_from(FILES[:1] * 3 + FILES), data=st.data())
def test_damaged_bytes_are_refused_or_change_nothing(written, name, data):
    path, fingerprint = written / name, open_dataset(written).fingerprint
    whole = path.read_bytes()
    start = data.draw(st.integers(0, len(whole)))
    removed = data.draw(st.sampled_from([0, 1, 4, len(whole)]))
    inserted = data.draw(
        st.binary(max_size=4) | st.text('019-.e "{}[],', max_size=2).map(str.encode)
    )
    damaged = whole[:start] + inserted + whole[start + removed :]
    path.write_bytes(damaged)
    try:
        dataset = open_dataset(written)
    except SfbdError as error:
        assert damaged != whole
        assert name in str(error) or "upgrade" in str(error)
    else:  # Only the manifest's white space is free to change.
        assert name == "dataset.json" or damaged == whole
        assert (dataset.fingerprint, dataset.sigma) == (fingerprint, 0.2)
    finally:
        path.write_bytes(whole)


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file_is_named(copy, name):
    (copy / name).unlink()
    with pytest.raises(SfbdError, match=name):
        open_dataset(copy)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 3', '"format": 4', "format 4.*upgrade"),
        ('"sigma": 0.2', '"sigma": 0.3', "does not match its fingerprint"),
    ],
)
def test_an_edited_manifest_is_refused(copy, old, new, cause):
    manifest = copy / "dataset.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(SfbdError, match=cause):
        open_dataset(copy)


@pytest.mark.parametrize(
    ("folder", "fingerprint", "crop", "value_range"),
    [
        ("format-1/dataset", "574876a3aaf5769f", None, None),
        ("dataset-2", "7b4c6f29cb532fb3", (6, 6), (0, 4095)),
    ],
)
def test_every_stored_format_opens_unchanged(folder, fingerprint, crop, value_range):
    dataset = open_dataset(Path(__file__).parents[1] / "formats" / folder)
    assert dataset.fingerprint.startswith(fingerprint)
    assert (dataset.crop, dataset.value_range, dataset.classes) == (crop, value_range, ("a", "b"))
    assert dataset.people.tolist() == list(range(len(dataset.noisy)))
    assert (dataset.knows_people, dataset.kept_clean) == (False, None)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(SfbdError, match="nowhere does not exist"):
        open_dataset(tmp_path / "nowhere")
