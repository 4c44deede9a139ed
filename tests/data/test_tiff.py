"""TIFF in any byte order, sample type, compression and photometric sense."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from data.samples import difference, photos, read, save
from sfbd import SfbdError
from sfbd.sources.source import open_source

PHOTO = photos(1, 16, 32)[0]
PHOTO[0, :2] = [[0] * 3, [255] * 3]
GREY = PHOTO[..., :1]

TYPES = {
    "uint8": lambda a: a,
    "uint16": lambda a: a.astype("u2") * 257,
    "int16": lambda a: np.rint(a / 255 * 4095 - 1024).astype("i2"),
    "uint32": lambda a: a.astype("u4") * 257,
    "float16": lambda a: (a / 255).astype("f2"),
    "float64": lambda a: a / 255,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "packbits", "zstd"])
@pytest.mark.parametrize("kind", TYPES)
def test_types_orders_and_planes_agree(path, kind, compression):
    for order in "<>":
        options = {"byteorder": order, "compression": compression}
        tifffile.imwrite(path, TYPES[kind](GREY[..., 0]), **options)
        assert np.array_equal(read(path), [GREY])
        planes = TYPES[kind](PHOTO).transpose(2, 0, 1)
        tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate", **options)
        assert np.array_equal(read(path), [PHOTO])


@pytest.mark.parametrize("kind", ["uint8", "uint16", "float64"])
def test_white_is_zero(path, kind):
    tifffile.imwrite(path, TYPES[kind](255 - GREY[..., 0]), photometric="miniswhite")
    assert np.array_equal(read(path), [GREY])


@pytest.mark.parametrize("mode", ["1", "P", "LA", "RGBA", "CMYK", "YCbCr", "LAB"])
def test_photometric_senses_agree_with_pillow(path, mode):
    image = Image.fromarray(PHOTO).convert(mode)
    assert difference(read(save(path, image), channels=3)[0], np.asarray(image.convert("RGB"))) <= 1


def test_jpeg_compression_and_few_bits(path):
    tifffile.imwrite(path, photos(1, 64, 64)[0], compression="jpeg")
    assert difference(read(path), photos(1, 64, 64)) <= 12
    tifffile.imwrite(path, GREY[..., 0] > 127, photometric="miniswhite")
    assert np.array_equal(read(path), [(GREY <= 127) * 255])


@pytest.mark.parametrize(("alpha", "red"), [("unassalpha", 255), ("assocalpha", 51)])
def test_transparency_goes_over_white(path, alpha, red):
    values = np.full((2, 2, 4), [red, 0, 0, 51], np.uint8)
    tifffile.imwrite(path, values, photometric="rgb", extrasamples=[alpha])
    assert read(path)[0, 0, 0].tolist() == [255, 204, 204]


@pytest.mark.parametrize("marked", [0, 1])
def test_thumbnails_are_ignored(path, marked):
    with tifffile.TiffWriter(path) as file:
        file.write(PHOTO[::4, ::4], subfiletype=marked, metadata=None)
        file.write(PHOTO, metadata=None)
    assert np.array_equal(read(path), [PHOTO])


@pytest.mark.parametrize("options", [{}, {"ome": True}, {"imagej": True, "truncate": True}])
def test_a_stack_reads_from_a_file_and_from_an_archive(tmp_path, options):
    stack = photos(5, 64, 64)[..., :1]
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", stack[..., 0], metadata={"axes": "ZYX"}, **options)
    for source in (tmp_path / "in", shutil.make_archive(tmp_path / "a", "zip", tmp_path / "in")):
        assert np.array_equal(read(source), stack)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "ZCYX", "mode": mode}}
        for mode in ("composite", "color", "grayscale")
    ]
    + [{"ome": ome, "metadata": {"axes": "ZCYX"}} for ome in (True, False)],
)
def test_channels_are_colours_or_are_refused_with_their_number(path, options):
    planes = photos(2).transpose(0, 3, 1, 2)
    tifffile.imwrite(path, planes, photometric="minisblack", **options)
    assert np.array_equal(read(path), photos(2))
    for count in (2, 4, 5):
        tifffile.imwrite(
            path, np.tile(planes, (2, 1, 1))[:, :count], photometric="minisblack", **options
        )
        with pytest.raises(SfbdError, match=f"{count} channels"):
            read(path)


@pytest.mark.parametrize("extra", ["unassalpha", "unspecified"])
@pytest.mark.parametrize("kind", ["uint8", "uint16"])
def test_a_fourth_stain_is_no_transparency(path, kind, extra):
    stains = TYPES[kind](np.dstack([PHOTO, GREY[::-1]]))
    tifffile.imwrite(path, stains, photometric="rgb", extrasamples=[extra])
    with pytest.raises(SfbdError, match="4 channels"):
        read(path)


@pytest.mark.parametrize("count", [2, 5])
def test_channels_that_come_last_are_no_columns(path, count):
    tifffile.imwrite(path, np.tile(PHOTO, 2)[..., :count])
    with pytest.raises(SfbdError, match=f"{count} channels"):
        read(path)


def test_a_cut_out_with_a_soft_edge_is_transparency(path):
    alpha = np.clip(np.arange(32) * 100 - 1000, 0, 255).astype(np.uint8)
    image = Image.fromarray(np.dstack([PHOTO, np.tile(alpha, (16, 1))]))
    [found] = read(save(path, image))
    assert found[:, :10].min() == 255 and np.array_equal(found[:, 13:], PHOTO[:, 13:])


def save_parts(folder, number, planes):
    """One OME-TIFF file for each channel of Z x C x H x W planes."""
    depth, count, height, width = planes.shape
    names = [f"{number}-{channel}.ome.tif" for channel in range(count)]
    inner = '<Channel SamplesPerPixel="1"/>' * count + "".join(
        f'<TiffData FirstC="{channel}" IFD="0" PlaneCount="{depth}">'
        f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for channel, name in enumerate(names)
    )
    folder.mkdir(exist_ok=True)
    for channel, name in enumerate(names):
        xml = (
            f'<OME UUID="urn:uuid:{name}"><Image><Pixels DimensionOrder="XYZCT" Type="uint8" '
            f'SizeX="{width}" SizeY="{height}" SizeC="{count}" SizeZ="{depth}" SizeT="1">'
            f"{inner}</Pixels></Image></OME>"
        )
        options = {"description": xml, "metadata": None, "photometric": "minisblack"}
        tifffile.imwrite(folder / name, planes[:, channel], **options)
    return folder


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_channels_in_several_files_are_joined_once(tmp_path, packing):
    images = photos(6, 96, 96)
    for number, planes in enumerate(np.split(images.transpose(0, 3, 1, 2), 3)):
        source = save_parts(tmp_path / "in", number, planes)
    (source / "2-1.ome.tif").unlink()
    if packing:
        source = shutil.make_archive(tmp_path / "packed", packing, source)
    assert sorted(map(bytes, read(source))) == sorted(map(bytes, images[:4]))
    assert set(open_source(source).skipped) == {"2-0.ome.tif", "2-2.ome.tif"}


def test_four_channels_in_four_files_are_refused(tmp_path):
    with pytest.raises(SfbdError, match="4 channels"):
        read(save_parts(tmp_path, 0, photos(4)[None, ..., 0]))


def test_a_header_that_claims_too_much_is_refused(path):
    tifffile.imwrite(path, GREY[..., 0], metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[tag].overwrite(40_000)
    with pytest.raises(SfbdError, match="past the limit"):
        read(path)
