"""What `corrupt` stores, and what it must not."""

import errno
import fcntl
import json
import math
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from data.samples import nearest, photos, save, save_all
from sfbd import SfbdError, corrupt
from sfbd.data import writer
from sfbd.data.dataset import open_dataset
from sfbd.data.noise import GRID, Randomness
from sfbd.pixels import to_bytes
from sfbd.sources import intake


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("count", [1, 128, 130])
def test_no_image_is_lost_at_a_batch_boundary(out, monkeypatch, count):
    monkeypatch.setattr(intake, "_BATCH_VALUES", 64 * 3 * 16 * 16)
    monkeypatch.setattr(writer, "_CHUNK_BYTES", 64 * 3 * 16 * 16 * 2)
    corrupt(photos(count), out, 0.05)
    dataset = open_dataset(out)
    assert sorted(nearest(dataset.noisy, photos(count))) == list(range(count))
    assert (dataset.clean.shape, dataset.noisy_labels) == ((0, 3, 16, 16), None)


def test_the_noise_is_white_gaussian_and_unclipped(out):
    images = np.full((64, 64, 64), 255, np.uint8)
    images[:, 0, 0] = range(64)
    corrupt(images, out, 0.59, allow_repeats=True)
    noise = (open_dataset(out).noisy[:, 0, 1:].astype(float) - 1) / 0.59
    # Each bound is over six standard errors, so the unseeded noise will not trip it.
    assert abs(noise.mean()) < 0.015
    assert abs(noise.std() - 1) < 0.01
    for bound in (0.5, 1, 2, 3):
        assert abs(np.mean(np.abs(noise) < bound) - math.erf(bound / 2**0.5)) < 0.007
    for axis in range(3):
        assert abs(np.mean(noise * np.roll(noise, 1, axis))) < 0.015
    assert np.abs(np.corrcoef(noise.reshape(64, -1)) - np.eye(64)).max() < 0.13


def test_every_noise_value_takes_fresh_bytes_from_the_system(out, monkeypatch):
    drawn, urandom = [], os.urandom
    monkeypatch.setattr(os, "urandom", lambda count: drawn.append(count) or urandom(count))
    images = photos(10)
    corrupt(images, out, 0.2)
    assert sum(drawn) >= 4 * images.size
    origin = json.loads((out / "dataset.json").read_text())["origin"]
    assert (origin["noise"], origin["insecure_seed"]) == ("secure", None)


@pytest.mark.parametrize("byte", [b"\x00", b"\xff"])
def test_the_extreme_random_bytes_give_finite_noise(monkeypatch, byte):
    monkeypatch.setattr(os, "urandom", lambda count: byte * count)
    assert np.abs(Randomness().normal(5)).max() < 7


def test_low_bits_hold_no_trace_of_the_arithmetic(out):
    corrupt(photos(20), out, 0.2)
    assert not np.any(open_dataset(out).noisy.astype(float) % GRID)


def test_only_an_explicit_recorded_seed_repeats(tmp_path):
    def fingerprint(name, seed):
        corrupt(photos(6), tmp_path / name, 0.2, keep_clean=2, insecure_seed=seed)
        return open_dataset(tmp_path / name).fingerprint

    assert fingerprint("a", None) != fingerprint("b", None)
    assert fingerprint("c", 0) == fingerprint("d", 0) != fingerprint("e", 1)
    assert json.loads((tmp_path / "c/dataset.json").read_text())["origin"]["insecure_seed"] == 0


def test_no_names_metadata_or_source_order_are_stored(tmp_path, out):
    originals, exif = photos(30), Image.Exif()
    exif[0x013B] = "secret artist"
    for index, image in enumerate(originals):
        save(tmp_path / f"secret/secret{index % 2}/secret{index:02}.png", image, exif=exif)
    corrupt(tmp_path / "secret", out, 0.05, labels=False)
    assert {file.name for file in out.iterdir()} == {"dataset.json", "noisy.npy", "clean.npy"}
    assert not any(b"secret" in file.read_bytes() for file in out.iterdir())
    assert set(json.loads((out / "dataset.json").read_text())["checksums"]) == {
        "noisy.npy",
        "clean.npy",
    }
    assert nearest(open_dataset(out).noisy, originals) != [*range(0, 30, 2), *range(1, 30, 2)]
    assert out.stat().st_mode & 0o777 == 0o700


def test_the_same_picture_is_noised_once(tmp_path, out):
    originals = photos(3)
    save(save_all(tmp_path / "in", originals) / "again.bmp", originals[0])
    save(tmp_path / "in/twice.png", originals[0])
    summary = corrupt(tmp_path / "in", out, 0.05)
    assert sorted(nearest(open_dataset(out).noisy, originals)) == [0, 1, 2]
    assert "Duplicates left out: 2" in str(summary)


def test_clean_images_are_exact_labelled_and_an_overlap_is_reported(out):
    images = photos(6)
    summary = corrupt(
        images[:4], out, 0.05, clean=images[3:], labels=list("abab"), clean_labels=["b", "a", None]
    )
    dataset = open_dataset(out)
    assert "In the clean set too, so stored without noise: 1 (array[3])" in summary.notes
    assert sorted(nearest(dataset.noisy, images)) == [0, 1, 2]
    order = nearest(dataset.clean, images)
    assert np.array_equal(to_bytes(dataset.clean).transpose(0, 2, 3, 1), images[order])
    assert dict(zip(order, dataset.clean_labels, strict=True)) == {3: 1, 4: 0, 5: -1}


