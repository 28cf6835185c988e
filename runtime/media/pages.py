"""One picture of an image file, upright and at its own depth, with all that the file says about it."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps

from runtime.errors import is_installed
from runtime.frames import Frame, Picture, to_8_bits, to_frame
from runtime.media.png import chunks_to_copy

#: A viewer's contrast can hide that deep samples use only the bottom of their range, as 12 bits in 16 do.
_LEAST_OF_THE_RANGE = 1 / 16
_OVERSHOOT = 0.1
#: For each EXIF orientation: whether to mirror, and then the quarter turns to the left.
_TO_UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}
_XMP_TAG, _PROFILE_TAG, _UNSPECIFIED = 700, 34675, 2
#: TIFF's tags for how the pixels are stored, and those whose content has another place in a result.
_STORAGE_TAGS = {*range(254, 267), 273, *range(277, 282), 284, 317, *range(320, 342), 347, *range(512, 533)}
_STORAGE_TAGS |= {_XMP_TAG, _PROFILE_TAG}
#: By Pillow's keys.
_NOT_IN_A_PNG = {"photoshop": "IPTC and Photoshop data", "depth_images": "depth map", "aux": "gain map or matte"}
_PROFILE_SPACES = {"L": b"GRAY", "CMYK": b"CMYK"}


@dataclass
class Page:
    colours: Picture
    #: With one channel, and the same depth.
    alpha: Picture | None
    #: As Pillow names them: icc_profile, exif, dpi and so on. And `texts` by keyword, and a PNG's `chunks`.
    info: dict[str, Any]
    #: Of a sample in the file.
    bits: int
    #: What it has that a result cannot keep.
    losses: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.info.pop("lacks_tags", False):
            self.losses.append("its tags are left out, since some are malformed")
        if _profile_space(self.info) not in (b"RGB ", b""):
            del self.info["icc_profile"]
            self.losses.append("its colour profile is left out, since it is not for RGB")
        if self.bits > 8 * self.colours.itemsize:
            self.losses.append(f"the result has {8 * self.colours.itemsize} bits a sample, where it has {self.bits}")
            self.bits = 8 * self.colours.itemsize

    def shown(self) -> Frame:
        """In 8 bits, and over white where it is transparent."""
        if self.alpha is None:
            return to_8_bits(self.colours)
        white = np.float32(np.iinfo(self.colours.dtype).max)
        return to_frame(1 - (1 - self.colours / white) * (self.alpha / white))


def read_page(path: Path, image: Image.Image) -> Page:
    """`image` is that file, opened and at the frame that is wanted."""
    bits = 16 if _has_16_bits(image) else 8
    samples = _deep_samples(path, image)
    _scale_transparent_grey(image)
    image.load()  # What follows the pixels is read with them.
    info: dict[Any, Any] = {**image.info, "chunks": _png_chunks(path, image)}
    if samples is None:
        page = _shallow_page(image, info, bits)
    elif image.format in ("AVIF", "HEIF"):  # They say where white is, however dark the picture.
        page = Page(samples[..., :3], samples[..., 3:] if samples.shape[2] == 4 else None, info, 16)
    else:
        page = _deep_page(samples, 8 * samples.itemsize, info)
    page.losses += [f"its {what} is left out" for key, what in _NOT_IN_A_PNG.items() if info.get(key)]
    if re.search(r"MotionPhoto|MicroVideo", str(info.get("xmp"))):
        page.losses.append("its motion photo's video is left out")
    return _upright(page, image.format)


def read_tiff_page(path: Path, page: Any) -> Page:
    """Pillow misreads several layouts of deep samples, and tifffile needs a large package for some compressions."""
    if page.size > 4 * (Image.MAX_IMAGE_PIXELS or page.size):
        raise Image.DecompressionBombError(f"it has {page.size:,} samples")
    bits, white_is_zero = page.bitspersample, page.photometric == 0
    is_deep = page.photometric in (0, 1, 2) and bits > 8
    with path.open("rb") as file:
        info = _tiff_description(file, page)
        if is_deep and page.compression in tifffile.TIFF.DECOMPRESSORS and bits % 8 == 0:
            samples = np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray()
            return _upright(_deep_page(samples, bits, info, white_is_zero))
        image = Image.open(file)
        image.seek(page.index)
        if is_deep:
            found = _deep_page(np.asarray(_deep_samples(path, image), page.dtype), bits, info, white_is_zero)
        else:
            found = _shallow_page(image, info, bits)
    # Pillow has turned the pixels as it loaded them.
    return replace(found, info=_without_orientation(found.info, "TIFF")[0])


def _png_chunks(path: Path, image: Image.Image) -> list[tuple[bytes, bytes]]:
    """What else the file says of its colours and itself, as a PNG holds that."""
    if image.format == "PNG":
        return [] if image.tell() else list(chunks_to_copy(path))
    codes = None
    profile = image.info.get("nclx_profile")
    if profile:
        codes = profile["color_primaries"], profile["transfer_characteristics"]
    elif image.format == "AVIF" and is_installed("av"):
        from runtime.media.video import colour_codes

        codes = colour_codes(path)
    if not codes or _UNSPECIFIED in codes or image.info.get("icc_profile"):
        return []
    return [(b"cICP", bytes([*codes, 0, 1]))]  # RGB, in full range.


def _tiff_description(file: BinaryIO, page: Any) -> dict[str, Any]:
    tags, exif = Image.Exif(), Image.Exif()
    tags.endian, tags.bigtiff = page.parent.byteorder, page.parent.is_bigtiff
    tags.load_from_fp(file, page.offset)
    if page.is_shaped:  # tifffile's description says only how the pixels are stored.
        del tags[ExifTags.Base.ImageDescription]
    try:
        for tag in tags.keys() - _STORAGE_TAGS:
            exif[tag] = tags.get_ifd(tag) if tag in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo) else tags[tag]
        info: dict[str, Any] = {"exif": exif.tobytes()}
    except Exception:  # Pillow cannot write a tag whose type is not the standard's, and raises errors of many kinds.
        exif.clear()
        exif[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
        info = {"exif": exif.tobytes(), "lacks_tags": True}
    others = {"icc_profile": page.tags.valueof(_PROFILE_TAG), "xmp": page.tags.valueof(_XMP_TAG)}
    return info | {name: value for name, value in others.items() if isinstance(value, bytes)}


def _shallow_page(image: Image.Image, info: dict[str, Any], bits: int) -> Page:
    if image.has_transparency_data:
        colours, alpha = np.dsplit(np.array(image.convert("RGBA")), [3])
        return Page(colours, alpha, info, bits)
    if _PROFILE_SPACES.get(image.mode) == _profile_space(info):
        with suppress(OSError, ImageCms.PyCMSError):  # One that is damaged is named as left out.
            return Page(_in_srgb(image, info["icc_profile"]), None, {**info, "icc_profile": None}, bits)
    return Page(np.array(image if image.mode == "RGB" else image.convert("RGB")), None, info, bits)


def _deep_page(samples: NDArray[Any], bits: int, info: dict[str, Any], white_is_zero: bool = False) -> Page:
    colours, alpha = _in_16_bits(samples, bits, white_is_zero)
    if "transparency" in info:  # One colour stands for it.
        alpha = np.any(np.atleast_3d(samples) != info["transparency"], 2, keepdims=True) * np.uint16(65535)
    return Page(colours, alpha, info, bits)


def _upright(page: Page, file_format: str | None = "TIFF") -> Page:
    page.info, orientation = _without_orientation(page.info, file_format)
    mirror, turns = _TO_UPRIGHT.get(orientation, (False, 0))

    def turned(pixels: Picture) -> Picture:
        return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirror else pixels, turns))

    return replace(page, colours=turned(page.colours), alpha=None if page.alpha is None else turned(page.alpha))


def _without_orientation(found: dict[str, Any], file_format: str | None) -> tuple[dict[str, Any], int]:
    """The description as a result takes it, and the orientation that was in its EXIF or XMP."""
    stand_in = Image.new("L", (1, 1))
    stand_in.info.update(found.items())
    orientation = stand_in.getexif().get(ExifTags.Base.Orientation, 1)
    ImageOps.exif_transpose(stand_in, in_place=True)
    info: dict[Any, Any] = stand_in.info
    texts = {key: text for key, text in info.items() if file_format == "PNG" and isinstance(text, str)}
    for name, keyword in (("xmp", "XML:com.adobe.xmp"), ("comment", "Comment")):
        if isinstance(info.get(name), bytes):
            texts.setdefault(keyword, info[name].decode(errors="replace"))
    if file_format == "GIF" and info.get("loop"):  # A GIF counts its repeats, and the others their plays.
        info["loop"] += 1
    return {key: info[key] for key in info.keys() - texts.keys()} | {"texts": texts}, orientation


def _profile_space(info: dict[str, Any]) -> bytes:
    return (info.get("icc_profile") or b"")[16:20]


def _in_srgb(image: Image.Image, profile: bytes) -> Frame:
    """A profile for grey or for inks cannot go with an RGB result, so it is applied."""
    transform = ImageCms.buildTransform(BytesIO(profile), ImageCms.createProfile("sRGB"), image.mode, "RGB")
    return np.array(transform.apply(image))


def _in_16_bits(samples: NDArray[Any], bits: int, white_is_zero: bool) -> tuple[Picture, Picture | None]:
    """The colours and the alpha. A file does not say where white is, so it is refused if that is in doubt."""
    planes = np.atleast_3d(samples)
    count = 3 if planes.shape[2] >= 3 else 1
    low, high = planes[..., :count].min(), planes[..., :count].max()
    white = 1 if samples.dtype.kind == "f" else 2 ** (bits - (samples.dtype.kind == "i")) - 1
    if samples.dtype.kind == "f":
        if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
            raise ValueError(f"its range is ambiguous: its floats run from {low:g} to {high:g}. Scale them to 0..1")
    elif low < 0 or 0 < high < _LEAST_OF_THE_RANGE * white:
        raise ValueError(
            f"its range is ambiguous: it has {bits} bits a sample, but they run only from {low} to {high}, as data of "
            f"{int(high).bit_length()} bits would. Scale it so that white is {white}"
        )
    levels = np.rint(np.clip(planes.astype(np.float32) / np.float32(white), 0, 1) * 65535).astype(np.uint16)
    colours = np.repeat(levels[..., :count], 3 // count, axis=2)
    alpha = levels[..., count : count + 1]
    return 65535 - colours if white_is_zero else colours, alpha if alpha.size else None


def _deep_samples(path: Path, image: Any) -> NDArray[Any] | None:
    """Those of a picture that has over 8 bits a sample. Pillow by itself keeps them only for a grey one."""
    if image.format == "HEIF" and image.info.get("bit_depth", 8) > 8:
        import pi_heif

        heif = pi_heif.open_heif(path, convert_hdr_to_8bit=False)
        samples = np.atleast_3d(np.array(heif))  # A copy, since its memory goes with it.
        return samples if samples.shape[2] >= 3 else samples[..., [0, 0, *range(samples.shape[2])]]
    if image.mode[0] in "IF":
        return np.asarray(image, np.uint16 if image.format in ("PNG", "PPM") else None)
    if _has_16_bits(image) and (image.format == "TIFF" or not image.is_animated):
        return _both_bytes(path, image)
    if image.format in ("AVIF", "JPEG2000", "PPM", "SGI") and image.mode == "RGB" and is_installed("av"):
        from runtime.media.video import deep_picture

        return None if getattr(image, "is_animated", False) else deep_picture(path, image.size)
    return None


def _scale_transparent_grey(image: Any) -> None:
    """Pillow scales a PNG's 2 or 4 bits to 8, but version 12 does not scale the grey that stands for transparent."""
    if image.format == "PNG" and image.mode == "L" and "transparency" in image.info and image.tile:
        white = {"L;2": 3, "L;4": 15}.get(image.tile[0].args, 255)
        image.info["transparency"] = (image.info["transparency"] & white) * (255 // white)


def _has_16_bits(image: Any) -> bool:
    """It must not be loaded yet."""
    return image.format in ("PNG", "TIFF") and ";16" in str(image.tile)


def _both_bytes(path: Path, image: Any) -> NDArray[Any]:
    """Pillow unpacks the high byte of each sample. Told that the bytes are in the other order, it gives the low."""
    arguments = image.tile[0].args
    layout = arguments if isinstance(arguments, str) else arguments[0]
    if layout == "LA;16B":  # It has no other order, but its four bytes can pass for four channels.
        return _unpacked_as("RGBA", path, image.tell()).view(">u2")
    other_order = layout[:-1] + ("L" if layout.endswith("B") else "B")
    low = _unpacked_as(other_order, path, image.tell())
    return np.asarray(image, np.uint16) << 8 | low


def _unpacked_as(layout: str, path: Path, frame: int) -> Frame:
    image: Any
    with path.open("rb") as file, Image.open(file) as image:
        image.seek(frame)
        image.tile = [x._replace(args=layout if isinstance(x.args, str) else (layout, *x.args[1:])) for x in image.tile]
        return np.array(image)
