"""DICOM and parquet, which need optional libraries."""

import json
import sys

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from data.samples import difference, encoded, nearest, photos, read, save_dicom
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset

RAMP = np.arange(0, 4096, 16, dtype=np.uint16).reshape(16, 16)


def test_dicom_encodings_give_the_same_picture(tmp_path):
    save_dicom(tmp_path / "plain.dcm", RAMP)
    save_dicom(tmp_path / "IM0001", 4095 - RAMP, "MONOCHROME1")
    save_dicom(tmp_path / "1.2.840.7", RAMP // 2 + 100, RescaleSlope=2, RescaleIntercept=-200)
    signed = (2047 - RAMP.astype(np.int16)).astype(np.int16)
    save_dicom(
        tmp_path / "signed.DCM", signed, "MONOCHROME1", RescaleSlope=1, RescaleIntercept=2048
    )
    alone = [read(path)[0] for path in tmp_path.iterdir()]
    images = np.array([*alone, *read(tmp_path)])
    assert len(images) == 8
    assert difference(images[..., 0], RAMP / 4095 * 255) <= 0.5


def test_ct_units_get_their_usual_range_or_a_window(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", RAMP, RescaleSlope=1, RescaleIntercept=-1024)
    assert corrupt(path, tmp_path / "out", 0.2).origin.scales == {"integer": (-1024, 3071)}
    windowed = read(path, value_range=(0, 255))[0, ..., 0]
    assert np.array_equal(windowed, (RAMP - 1024.0).clip(0, 255))


def test_dicom_keeps_neither_tags_nor_patient_folders(tmp_path):
    for patient, image in zip(["Doe", "Roe"], photos(2), strict=True):
        save_dicom(tmp_path / "in" / patient / "a.dcm", image, "RGB")
    (tmp_path / "in/Roe/cut.dcm").write_bytes((tmp_path / "in/Roe/a.dcm").read_bytes()[:-99])
    summary = corrupt(tmp_path / "in", tmp_path / "out", 0.2, labels=False)
    assert (summary.noisy, summary.shape[0], list(summary.skipped)) == (2, 3, ["Roe/cut.dcm"])
    assert not any(b"Doe" in file.read_bytes() for file in (tmp_path / "out").iterdir())
    assert corrupt(tmp_path / "in", tmp_path / "asked", 0.2, labels=True).classes == ("Doe", "Roe")


def test_hugging_face_shards_with_class_names(tmp_path):
    originals, labels = photos(4), [1, 0, -1, 1]
    features = {"info": {"features": {"label": {"names": ["cat", "dog"]}}}}
    table = pyarrow.table(
        {"img": [{"bytes": encoded(x), "path": "a.png"} for x in originals], "label": labels},
        metadata={"huggingface": json.dumps(features)},
    )
    (tmp_path / "in/data").mkdir(parents=True)
    for shard in range(2):
        pyarrow.parquet.write_table(
            table.slice(2 * shard, 2), tmp_path / f"in/data/{shard}.parquet"
        )
    assert np.array_equal(read(tmp_path / "in/data/1.parquet"), originals[2:])

    corrupt(tmp_path / "in", tmp_path / "out", 0.05)
    dataset = open_dataset(tmp_path / "out")
    assert dataset.classes == ("cat", "dog")
    assert dataset.noisy_labels.tolist() == [labels[i] for i in nearest(dataset.noisy, originals)]


def test_parquet_faults_are_named(tmp_path):
    path, [image, mask] = tmp_path / "a.parquet", photos(2)
    table = pyarrow.table({"image": [encoded(image)], "mask": [encoded(mask)]})
    pyarrow.parquet.write_table(table, path)
    with pytest.raises(SfbdError, match="--key"):
        read(path)
    assert np.array_equal(read(path, key="mask"), [mask])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(SfbdError, match="cannot read"):
        read(path)


@pytest.mark.parametrize(
    ("module", "name"), [("pydicom", "a.dcm"), ("pyarrow", "a.parquet"), ("nibabel", "a.nii")]
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, name):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    with pytest.raises(SfbdError, match=f"pip install {module}"):
        read(tmp_path / name)
