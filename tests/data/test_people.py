"""Who is in each image: from a column, DICOM's patient id, a volume or a list."""

import numpy as np
import pytest
import tifffile
import torch

from data.samples import nearest, partition, photos, save, save_all, save_dicom
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset, originals_options
from sfbd.data.importing import import_noisy
from sfbd.measures.inputs import Samples
from sfbd.privacy.sites import Site, read_real
from sfbd.sources.entries import LabelOptions
from sfbd.sources.labels import read_labels, read_people
from sfbd.sources.source import open_source

PHOTOS = photos(12)
THREES = partition(np.arange(12) // 3, range(12))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def tabled(root, header, cells):
    rows = [f"{at:04}.png,{'ab'[at % 2]},{cells(at)}" for at in range(12)]
    (save_all(root, PHOTOS) / "metadata.csv").write_text("\n".join([f"file,label,{header}", *rows]))
    return root


def stored_people(out, images=PHOTOS):
    dataset = open_dataset(out)
    return partition(dataset.people, nearest(dataset.noisy, images)), dataset.knows_people


@pytest.mark.parametrize("title", ["patient", "Patient #", "id_subject", "PTID", "a_donor_code"])
@pytest.mark.parametrize("labels", [None, False])
def test_an_evident_column_is_used_unasked(tmp_path, out, title, labels):
    source = tabled(tmp_path / "in", f"Patient Age,{title}", lambda at: f"{at},p{at // 3}")
    assert f"People: 4, from the column {title!r}" in str(corrupt(source, out, 0.05, labels=labels))
    assert stored_people(out) == (THREES, True)


def test_two_columns_that_disagree_are_named_and_group_chooses(tmp_path, out):
    source = tabled(tmp_path / "in", "subject,donor", lambda at: f"{at // 2},{at // 3}")
    with pytest.raises(SfbdError, match=r"'subject' and 'donor'.*--group"):
        corrupt(source, out, 0.05)
    with pytest.raises(SfbdError, match="no column 'who' for --group"):
        corrupt(source, out, 0.05, group="who")
    corrupt(source, out, 0.05, group="donor")
    assert stored_people(out) == (THREES, True)


def test_a_missing_person_stops_it_unless_each_image_is_one(tmp_path, out):
    source = tabled(tmp_path / "in", "patient", lambda at: at // 3 or "NA")
    with pytest.raises(SfbdError, match=r"'patient' .* no person for 3 images.*--no-group"):
        corrupt(source, out, 0.05)
    assert "each image is taken as a person" in str(corrupt(source, out, 0.05, group=False))
    assert stored_people(out) == (partition(range(12), range(12)), False)


def test_dicom_patients_span_series(tmp_path, out):
    for at, image in enumerate(PHOTOS):
        tags = {"PatientID": f"secret{at // 3}", "SeriesInstanceUID": f"1.{at}"}
        save_dicom(tmp_path / f"in/{at}.dcm", image, "RGB", **tags)
    corrupt(tmp_path / "in", out, 0.05)
    assert stored_people(out) == (THREES, True)
    assert not any(b"secret" in file.read_bytes() for file in out.iterdir())


def test_a_volume_is_a_person_and_a_loose_image_is_not_known_to_be(tmp_path, out):
    for at, stack in enumerate(np.split(PHOTOS, 4)):
        tifffile.imwrite(tmp_path / f"{at}.tif", stack, photometric="rgb")
    corrupt(tmp_path, out, 0.05, every=1)
    assert stored_people(out) == (THREES, True)
    save(tmp_path / "loose.png", PHOTOS[0])
    assert not read_people(open_source(tmp_path)).known


def test_folders_can_be_people(tmp_path, out):
    for at, image in enumerate(PHOTOS):
        save(tmp_path / f"in/{'ab'[at // 6]}/{at // 3 % 2}/{at}.png", image)
    corrupt(tmp_path / "in", out, 0.05, label_level=1, group="folder")
    assert stored_people(out) == (THREES, True)


@pytest.mark.parametrize("outer", ["ab", ["", ""]])
def test_folders_that_are_people_are_never_classes(tmp_path, out, outer):
    for at, image in enumerate(PHOTOS):
        save(tmp_path / "in" / outer[at // 6] / f"secret{at // 3}/{at}.png", image)
    for at, name in enumerate(outer):
        save(tmp_path / "public" / name / f"{at}.png", photos(2, seed=1)[at])
    summary = corrupt(tmp_path / "in", out, 0.05, group="folder", clean=tmp_path / "public")
    assert summary.classes == tuple(filter(None, outer))
    assert set(summary.counts["clean"]) == {name or None for name in outer}
    assert stored_people(out) == (THREES, True)


def test_a_test_set_keeps_the_people_that_are_known(tmp_path, out):
    for at, stack in enumerate(np.split(PHOTOS, 4)):
        tifffile.imwrite(tmp_path / f"{at}.tif", stack, photometric="rgb")
    save(tmp_path / "loose.png", photos(1, seed=1)[0])
    corrupt(tmp_path, out, 0.05, every=1, hold_out=0.4)
    assert len(set(read_people(open_source(tmp_path / "out-test.npz")).numbers)) == 2


def test_one_id_for_everyone_is_pointed_out(out):
    assert "--no-group" in str(corrupt(photos(110), out, 0.2, people=["anonymous"] * 110))


def test_an_arrays_people_get_fresh_numbers(tmp_path):
    images, numbers = photos(30), []
    for name in "ab":
        corrupt(images, tmp_path / name, 0.05, people=np.arange(30) // 2)
        dataset = open_dataset(tmp_path / name)
        numbers.append(dataset.people[np.argsort(nearest(dataset.noisy, images))].tolist())
        assert numbers[-1][::2] == numbers[-1][1::2] != list(range(15))
    assert numbers[0] != numbers[1]


def test_imported_images_have_people_too(out):
    noisy = PHOTOS / 127.5 - 1 + np.random.default_rng(0).normal(0, 0.2, PHOTOS.shape)
    import_noisy(noisy, out, 0.2, people=list("aaabbbcccddd"), value_range=(-1, 1))
    assert stored_people(out) == (THREES, True)


def test_the_originals_can_be_read_again_as_they_were(tmp_path, out):
    source = tabled(tmp_path / "in", "dx,who,view", lambda at: f"{at % 3},{at // 4},{at % 2}")
    options = {"label_column": "dx", "group": "who", "where": {"view": 1}}
    corrupt(source, out, 0.05, size=(8, 12), fit="pad", masks=[(0, 2, 2, 5)], **options)
    dataset = open_dataset(out)
    again = open_source(source, size=(8, 12), **originals_options(dataset))
    assert read_labels(again).names == list("102102")
    assert partition(read_people(again).numbers, range(6)) == partition(
        [0, 0, 1, 1, 2, 2], range(6)
    )
    for item in again.items():
        assert np.abs(dataset.noisy - item.pixels).max(axis=(1, 2, 3)).min() < 0.3
    assert str(tmp_path) not in (out / "dataset.json").read_text()


def test_an_audits_control_is_picked_as_the_originals_were(tmp_path, out):
    source = tabled(tmp_path / "in", "view", lambda at: "PA" if at < 8 else "AP")
    corrupt(source, out, 0.05, where={"view": "PA"})
    control = tabled(tmp_path / "control", "view", lambda at: ["AP", "LL", "PA", "RL"][at // 3])
    cpu, site = torch.device("cpu"), Site(open_dataset(out), source, control)
    real = read_real(Samples(PHOTOS, None, 0, None, cpu, None), [site], LabelOptions(), {}, cpu)
    assert (len(real.members), len(real.control)) == (8, 3)


def shared_people(*sites):
    cpu = torch.device("cpu")
    samples = Samples(PHOTOS, None, 0, None, cpu, None)
    return read_real(samples, sites, LabelOptions(), {}, cpu).shared_people


def of_patients(path, ids, seed):
    np.savez(path, images=photos(len(ids), seed=seed), patient=ids)
    return path


def test_a_control_may_hold_people_who_were_set_aside_and_no_others(tmp_path, out):
    source = of_patients(tmp_path / "in.npz", range(20), 1)
    corrupt(source, out, 0.05, hold_out=0.25, keep_clean=2)
    everyone = of_patients(tmp_path / "later.npz", range(30), 2)
    assert shared_people(Site(open_dataset(out), source, everyone)) == 15
    assert shared_people(Site(open_dataset(out), source, tmp_path / "out-test.npz")) == 0


def test_a_sites_own_control_may_have_the_ids_of_another_site(tmp_path):
    low, high = range(5), range(5, 10)
    a, b, c, d = (
        of_patients(tmp_path / f"{n}.npz", ids, n) for n, ids in enumerate((low, high, high, low))
    )
    assert shared_people(Site(None, a, b), Site(None, c, d)) == 0
    assert shared_people(Site(None, a, b), Site(None, c, None)) == 5


def test_dicom_ids_are_compared_although_the_label_table_is_not_given_again(tmp_path, out):
    for at, image in enumerate(PHOTOS):
        path = tmp_path / ("in" if at < 8 else "control") / f"{at}.dcm"
        save_dicom(path, image, "RGB", PatientID=f"P{at % 10}")
    rows = [f"{at}.dcm,{at % 2}" for at in range(8)]
    (tmp_path / "table.csv").write_text("\n".join(["file_name,label", *rows]))
    corrupt(tmp_path / "in", out, 0.05, label_table=tmp_path / "table.csv")
    assert shared_people(Site(open_dataset(out), tmp_path / "in", tmp_path / "control")) == 2


def test_folders_of_one_name_are_one_person_in_a_control(tmp_path, out):
    for at, folder in enumerate(["in/a", "in/b", "in/c", "later/visit/c", "later/visit/d"]):
        save(tmp_path / folder / "0.png", PHOTOS[at])
    corrupt(tmp_path / "in", out, 0.05, group="folder")
    assert shared_people(Site(open_dataset(out), tmp_path / "in", tmp_path / "later")) == 1
