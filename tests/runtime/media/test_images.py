import cv2
import numpy as np
import pillow_heif
import png
import pytest
import tifffile
from PIL import Image

import weather
from runtime import FrameError
from runtime.bundle.parity import psnr
from runtime.media.images import read_image
from runtime.media.sources import open_frames
from tests.helpers import command, noise, run_main, shared, succeeds

PICTURE = noise()
GREY = PICTURE[..., 0]
DEEP = 257 * PICTURE.astype(np.uint16)
RGB = {"photometric": "rgb"}


def palette_image():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    return image


@pytest.mark.parametrize(
    ("image", "name", "shown"),
    [
        (Image.new("L", (4, 4), 90), "a.png", (90, 90, 90)),
        (palette_image(), "a.png", (200, 100, 50)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 128)), "a.png", (127, 127, 127)),
        (Image.new("I;16", (4, 4), 90 * 257), "a.png", (90, 90, 90)),
        (Image.new("I;16", (4, 4), 90 * 257), "a.tif", (90, 90, 90)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "a.JPG", (0, 255, 255)),
    ],
)
def test_a_file_is_read_as_a_viewer_shows_it(image, name, shown, tmp_path):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.full((4, 4, 3), shown))


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise()).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), np.rot90(noise(), -1))


def test_every_awkward_file_is_restored(red_halver, tmp_path):
    folder = shared("data/awkward")
    succeeds(command("runtime.restore", red_halver(), folder, "--fit", "resize", "--out", tmp_path))
    sources = [path for path in folder.rglob("*") if path.suffix in (".png", ".jpg")]
    assert len(list(tmp_path.rglob("*.png"))) == len(sources) > 60


def test_every_png_of_the_suite_is_read_as_another_decoder_composes_it():
    for path in shared("data/awkward/pngsuite").glob("*.png"):
        width, height, rows, info = png.Reader(bytes=path.read_bytes()).asRGBA()
        values = np.array(list(rows)).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        over_white = 255 * (values[..., :3] * values[..., 3:] + 1 - values[..., 3:])
        np.testing.assert_allclose(read_image(path), over_white, atol=2, err_msg=path.name)


def test_every_exif_orientation_of_one_photo_comes_out_upright():
    upright, *others = map(read_image, sorted(shared("data/awkward/exif").glob("*.jpg")))
    assert all(psnr(other, upright) > 25 for other in others)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (GREY / np.float32(255), {}),
        (GREY / 255, {}),
        ((PICTURE / 255).astype(np.float16), RGB),
        (GREY * np.uint32(0x01010101), {}),
        (np.rint(GREY / 255 * 32767).astype(np.int16), {}),
        (DEEP.transpose(2, 0, 1), {**RGB, "planarconfig": "separate"}),
        (np.dstack([DEEP, np.full_like(DEEP[..., 0], 65535)]), RGB),
        (65535 - DEEP[..., 0], {"photometric": "miniswhite"}),
        (65535 - DEEP[..., 0], {"photometric": "miniswhite", "byteorder": ">", "compression": "zlib"}),
        (255 - GREY, {"photometric": "miniswhite"}),
        (np.rot90(DEEP), {**RGB, "extratags": [(274, "H", 1, 6)]}),
    ],
)
def test_tiffs_as_instruments_write_them(values, options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert np.array_equal(read_image(tmp_path / "a.tif"), PICTURE if values.ndim == 3 else np.dstack([GREY] * 3))


@pytest.mark.parametrize("suffix", [".tif", ".png", ".ppm"])
def test_sixteen_bits_as_opencv_writes_them(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), DEEP[..., ::-1])
    assert np.array_equal(read_image(path), PICTURE)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, DEEP >> 4) for name in ("a.tif", "a.png")),
        *((name, DEEP[..., 0] >> 4) for name in ("a.tif", "a.png", "a.pgm")),
        ("a.tif", GREY.astype(np.int32)),
        ("a.tif", GREY.astype(np.float32)),
        ("a.tif", np.full((4, 4), np.nan, np.float32)),
    ],
)
def test_a_range_that_is_in_doubt_is_named(name, values, tmp_path):
    cv2.imwrite(str(tmp_path / name), values)
    with pytest.raises(FrameError, match=r"range is ambiguous.* run (only )?from"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["a.avif", "a.jfif", "a.jp2", "a.HEIC", "a.qoi", "no suffix", "really a jpeg.png"])
def test_whatever_pillow_reads_is_a_frame(name, tmp_path):
    image = Image.fromarray(weather.ordinary_scenes(64, 48)[1].clean)
    if name == "a.HEIC":
        pillow_heif.from_pillow(image).save(tmp_path / name, quality=95)
    else:
        image.save(tmp_path / name, None if name.startswith("a.") else "JPEG", quality=95)
    (item,) = open_frames(tmp_path).read([0])
    assert psnr(item.frame, np.asarray(image)) > 30


@pytest.mark.parametrize(("name", "result"), [("a.tif", "a.tif"), ("a.gif", "a.png"), ("a.webp", "a.png")])
def test_every_page_and_every_frame_is_restored(name, result, red_halver, tmp_path):
    first, *others = (Image.new("RGB", (64, 48), (200, 40 * i, 0)) for i in range(4))
    first.save(tmp_path / name, save_all=True, append_images=others, duration=[30, 40, 50, 60], lossless=True)
    run_main("runtime.restore", red_halver(), tmp_path / name, "--out", tmp_path / "out")
    colours = [item.frame[0, 0].tolist() for item in open_frames(tmp_path / "out" / result).read(range(4))]
    assert colours == [[100, 40 * i, 0] for i in range(4)]
    with Image.open(tmp_path / "out" / result) as image:
        image.seek(2)
        assert name == "a.tif" or image.info["duration"] == 50


def test_a_preview_is_no_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(PICTURE[::4, ::4], subfiletype=1)
        tiff.write(PICTURE)
    assert len(open_frames(tmp_path)) == 1 and np.array_equal(read_image(tmp_path / "a.tif"), PICTURE)
