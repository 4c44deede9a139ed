"""Columns mean the same whatever holds them: a table beside files or an array, parquet, or .npz."""

import csv
import json
import re
from dataclasses import replace

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from data.samples import encoded, nearest, partition, photos, read, save, save_all, stored_classes
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset, originals_options
from sfbd.data.pool import Pool
from sfbd.sources.entries import LabelOptions
from sfbd.sources.labelling.catalogue import Catalogue
from sfbd.sources.source import open_source

PHOTOS = photos(12)
KINDS = list("abc") * 4
HOLDERS = ["csv", "jsonl", "npy", "npz", "parquet"]


def write_csv(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def held_in(holder, root, columns):
    root.mkdir()
    named = {"file_name": [f"{at:04}.png" for at in range(12)]} | columns
    if holder == "csv":
        write_csv(save_all(root, PHOTOS) / "metadata.csv", named)
    elif holder == "jsonl":
        rows = [dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True)]
        (save_all(root, PHOTOS) / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    elif holder == "npy":
        np.save(root / "a.npy", PHOTOS)
        write_csv(root / "a-labels.csv", columns)
    elif holder == "npz":
        np.savez(root / "a.npz", images=PHOTOS, **columns)
    else:
        table = pyarrow.table({"image": list(map(encoded, PHOTOS))} | columns)
        for shard in range(2):
            pyarrow.parquet.write_table(table.slice(6 * shard, 6), root / f"{shard}.parquet")
    return root


@pytest.fixture
def stored(tmp_path):
    """The class of each image that `corrupt` stores, by its index."""

    def run(source, **options):
        corrupt(source, tmp_path / "out", 0.05, **options)
        return stored_classes(tmp_path / "out", PHOTOS)

    return run


@pytest.fixture(params=HOLDERS)
def source(request, tmp_path):
    return lambda **columns: held_in(request.param, tmp_path / "in", columns)


def test_a_named_column_gives_classes_and_an_evident_one_people(source, stored, tmp_path):
    people = [at // 2 for at in range(12)]
    found = stored(source(age=list(range(12)), dx=KINDS, patient_id=people), label_column="dx")
    assert found == dict(enumerate(KINDS))
    dataset = open_dataset(tmp_path / "out")
    assert partition(dataset.people, nearest(dataset.noisy, PHOTOS)) == partition(people, range(12))


def test_missing_values_are_no_class(source, stored):
    labels = ["a", "None", "NA", "#N/A", "nan", "NULL"] * 2
    assert stored(source(label=labels)) == dict(enumerate(["a", "None", *[None] * 4] * 2))


def test_minus_one_is_a_class_where_no_list_names_them(source, stored):
    assert stored(source(label=[-1, 1] * 6)) == dict(enumerate(["-1", "1"] * 6))


def test_whole_numbers_keep_their_order_beside_a_gap(source, stored, tmp_path):
    assert stored(source(label=[*map(float, range(11)), float("nan")]))[10] == "10"
    assert open_dataset(tmp_path / "out").classes == tuple(map(str, range(11)))


def test_a_model_numbers_whole_number_classes_as_the_source_does(tmp_path):
    corrupt(photos(120), tmp_path, 0.2, labels=np.arange(120) % 12)
    assert list(Pool([open_dataset(tmp_path)]).classes) == list(map(str, range(12)))


def test_the_value_of_where_stays_out_of_the_dataset_and_is_found_again(source, tmp_path):
    path = source(label=KINDS, doctor=["Roe", "Doe", "Poe", "Doe"] * 3)
    corrupt(path, tmp_path / "out", 0.2, where={"doctor": "Poe"})
    assert "poe" not in (tmp_path / "out/dataset.json").read_text().lower()
    options = originals_options(open_dataset(tmp_path / "out"))
    assert np.array_equal(read(path, **options), PHOTOS[2::4])
    write_csv(tmp_path / "a.csv", {"label": KINDS, "doctor": ["Doe", "Poe"] * 6})
    with pytest.raises(SfbdError, match="doctor had 3 values"):
        read(PHOTOS, labelling=replace(options["labelling"], table=tmp_path / "a.csv"))


def test_a_named_table_without_people_leaves_them_to_the_sources_own(source, stored, tmp_path):
    path = source(patient=[at // 3 for at in range(12)])
    write_csv(tmp_path / "a.csv", {"file": [f"{at:04}" for at in range(12)], "label": KINDS})
    assert stored(path, label_table=tmp_path / "a.csv") == dict(enumerate(KINDS))
    assert len(set(open_dataset(tmp_path / "out").people)) == 4


def test_one_hot_columns_are_classes(source, stored):
    columns = {name: [float(kind == name) for kind in KINDS] for name in "abcd"}
    assert stored(source(**columns)) == dict(enumerate(KINDS))


@pytest.mark.parametrize("others", ["", "bc"])
def test_one_column_of_a_one_hot_table_is_pointed_out(source, tmp_path, others):
    columns = {name: [float(kind == name) for kind in KINDS] for name in "a" + others}
    path, out = source(**columns), tmp_path / "out"
    summary = corrupt(path, out, 0.2, label_column="a", dry_run=True)
    assert summary.classes == ("0", "1")
    assert "'a' gives just the classes 0 and 1: if it is one of several one-hot" in str(summary)
    if others:
        assert "one-hot" not in str(corrupt(path, out, 0.2, dry_run=True))


def test_a_usual_column_of_two_classes_needs_no_remark(source, tmp_path):
    assert "one-hot" not in str(corrupt(source(label=[0, 1] * 6), tmp_path / "out", 0.2))


def test_one_hot_columns_among_others_are_named_and_hold_one_class(source, stored):
    columns = {name: [int(kind == name) for kind in KINDS] for name in "abc"}
    path = source(**columns, male=[0, 1] * 6)
    with pytest.raises(SfbdError, match="must hold one 1 in each row"):
        stored(path, label_column="a,b,male")
    assert stored(path, label_column="a,b,c") == dict(enumerate(KINDS))


@pytest.mark.parametrize(("split", "rows"), [(None, range(8)), ("test", range(10, 12))])
def test_a_column_of_splits_is_heeded(source, stored, split, rows):
    path = source(label=KINDS, split=["Train", "train."] * 4 + ["holdout"] * 2 + ["testing"] * 2)
    assert stored(path, split=split) == {at: KINDS[at] for at in rows}


def test_where_picks_rows_and_says_what_it_could_have(source, stored):
    path = source(label=KINDS, view=["PA", "AP"] * 6, site=[1] * 6 + [2] * 6)
    with pytest.raises(SfbdError, match="picks no image: view is AP, PA"):
        stored(path, where={"view": "lateral"})
    with pytest.raises(SfbdError, match="no column 'side' for --where"):
        stored(path, where={"side": "left"})
    assert stored(path, where={"View": "pa", "site": 2}) == {6: "a", 8: "c", 10: "b"}


@pytest.mark.parametrize("holder", ["jsonl", "npz", "parquet"])
def test_a_list_is_one_hot_or_one_class_or_refused(tmp_path, stored, holder):
    with pytest.raises(SfbdError, match="several classes"):
        stored(held_in(holder, tmp_path / "many", {"labels": [[1, 1, 0], [0, 0, 1]] * 6}))
    found = stored(held_in(holder, tmp_path / "in", {"labels": np.eye(3)[[0, 1, 2] * 4].tolist()}))
    assert found == dict(enumerate("012" * 4))


@pytest.mark.parametrize("wrap", [lambda names: [names], lambda names: {"feature": names}])
def test_hugging_faces_list_of_labels_has_its_names(tmp_path, stored, wrap):
    features = {"info": {"features": {"labels": wrap({"names": ["NA", "b"]})}}}
    columns = {"image": list(map(encoded, PHOTOS[:3])), "labels": [[1], [0], []]}
    table = pyarrow.table(columns, metadata={"huggingface": json.dumps(features)})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert stored(tmp_path / "a.parquet") == {0: "b", 1: "NA", 2: None}


def numbered(root, title):
    """Files named by number, and a table in another order with its row numbers under `title`."""
    order = np.random.default_rng(0).permutation(12).tolist()
    for at in order:
        save(root / f"{at}.png", PHOTOS[at])
    columns = {title: range(12), "id": order, "label": [KINDS[at] for at in order]}
    write_csv(root / "metadata.csv", columns)
    return root


@pytest.mark.parametrize("title", ["", "Unnamed: 0"])
def test_row_numbers_are_no_file_names(tmp_path, stored, title):
    assert stored(numbered(tmp_path / "in", title)) == dict(enumerate(KINDS))


@pytest.mark.parametrize("title", ["", "index"])
def test_row_numbers_do_not_stand_in_for_files_that_were_converted(tmp_path, stored, title):
    table = numbered(tmp_path / "in", title) / "metadata.csv"
    table.write_text(re.sub(r",(\d+),", r",scans/\1.dcm,", table.read_text()))
    assert stored(table.parent) == dict(enumerate(KINDS))


def test_row_numbers_do_not_stand_in_for_files_that_were_renamed(tmp_path, stored):
    table = numbered(tmp_path / "in", "") / "metadata.csv"
    table.write_text(re.sub(r",(\d+),", r",scan\1,", table.read_text()))
    with pytest.raises(SfbdError, match=r"no column .* names the images.*file_name"):
        stored(table.parent)


def test_a_table_of_other_files_can_be_ignored_as_the_message_says(tmp_path):
    (save_all(tmp_path / "in", PHOTOS) / "metadata.csv").write_text("file,split\nx.png,train")
    with pytest.raises(SfbdError, match="--no-labels --no-group --split all"):
        corrupt(tmp_path / "in", tmp_path / "out", 0.2)
    options = {"labels": False, "group": False, "split": "all"}
    assert corrupt(tmp_path / "in", tmp_path / "out", 0.2, **options).noisy == 12


def test_where_picks_among_images_whose_classes_lie_beside_them(tmp_path, stored):
    path = held_in("csv", tmp_path / "in", {"view": ["PA", "AP"] * 6, "patient": range(12)})
    for at, kind in enumerate(KINDS):
        (path / f"{at:04}.cls").write_text(kind)
    assert stored(path, where={"view": "PA"}) == {at: KINDS[at] for at in range(0, 12, 2)}


def test_a_table_in_each_folder_is_not_held_against_every_image(tmp_path):
    class Counted(list):
        passes = 0

        def __iter__(self):
            Counted.passes += 1
            return super().__iter__()

    for at, image in enumerate(photos(80)):
        folder = save(tmp_path / f"{at // 2}/{at % 2}.png", image).parent
        (folder / "metadata.csv").write_text("file,view\n0.png,PA\n1.png,AP")
    listing = open_source(tmp_path).listing
    options = LabelOptions(where=(("view", "PA"),))
    catalogue = Catalogue("in", replace(listing, keys=Counted(listing.keys)), options)
    assert len(set(catalogue.classes(list(catalogue.pick(None))).names)) == 40
    assert Counted.passes < 10


@pytest.mark.parametrize("title", ["X", "index", "image_id"])
def test_two_columns_that_could_name_the_files_are_both_named(tmp_path, stored, title):
    with pytest.raises(SfbdError, match=f"'{title}' and 'id' .* disagree: .* file_name"):
        stored(source := numbered(tmp_path / "in", title))
    table = source / "metadata.csv"
    table.write_text(table.read_text().replace(",id,", ",file_name,"))
    assert stored(source) == dict(enumerate(KINDS))


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"label": KINDS[1:]}, "11 rows .* for 12 images"),
        ({"index": range(11, -1, -1), "label": KINDS}, "sort it by that column"),
    ],
)
def test_an_arrays_table_must_be_in_its_order(tmp_path, stored, columns, cause):
    write_csv(tmp_path / "a.csv", columns)
    with pytest.raises(SfbdError, match=cause):
        stored(PHOTOS, label_table=tmp_path / "a.csv")


@pytest.mark.parametrize(("unlisted", "rest"), [("skip", {}), ("keep", {12: None, 13: None})])
def test_images_that_the_table_lacks_are_counted_with_a_way_on(tmp_path, unlisted, rest):
    source = save_all(held_in("csv", tmp_path / "in", {"label": KINDS}), photos(14))
    with pytest.raises(SfbdError, match=r"no row for 2 of the images \(0012.png.*--unlisted"):
        corrupt(source, tmp_path / "out", 0.05)
    corrupt(source, tmp_path / "out", 0.05, unlisted=unlisted)
    assert stored_classes(tmp_path / "out", photos(14)) == dict(enumerate(KINDS)) | rest


def test_one_class_in_two_unicode_forms_is_one(tmp_path, stored):
    path = held_in("csv", tmp_path / "in", {"label": ["caf\u00e9", "cafe\u0301", "tea"] * 4})
    assert set(stored(path).values()) == {"caf\u00e9", "tea"}
