"""The named data sets, through torchvision's own loaders on small files in its layouts."""

import hashlib
import pickle
import struct

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets
from torchvision.transforms import functional

from data.samples import photos, read, save
from sfbd import SfbdError, corrupt
from sfbd.data.demo import demo_images


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SFBD_DOWNLOADS", str(tmp_path))
    return tmp_path


def write(path, content):
    """Returns the checksum that torchvision is to expect."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return hashlib.md5(content).hexdigest()


def test_fashion_mnist(root):
    images = photos(5, 28, 28)[..., :1]
    for prefix, part in (("train", images[:3]), ("t10k", images[3:])):
        raw, count = root / "FashionMNIST/raw", len(part)
        header = struct.pack(">4I", 0x803, count, 28, 28)
        write(raw / f"{prefix}-images-idx3-ubyte", header + part.tobytes())
        write(
            raw / f"{prefix}-labels-idx1-ubyte",
            struct.pack(">2I", 0x801, count) + bytes(range(count)),
        )
    assert np.array_equal(read("fashion-mnist"), images[:3])
    assert np.array_equal(read("fashion-mnist:test"), images[3:])
    classes = corrupt("fashion-mnist", root / "out", 0.2).classes
    assert classes == ("Pullover", "T-shirt/top", "Trouser")


def test_cifar10(root, monkeypatch):
    images, folder = photos(2, 32, 32), root / datasets.CIFAR10.base_folder
    batch = {"data": images.transpose(0, 3, 1, 2).reshape(2, -1), "labels": [1, 0]}
    checksum = write(folder / "batch", pickle.dumps(batch))
    names = write(folder / "batches.meta", pickle.dumps({"label_names": ["ship", "frog"]}))
    monkeypatch.setattr(datasets.CIFAR10, "train_list", [["batch", checksum]])
    monkeypatch.setattr(datasets.CIFAR10, "test_list", [])
    monkeypatch.setitem(datasets.CIFAR10.meta, "md5", names)
    assert np.array_equal(read("cifar10"), images)
    assert corrupt("cifar10", root / "out", 0.2).classes == ("frog", "ship")


def test_celeba_is_the_training_split_cropped_as_in_ddim(root, monkeypatch):
    folder, rows = root / "celeba", b"0.jpg 0\n1.jpg 2\n2.jpg 0\n"
    paths = [
        save(folder / f"img_align_celeba/{i}.jpg", x) for i, x in enumerate(photos(3, 218, 178))
    ]
    tables = dict.fromkeys(["list_eval_partition", "identity_CelebA"], rows)
    for name in ("bbox", "landmarks_align", "attr"):
        tables[f"list_{name}_celeba"] = b"3\ncolumn\n" + rows
    files = [
        ("", write(folder / f"{name}.txt", text), f"{name}.txt") for name, text in tables.items()
    ]
    monkeypatch.setattr(datasets.CelebA, "file_list", files)
    expected = [
        functional.resized_crop(Image.open(path), 121 - 64, 89 - 64, 128, 128, [64, 64])
        for path in paths[::2]
    ]
    assert np.array_equal(read("celeba"), expected)


def test_a_failed_download_names_the_folder(root, monkeypatch):
    def offline(self):
        raise OSError("no route")

    monkeypatch.setattr(datasets.CIFAR10, "download", offline)
    with pytest.raises(SfbdError, match=r"cannot fetch cifar10 .*SFBD_DOWNLOADS.*no route"):
        read("cifar10")
    with pytest.raises(SfbdError, match="train and test"):
        read("cifar10:valid")


def test_the_demo_images_are_distinct_and_labelled():
    images, labels = demo_images()
    assert (images.shape, images.dtype) == ((5050, 1, 28, 28), np.uint8)
    assert len({image.tobytes() for image in images}) == len(labels) == 5050
    assert set(labels) == set(datasets.FashionMNIST.classes)
