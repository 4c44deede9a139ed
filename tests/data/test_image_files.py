"""One picture is the same picture however it was saved."""

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from data.samples import difference, encoded, photos, png, read, save, save_all
from sfbd import SfbdError, corrupt
from sfbd.sources.source import open_source

PHOTO = photos(1, 12, 20)[0]


def test_one_grey_file_among_colour_becomes_rgb(tmp_path):
    grey = PHOTO[..., 0]
    images = read(save_all(tmp_path, [grey, PHOTO]))
    assert np.array_equal(images, [np.dstack([grey] * 3), PHOTO])


def test_a_grey_set_has_one_channel_even_if_saved_as_rgb(tmp_path):
    grey = PHOTO[..., :1]
    images = read(save_all(tmp_path, [grey[..., 0], grey.repeat(3, axis=2)]))
    assert np.array_equal(images, [grey, grey])


def test_channels_can_be_converted():
    assert (
        difference(read(PHOTO[None], channels=1)[0, ..., 0], Image.fromarray(PHOTO).convert("L"))
        <= 1
    )
    assert np.array_equal(read(PHOTO[None, ..., 0], channels=3)[0, ..., 2], PHOTO[..., 0])


@pytest.mark.parametrize(
    ("name", "mode", "tolerance"),
    [
        ("a.png", "RGB", 0),
        ("a.png", "RGBA", 0),
        ("a.png", "P", 0),
        ("a.gif", "P", 0),
        ("a.webp", "RGB", 0),
        ("a.bmp", "RGB", 0),
        ("a.tiff", "RGB", 0),
        ("a.tiff", "CMYK", 0),
        ("a.jpg", "CMYK", 3),
    ],
)
def test_every_mode_gives_the_same_colours(tmp_path, name, mode, tolerance):
    image = Image.fromarray(PHOTO).convert(mode, palette=Image.Palette.ADAPTIVE)
    options = {".webp": {"lossless": True}, ".jpg": {"quality": 100}}.get(name[1:], {})
    assert difference(read(save(tmp_path / name, image, **options))[0], PHOTO) <= tolerance


def test_transparency_goes_over_white(tmp_path):
    rgba = np.array([[[255, 0, 0, 255], [0, 0, 0, 0], [0, 0, 255, 128]]], np.uint8)
    assert read(save(tmp_path / "a.png", rgba))[0, 0].tolist() == [
        [255, 0, 0],
        [255, 255, 255],
        [127, 127, 255],
    ]


@pytest.mark.parametrize(
    ("depth", "row", "key"), [(4, b"\x35", 3), (8, b"\x33\x55", 0x33), (16, b"3355", 0x3333)]
)
def test_a_transparent_grey_value_becomes_white(tmp_path, depth, row, key):
    (tmp_path / "a.png").write_bytes(png(2, 1, depth, 0, [row], tRNS=key.to_bytes(2)))
    opaque = 0x35 if depth == 16 else 0x55
    assert read(tmp_path, value_range=(0, 65535)).ravel().tolist() == [255, opaque]


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("name", ["a.png", "a.tiff", "rgb.png", "rgba.png"])
def test_a_16_bit_ramp_stays_a_ramp_with_its_scale_recorded(tmp_path, name, white):
    ramp = np.linspace(0, white, 512).round().astype(np.uint16)[None]
    if name == "rgb.png":
        (tmp_path / name).write_bytes(png(512, 1, 16, 2, [ramp.repeat(3).astype(">u2").tobytes()]))
    elif name == "rgba.png":
        row = np.dstack([ramp, ramp, ramp, np.full_like(ramp, 65535)]).astype(">u2").tobytes()
        (tmp_path / name).write_bytes(png(512, 1, 16, 6, [row]))
    else:
        save(tmp_path / name, ramp)
    [item] = open_source(tmp_path / name).items()
    assert difference(item.pixels.ravel(), np.linspace(-1, 1, 512)) < 1 / 4000

    summary = corrupt(tmp_path / name, tmp_path / "out", 0.2)
    assert f"from 0 (black) to {white} (white)" in str(summary)
    assert f"{white}.0" in (tmp_path / "out/dataset.json").read_text()


