"""`--clean-people`, and what `corrupt` says of its clean images."""

import numpy as np
import pytest

from data.samples import nearest, photos, save, save_all
from harness.in_process import command
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset

PHOTOS = photos(60)
REFUSED = "`train --epsilon` will refuse this dataset"


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    """30 patients, with an image of each class."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{at:04}.png,{'ab'[at % 2]},p{at // 2}" for at in range(60)]
    table = save_all(tmp_path / "in", PHOTOS) / "metadata.csv"
    table.write_text("\n".join(["file_name,label,patient", *rows]))
    (tmp_path / "ids").write_bytes(b"\xef\xbb\xbfp1\r\n\r\n P20 \r\np99\r\n")


def test_the_listed_people_are_clean_with_their_classes_and_nowhere_else():
    words = "corrupt in --out data --sigma 0.05 --clean-people ids --hold-out 0.5"
    said, dataset = command(*words.split()).stdout, open_dataset("data")
    clean = dict(zip(nearest(dataset.clean, PHOTOS), dataset.clean_labels, strict=True))
    assert clean == {2: 0, 3: 1, 40: 0, 41: 1}
    with np.load("data-test.npz") as test:
        tested = [(image == PHOTOS).all((1, 2, 3)).argmax() for image in test["images"]]
    assert sorted([*clean, *nearest(dataset.noisy, PHOTOS), *tested]) == list(range(60))
    assert dataset.kept_clean is False and REFUSED not in said
    assert "match nobody: 1 (p99)" in said and "show who gave them" in said


def test_a_private_copy_does_not_displace_a_listed_persons_image(tmp_path):
    save(tmp_path / "in/0000.png", PHOTOS[40])
    summary = corrupt("in", "data", 0.05, clean_people="ids")
    assert (summary.clean, summary.noisy) == (4, 55) and REFUSED in str(summary)


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize("options", [{"keep_clean": 2}, {"clean": "copies"}])
def test_it_says_when_epsilon_is_ruled_out_and_what_to_do(tmp_path, options, dry_run):
    save_all(tmp_path / "copies", PHOTOS[:2])
    said = str(corrupt("in", "data", 0.05, dry_run=dry_run, **options))
    assert REFUSED in said and "--clean-people" in said
    assert ("delete data" in said) != dry_run
    assert ("its own metadata.csv" in said) == ("clean" in options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"clean_people": "absent"}, "cannot read absent"),
        ({"clean_people": "in/0000.png"}, "UTF-8"),
        ({"clean_people": "in/metadata.csv"}, "names nobody.*the column 'patient'"),
        ({"clean_people": "ids", "group": False}, "names nobody.*--group"),
        ({"clean_people": "ids", "keep_clean": 1}, "does not go with"),
    ],
)
def test_a_list_that_cannot_be_used_is_refused(options, cause):
    with pytest.raises(SfbdError, match=cause):
        corrupt("in", "data", 0.05, **options)


def test_one_persons_consent_does_not_expose_a_namesake(tmp_path):
    for at, folder in enumerate(["east/p1", "west/p1", "west/p2"]):
        save(tmp_path / "sites" / folder / "0.png", PHOTOS[at])
    with pytest.raises(SfbdError, match=r"several people .* one id \(p1\)"):
        corrupt("sites", "data", 0.05, group="folder", labels=False, clean_people="ids")


def test_it_says_that_epsilon_needs_a_range_for_deep_images():
    deep = PHOTOS.astype(np.uint16) * 16
    assert f"{REFUSED}. It needs a --range" in str(corrupt(deep, "data", 0.05, dry_run=True))
    assert REFUSED not in str(corrupt(deep, "data", 0.05, dry_run=True, value_range=(0, 4095)))
