"""A label table gives the same classes however it was saved, or a message with the cause."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.samples import photos, save, save_all, stored_classes
from sfbd import SfbdError, corrupt
from sfbd.sources.entries import LabelOptions
from sfbd.sources.labels import image_classes
from sfbd.sources.source import open_source

LABELS = ["None", "cat, big; old", None, "007", "café"]
HEAD = "file_name,label\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_all(tmp_path_factory.mktemp("table") / "scans", photos(5)).parent


def classes(folder, content, name="labels.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return image_classes(
        open_source(folder, labelling=LabelOptions(table=folder / name, **options))
    )


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    start=st.sampled_from(["", "\ufeff"]),
    above=st.sampled_from([[], [["Study 7"], []], [["Exported", "today"]]]),
    header=st.sampled_from([["file_name", "label"], ["File Name ", " LABEL"], ["id", "Class"]]),
    path=st.sampled_from(["scans/{}.png", "{}.PNG", "{}", r"C:\lab\scans\{}.png", "./{}.dcm"]),
    gap=st.sampled_from([[], [[]], [["", ""]]]),
    order=st.permutations(range(5)),
    step=st.sampled_from([1, -1]),
)
def test_every_way_of_saving_agrees(
    folder, separator, ending, start, above, header, path, gap, order, step
):
    rows = [[path.format(f"{index:04}"), LABELS[index]] for index in order]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending)
    writer.writerows(row[::step] for row in [*above, header, *rows[:2], *gap, *rows[2:], *gap])
    assert classes(folder, start + text.getvalue()) == LABELS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ((HEAD + "0000.png,café").encode("cp1252"), "not UTF-8"),
        ((HEAD + "0000.png,cat").encode("utf-16"), "not UTF-8"),
        ("0000.png,cat\n0001.png,dog", "needs a header row"),
        (HEAD + "0000.png,cat\n0001.png,Cat", "both 'Cat' and 'cat'"),
        (HEAD + "0000.png,cat\n0000.png,dog", "0000.png that disagree"),
        (HEAD + "0000.png,cat\n1.png,dog", "no row for 4 of .*scans/0001.png.* names 1.png"),
        (HEAD + "a.png,cat", "no column .* names the images"),
        (HEAD + "0000.png,cat\n0001.png,dog,old", "line 3 .* more cells"),
        (HEAD + '0000.png,"cat\n0001.png,dog', "as CSV"),
        ("file,age,dx\n0000.png,3,cat", "columns file, age, dx.*--label-column"),
        ("file,patient,date\n0000.png,3,2020-01-01", "columns file, patient, date.*--label-column"),
        (HEAD + "0000.png,cat\n0001.png,cat.", "both 'cat' and 'cat.'"),
        (HEAD + "0000.png,cat\0", "control character"),
        (HEAD + "0000.png,", "gives no image a class"),
        ("", "needs a header"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(folder, content, cause):
    with pytest.raises(SfbdError, match=cause):
        classes(folder, content)


def test_a_column_can_be_named(folder):
    table = "file,age,Dx\n0000.png,3,cat"
    assert classes(folder, table, column="dx") == ["cat", None, None, None, None]
    with pytest.raises(SfbdError, match="no column 'dz'"):
        classes(folder, table, column="dz")


def test_a_cell_that_reads_like_a_title_is_no_header(folder):
    table = "scan,dx,type\n0000.png,cat,image\n0001.png,dog,image"
    assert classes(folder, table, column="dx")[:2] == ["cat", "dog"]


def test_each_split_has_its_own_hugging_face_table(tmp_path):
    images = photos(4)
    for split, first in (("train", 0), ("test", 2)):
        root = save(tmp_path / f"in/{split}/a.png", images[first]).parent
        save(root / "b.png", images[first + 1])
        (root / "metadata.jsonl").write_text(
            f'{{"file_name": "b.png", "label": {first}}}\n\n{{"file_name": "a.png", "label": 1}}\n'
        )
    corrupt(tmp_path / "in", tmp_path / "out", 0.05)
    assert stored_classes(tmp_path / "out", images) == {0: "1", 1: "0"}