def test_kept_images_are_clean_only_and_keep_their_labels(out):
    images = photos(48)[[0, *range(48)]]
    corrupt(images, out, 0.05, keep_clean=5, labels=list("a" + "abcd" * 12))
    dataset = open_dataset(out)
    order = nearest([*dataset.clean, *dataset.noisy], images[1:])
    assert (len(dataset.clean), sorted(order)) == (5, list(range(48)))
    assert [*dataset.clean_labels, *dataset.noisy_labels] == [index % 4 for index in order]


def test_clean_images_share_the_private_bit_depth(out):
    private, clean = np.full((1, 8, 8), 4000, np.uint16), np.full((1, 8, 8), 1000, np.uint16)
    corrupt(private, out, 0.2, clean=clean)
    assert np.allclose(open_dataset(out).clean, 2 * 1000 / 4095 - 1, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep_clean": 3}, "no noisy image would be left"),
        ({"clean": photos(3)}, "no noisy image would be left"),
        ({"keep_clean": -1}, "--keep-clean"),
        ({"keep_clean": 1, "clean": photos(1)}, "not both"),
        ({"clean": photos(1, 8, 8)}, "is 16x16 but .* is 8x8.*--size"),
        ({"labels": ["a"]}, "3 images but 1 labels"),
        ({"size": 513}, "--size"),
        ({"crop": 0}, "--crop"),
        ({"crop": 17}, "16x16, smaller than --crop 17x17"),
        ({"every": 0}, "--every"),
        ({"hold_out": 10}, "--hold-out is a share"),
        ({"hold_out": 0.01}, "sets nothing aside"),
        ({"test_out": "test.npz"}, "goes with --hold-out"),
        ({"group": "patient"}, "give --label-table"),
        ({"where": {"view": "PA"}}, "give --label-table"),
        ({"people": [1]}, "3 images but 1 people"),
        ({"label_level": 1}, "goes with image files"),
        ({"fit": "pad"}, "goes with --size"),
        ({"masks": [(0, 0, 4, 17)]}, "no box within 16x16"),
        ({"split": "test"}, "no test split"),
        ({"hold_out": 0.5, "test_out": "test.png"}, ".npz"),
        ({"split": "dev"}, "--split"),
        ({"labels": True}, "found no two classes"),
        ({"value_range": (1, 0)}, "--range"),
        ({"insecure_seed": -1}, "--insecure-seed"),
    ],
)
def test_bad_options_are_named_and_leave_nothing(tmp_path, out, options, cause):
    with pytest.raises(SfbdError, match=cause):
        corrupt(photos(3), out, 0.2, **options)
    assert not any(tmp_path.iterdir())


def test_a_dataset_is_never_overwritten(out):
    out.mkdir()
    corrupt(photos(2), out, 0.2)
    before = open_dataset(out).fingerprint
    with pytest.raises(SfbdError, match="never overwritten"):
        corrupt(photos(3), out, 0.2)
    assert open_dataset(out).fingerprint == before


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("step", ["append", "take"])
def test_an_interrupted_run_leaves_nothing(tmp_path, out, monkeypatch, step, fault):
    def fail(*_):
        raise fault

    monkeypatch.setattr(writer.Spool, step, fail)
    with pytest.raises(fault):
        corrupt(photos(3), out, 0.2)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (MemoryError(), "memory ran out .*--size"),
        (OSError(errno.ENOSPC, "No space left"), "cannot write .*out: No space left"),
    ],
)
@pytest.mark.parametrize("step", ["append", "take"])
def test_a_lack_of_memory_or_disk_is_named(tmp_path, out, monkeypatch, step, fault, cause):
    def fail(*_):
        raise fault

    monkeypatch.setattr(writer.Spool, step, fail)
    with pytest.raises(SfbdError, match=cause):
        corrupt(photos(4), out, 0.2, hold_out=0.5)
    assert not any(tmp_path.iterdir())


def test_a_run_killed_after_noising_leaves_nothing(tmp_path, out):
    script = """if True:
        import os, sys, numpy, sfbd
        def progress(stage, done, total):
            if stage.startswith("Writing"):
                os.kill(os.getpid(), 9)
        sfbd.corrupt(numpy.zeros((1, 8, 8), "uint8"), sys.argv[1], 0.2, progress=progress)
    """
    assert subprocess.run([sys.executable, "-c", script, out]).returncode == -signal.SIGKILL
    assert not any(tmp_path.iterdir())


def test_a_rerun_clears_a_killed_write_but_not_a_live_one(tmp_path, out):
    partial = tmp_path / ".out.partial"
    partial.mkdir()
    (partial / "noisy_labels.npy").touch()
    lock = os.open(partial, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    with pytest.raises(SfbdError, match="another process"):
        corrupt(photos(2), out, 0.2)
    assert (partial / "noisy_labels.npy").exists()
    os.close(lock)
    corrupt(photos(2), out, 0.2)
    assert list(tmp_path.iterdir()) == [out]
    assert not (out / "noisy_labels.npy").exists()
