"""What a photo's result keeps, as OpenCV, pypng and tifffile read it."""

import tracemalloc

import cv2
import numpy as np
import pillow_heif
import png
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps
from PIL.PngImagePlugin import PngInfo

from runtime.media.images import ImageFile
from tests.helpers import noise, red_halved, shared

TAG, IFD = ExifTags.Base, ExifTags.IFD
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
DEEP = np.random.default_rng(0).integers(65536, size=(48, 64, 4), dtype=np.uint16)


def unchanged(path):
    target = path.with_name(f"result{ImageFile(path).result_suffix}")
    return target, ImageFile(path).rewrite(target, lambda picture: picture)


def exif(orientation):
    tags = Image.Exif()
    tags.update({TAG.Model: "Roof camera", TAG.Orientation: orientation})
    tags[IFD.Exif], tags[IFD.GPSInfo] = {TAG.DateTimeOriginal: "2021:02:03 04:05:06"}, {1: "N"}
    return tags


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif", ".heic"])
def test_the_profile_and_exif(suffix, tmp_path):
    image, path = Image.fromarray(noise()), tmp_path / f"a{suffix}"
    options = {"icc_profile": PROFILE, "exif": exif(6).tobytes()}
    pillow_heif.from_pillow(image).save(path, **options) if suffix == ".heic" else image.save(path, **options)
    target, losses = unchanged(path)
    with Image.open(target) as result:
        tags = result.getexif()
        assert result.info["icc_profile"] == PROFILE and not losses
        assert (tags[TAG.Model], tags.get_ifd(IFD.GPSInfo)[1]) == ("Roof camera", "N")
        assert tags.get_ifd(IFD.Exif)[TAG.DateTimeOriginal] == "2021:02:03 04:05:06"
        assert result.size == (48, 64) and tags.get(TAG.Orientation, 1) == 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation(orientation, tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(noise()).save(path, exif=exif(orientation))
    with Image.open(path) as before, Image.open(unchanged(path)[0]) as after:
        assert np.array_equal(ImageOps.exif_transpose(after), ImageOps.exif_transpose(before))


def test_text_resolution_and_colour_chunks(tmp_path):
    chunks = PngInfo()
    chunks.add_text("Author", "Zoë")
    chunks.add(b"gAMA", (55555).to_bytes(4, "big"))
    chunks.add(b"cICP", bytes([12, 13, 0, 1]))
    path = tmp_path / "a.png"
    Image.fromarray(noise()).save(path, pnginfo=chunks, dpi=(300, 300))
    before, after = (dict(png.Reader(bytes=x.read_bytes()).chunks()) for x in (path, unchanged(path)[0]))
    assert all(after[kind] == before[kind] for kind in (b"gAMA", b"cICP", b"pHYs"))
    assert after[b"iTXt"] == "Author\0\0\0\0\0Zoë".encode()


def test_xmp_and_a_comment(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(noise()).save(path, xmp=b"<x:xmpmeta>yaw</x:xmpmeta>", comment="wet road")
    with Image.open(unchanged(path)[0]) as result:
        assert result.text == {"XML:com.adobe.xmp": "<x:xmpmeta>yaw</x:xmpmeta>", "Comment": "wet road"}


@pytest.mark.parametrize(("suffix", "channels"), [(".png", 3), (".png", 4), (".tif", 3), (".ppm", 3), (".pgm", 1)])
def test_every_one_of_sixteen_bits(suffix, channels, tmp_path):
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), DEEP[..., :channels])
    target, losses = unchanged(path)
    result = cv2.imread(str(target), cv2.IMREAD_UNCHANGED)
    assert np.all(result == DEEP[..., :channels]) and not losses


@pytest.mark.parametrize("brightest", [65535, 2000])
def test_a_phones_ten_bits(brightest, tmp_path):
    ramp = np.linspace(0, brightest, 48 * 64).astype(np.uint16).reshape(48, 64, 1).repeat(3, axis=2)
    path = tmp_path / "a.heic"
    pillow_heif.from_bytes("RGB;16", (64, 48), ramp.tobytes()).save(path, quality=-1)
    result = cv2.imread(str(unchanged(path)[0]), cv2.IMREAD_UNCHANGED)
    np.testing.assert_allclose(result, ramp.astype(int), atol=128)
    assert len(np.unique(result)) >= brightest // 64


def test_every_png_of_the_suite_comes_through(tmp_path):
    def visible(path):
        width, height, rows, info = png.Reader(bytes=path.read_bytes()).asRGBA()
        values = np.array(list(rows)).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        return np.dstack([values[..., :3] * values[..., 3:], values[..., 3]]), info["bitdepth"]

    for path in shared("data/awkward/pngsuite").glob("*.png"):
        ImageFile(path).rewrite(tmp_path / "a.png", lambda picture: picture)
        (before, bits), (after, _) = visible(path), visible(tmp_path / "a.png")
        np.testing.assert_allclose(after, before, atol=0.6 / (2**bits - 1), err_msg=path.name)


@pytest.mark.parametrize("options", [[], ["--compare"]])
def test_transparency(options, restore, tmp_path):
    alpha = noise(seed=1)[..., 0] | 1
    path = tmp_path / "a.png"
    Image.fromarray(np.dstack([noise(), alpha])).save(path)
    result = cv2.cvtColor(cv2.imread(str(restore(path, *options)), cv2.IMREAD_UNCHANGED), cv2.COLOR_BGRA2RGBA)
    assert np.array_equal(result[:, -64:], np.dstack([red_halved(noise()), alpha]))


def test_pages_keep_their_depth_profile_and_tags(tmp_path):
    tags = [(TAG.InterColorProfile, "B", len(PROFILE), PROFILE), (TAG.Model, "s", 0, "Roof camera")]
    path = tmp_path / "a.tif"
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for page in (DEEP[..., :3], noise()):
            tiff.write(page, resolution=(300, 300), extratags=tags)
    target, losses = unchanged(path)
    assert np.array_equal(cv2.imreadmulti(str(target), flags=cv2.IMREAD_UNCHANGED)[1][0], DEEP[..., 2::-1])
    with Image.open(target) as result:
        result.seek(1)
        assert (result.info["icc_profile"], result.info["dpi"]) == (PROFILE, (300, 300))
        assert result.getexif()[TAG.Model] == "Roof camera" and np.array_equal(result, noise()) and not losses


def test_what_cannot_be_kept_is_named(restore, tmp_path, caplog):
    tifffile.imwrite(tmp_path / "a.tif", noise() / np.float32(255), photometric="rgb")
    Image.fromarray(noise()).save(tmp_path / "b.jpg", "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    restore(tmp_path / "a.tif", tmp_path / "b.jpg")
    assert "a.tif: the result has 16 bits a sample, where it has 32" in caplog.text
    assert "b.jpg: 1 more pictures in it" in caplog.text


def test_an_animation_is_streamed_and_keeps_its_loops(tmp_path):
    frames = (Image.new("L", (128, 128), number % 2 * 200) for number in range(400))
    path = tmp_path / "a.gif"
    next(frames).save(path, save_all=True, append_images=frames, duration=40, loop=2)
    tracemalloc.start()
    target, _ = unchanged(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 128 * 128 * 3 / 4
    with Image.open(target) as result:
        result.seek(399)
        assert (result.info["loop"], result.info["duration"], result.getpixel((0, 0))) == (3, 40, (200, 200, 200))
