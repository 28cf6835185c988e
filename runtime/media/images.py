"""Image files to RGB frames, and back."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from runtime.errors import FrameError
from runtime.files import replacing
from runtime.frames import Frame, to_frame
from runtime.media.interface import SourceFrame, explained

#: Pillow recognises these, but cannot read them or has another program run them.
_NOT_READ = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
#: In other formats, what follows the first picture is a preview, a depth map or a layer.
_ANIMATED = {"AVIF", "FLI", "GIF", "PNG", "WEBP"}
#: A viewer's contrast can hide that deep samples use only the bottom of their range, as 12 bits in 16 do.
_LEAST_OF_THE_RANGE = 1 / 16
_OVERSHOOT = 0.1


@cache
def _formats() -> list[str]:
    with suppress(ImportError):
        import pi_heif

        pi_heif.register_heif_opener()
    Image.init()
    return [name for name in Image.ID if name not in _NOT_READ]


def has_image_suffix(path: Path) -> bool:
    formats = _formats()
    return Image.registered_extensions().get(path.suffix.lower()) in formats


def _unit_range(values: NDArray[Any], bits: int) -> NDArray[np.floating]:
    """From 0 for black to 1 for white. A file does not say where white is, so it is refused if that is in doubt."""
    low, high = values.min(), values.max()
    if values.dtype.kind == "f":
        if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
            raise ValueError(f"its range is ambiguous: its floats run from {low:g} to {high:g}. Scale them to 0..1")
        return values
    white = 2 ** (bits - (values.dtype.kind == "i")) - 1
    if low < 0 or 0 < high < _LEAST_OF_THE_RANGE * white:
        raise ValueError(
            f"its range is ambiguous: it has {bits} bits a sample, but they run only from {low} to {high}, as data of "
            f"{int(high).bit_length()} bits would. Scale it so that white is {white}"
        )
    return values / white


def _shown(image: Image.Image) -> Frame:
    """Upright, 8-bit RGB, and over white where it is transparent."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _deep_samples(image: Image.Image) -> NDArray[Any] | None:
    """Those of a picture that has over 8 bits a sample. Pillow keeps only the high byte of a colour one's."""
    is_cut = image.mode in ("RGB", "RGBA") and ";16" in str(getattr(image, "tile", "")) and image.format != "BMP"
    if is_cut:
        return np.asarray(image).astype(np.uint16) * 257
    if image.mode[0] not in "IF":
        return None
    return np.asarray(image, np.uint16 if image.format in ("PNG", "PPM") else None)


def _from_deep_samples(values: NDArray[Any], bits: int, white_is_zero: bool = False) -> Image.Image:
    planes = np.atleast_3d(values)
    colours = 3 if planes.shape[2] >= 3 else 1
    levels = to_frame(_unit_range(planes[..., :colours], bits))
    alpha = planes[..., colours : colours + 1] / (1 if values.dtype.kind == "f" else 2**bits - 1)
    levels = np.dstack([255 - levels if white_is_zero else levels, to_frame(alpha)])
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)


def _picture(image: Image.Image) -> Frame:
    if (values := _deep_samples(image)) is None:
        return _shown(image)
    shallow = _from_deep_samples(values, 8 * values.itemsize)
    shallow.info = image.info
    return _shown(shallow)


def _tiff_page(page: Any, in_pillow: Callable[[], Image.Image]) -> Frame:
    """Pillow misreads several layouts of deep samples, and tifffile needs a large package for some compressions."""
    is_plain = page.photometric in (0, 1, 2) and page.bitspersample > 8
    if not is_plain:
        return _shown(in_pillow())
    if page.size > 4 * (Image.MAX_IMAGE_PIXELS or page.size):
        raise Image.DecompressionBombError(f"it has {page.size:,} samples")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.bitspersample % 8:
        values = _deep_samples(image := in_pillow())
        values = np.asarray(image).astype(np.uint16) * 257 if values is None else values.astype(page.dtype)
        return _shown(_from_deep_samples(values, page.bitspersample, page.photometric == 0))
    values = np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray()
    image = _from_deep_samples(values, page.bitspersample, page.photometric == 0)
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return _shown(image)


def read_image(path: Path) -> Frame:
    """The first picture in the file, as a viewer shows it."""
    (item,) = ImageFile(path).read([0])
    return item.frame


def write_image(path: Path, frame: Frame) -> None:
    with replacing(path) as new:
        _save(new, frame)


def _save(path: Path, frame: Frame, **options: Any) -> None:
    Image.fromarray(frame).save(path, quality=92, compress_level=1, compress_type=zlib.Z_RLE, **options)


class ImageFile:
    """A picture, the pages of a TIFF, or an animation."""

    topics: tuple[str, ...] = ()

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def format(self) -> str | None:
        """By its content. None if it is no image."""
        with suppress(FrameError), self._explained(), self.path.open("rb") as file:
            if file.read(4) in TiffImagePlugin.PREFIXES:
                return "TIFF"
            return Image.open(file, formats=_formats()).format
        return None

    @property
    def result_suffix(self) -> str:
        return ".tif" if self.format == "TIFF" and len(self) > 1 else ".png"

    def __len__(self) -> int:
        return len(self._pages)

    def name(self, index: int) -> str:
        return self.path.name if len(self) == 1 else f"{self.path.name}#{index}"

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        return (
            SourceFrame(self.name(index), frame) for index, (frame, _) in zip(indices, self._read(indices), strict=True)
        )

    def rewrite(self, target: Path, change: Callable[[Frame], Frame]) -> None:
        results = ((change(frame), duration) for frame, duration in self._read(range(len(self))))
        if target.suffix == ".tif":
            with tifffile.TiffWriter(target, bigtiff=len(self) > 100) as pages:
                for frame, _ in results:
                    pages.write(frame, photometric="rgb", metadata=None)
            return
        (first, *others), durations = zip(*results, strict=True)
        animation = {"append_images": list(map(Image.fromarray, others)), "duration": list(durations), "save_all": True}
        _save(target, first, **animation if others else {})

    @cached_property
    def _pages(self) -> Sequence[int]:
        """A damaged file has one, so that its fault is told when it is read."""
        with suppress(FrameError), self._explained():
            if self.format == "TIFF":
                with tifffile.TiffFile(self.path) as tiff:
                    return [number for number, page in enumerate(tiff.pages) if not page.aspage().is_reduced] or [-1]
            if self.format in _ANIMATED:
                with Image.open(self.path) as image:
                    return range(getattr(image, "n_frames", 1))
        return [0]

    def _read(self, indices: Sequence[int]) -> Iterator[tuple[Frame, float]]:
        """Each with the milliseconds for which it is shown."""
        with self._explained(), ExitStack() as files:
            opened = cache(lambda: files.enter_context(Image.open(self.path, formats=_formats())))
            tiff = files.enter_context(tifffile.TiffFile(self.path)) if self.format == "TIFF" else None

            def at(page: int) -> Image.Image:
                opened().seek(page)
                return opened()

            for page in (self._pages[index] for index in indices):
                if page < 0:
                    raise ValueError("it shows only previews, as a camera's raw file does. Develop it first")
                if tiff:
                    yield _tiff_page(tiff.pages[page], partial(at, page)), 0
                else:
                    yield _picture(at(page) if page else opened()), opened().info.get("duration", 0)

    def _explained(self) -> AbstractContextManager[None]:
        return explained(self.path, " as an image")