def test_one_scale_serves_a_whole_set_and_can_be_stated(tmp_path):
    save_all(tmp_path, [np.full((4, 4), value, np.uint16) for value in (200, 4095)])
    assert read(tmp_path)[:, 0, 0, 0].tolist() == [12, 255]
    assert read(tmp_path, value_range=(0, 1000))[:, 0, 0, 0].tolist() == [51, 255]


STORED_AS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_all_eight_orientations_come_out_upright(tmp_path, suffix):
    for orientation, store in STORED_AS.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        options = {"jpg": {"quality": 100, "subsampling": 0}, "webp": {"lossless": True}}
        save(
            tmp_path / f"{orientation}.{suffix}", store(PHOTO), exif=exif, **options.get(suffix, {})
        )
    images = read(tmp_path)
    assert len(images) == 8
    assert difference(images, PHOTO) <= 4


def test_damaged_files_are_left_out_named_and_counted(tmp_path):
    folder = save_all(tmp_path / "in", photos(3))
    (folder / "!cut.jpg").write_bytes(encoded(photos(1, 64, 64)[0], "JPEG")[:-200])
    (folder / "empty.png").touch()
    (folder / "gone.png").symlink_to("nowhere")
    frames = [Image.fromarray(image) for image in photos(2)]
    frames[0].save(folder / "film.gif", save_all=True, append_images=frames[1:])
    with pytest.raises(SfbdError, match=r"4 of the 7 images .* cannot be read \(!cut.jpg"):
        corrupt(folder, tmp_path / "out", 0.2)
    summary = corrupt(folder, tmp_path / "out", 0.2, allow_unreadable=True)
    assert summary.noisy == 3
    assert set(summary.skipped) == {"!cut.jpg", "empty.png", "gone.png", "film.gif"}
    assert "left out: 4" in str(summary)
    assert "!cut.jpg: image file is truncated" in str(summary)


@pytest.mark.parametrize("side", [20, 600])
def test_mixed_sizes_name_two_files_and_the_option(tmp_path, side):
    folder = save_all(tmp_path / "in", [photos(1, side, 30)[0], photos(1, 16, 16)[0]])
    with pytest.raises(SfbdError, match=rf"0000.png is {side}x30 but 0001.png is 16x16.*--size"):
        corrupt(folder, tmp_path / "out", 0.2)
    assert corrupt(folder, tmp_path / "out", 0.2, size=(8, 16), fit="crop").shape == (3, 8, 16)


@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535)])
def test_resizing_is_antialiased_and_crops_the_centre(tmp_path, white):
    image = np.zeros((63, 189), white.dtype)
    image[:, 42:147:2] = white  # Fine stripes, which must average to grey, between black sides.
    assert difference(read(save(tmp_path / "a.png", image), size=7), 127.5) <= 3


def test_a_large_image_needs_a_size():
    with pytest.raises(SfbdError, match=r"limit of 512 a side: give --size"):
        open_source(np.zeros((1, 8, 513), np.uint8))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 32_000])
def test_a_header_that_claims_too_many_pixels_is_refused(tmp_path, side):
    (save_all(tmp_path, photos(2)) / "bomb.png").write_bytes(png(side, side, 8, 0, []))
    with pytest.raises(SfbdError, match=r"bomb.png is past the limit of 150,000,000 pixels"):
        open_source(tmp_path, size=16)


def test_a_sheet_that_sfbd_drew_is_left_out_and_counted(tmp_path):
    mark = PngImagePlugin.PngInfo()
    mark.add_text("sfbd", "sheet")
    save(save_all(tmp_path / "clean", photos(2)) / "!a.png", photos(1, 40, 40)[0], pnginfo=mark)
    summary = corrupt(photos(3, seed=1), tmp_path / "out", 0.2, clean=tmp_path / "clean")
    assert (summary.clean, summary.passed_over) == (2, {"sheets made by sfbd": 1})
