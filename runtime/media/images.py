"""Image files to RGB frames, and back."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image, TiffImagePlugin

from runtime.errors import FrameError
from runtime.files import replacing
from runtime.frames import Frame, Picture, enlarge
from runtime.media.interface import Change, SourceFrame, explained, progress_through
from runtime.media.overlap import overlapped
from runtime.media.pages import Page, read_page, read_tiff_page
from runtime.media.png import PngWriter

#: Pillow recognises these, but cannot read them or has another program run them.
_NOT_READ = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
#: In other formats, what follows the first picture is a preview, a depth map or a layer.
_ANIMATED = {"AVIF", "FLI", "GIF", "PNG", "WEBP"}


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


def read_image(path: Path) -> Frame:
    """The first picture in the file, as a viewer shows it."""
    (item,) = ImageFile(path).read([0])
    return item.frame


def write_image(path: Path, frame: Frame) -> None:
    with replacing(path) as new:
        Image.fromarray(frame).save(new, quality=92, compress_level=1, compress_type=zlib.Z_RLE)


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
        for index, page in zip(indices, self._read(indices), strict=True):
            yield SourceFrame(self.name(index), page.shown())

    def rewrite(self, target: Path, change: Change) -> list[str]:
        write = _write_tiff if target.suffix == ".tif" else _write_png
        restored, pages = partial(_restored, change), self._read(range(len(self)))
        try:
            if len(self) == 1:
                return write(target, map(restored, pages), 1)
            with closing(overlapped(restored, pages)) as results:
                return write(target, iter(progress_through(self.path, len(self), results)), len(self))
        except FrameError:
            raise
        except (ValueError, TypeError, OverflowError, struct.error) as error:
            raise FrameError(f"its tags are damaged: {error}") from error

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

    def _read(self, indices: Sequence[int]) -> Generator[Page, None, None]:
        with self._explained():
            if self.format == "TIFF":
                if self._pages[0] < 0:
                    raise ValueError("it shows only previews, as a camera's raw file does. Develop it first")
                with tifffile.TiffFile(self.path) as tiff:
                    yield from (read_tiff_page(self.path, tiff.pages[self._pages[index]]) for index in indices)
                return
            with Image.open(self.path, formats=_formats()) as image:
                others = getattr(image, "n_frames", 1) - len(self)
                for index in indices:
                    if index:
                        image.seek(index)
                    page = read_page(self.path, image)
                    if others:
                        page.losses.append(f"{others} more pictures in it, such as previews or layers, are left out")
                    yield page

    def _explained(self) -> AbstractContextManager[None]:
        return explained(self.path, " as an image")


def _restored(change: Change, page: Page) -> Page:
    if page.alpha is None:
        return replace(page, colours=change(page.colours))
    # What is wholly transparent can hold anything, so the network gets the white that a viewer shows.
    colours = change(np.where(page.alpha, page.colours, np.iinfo(page.colours.dtype).max).astype(page.colours.dtype))
    alpha = enlarge(page.alpha, len(colours) // len(page.alpha))
    side_by_side = colours.shape[1] // alpha.shape[1]
    return replace(page, colours=colours, alpha=np.tile(alpha, (1, side_by_side, 1)))


def _samples(page: Page, with_alpha: bool) -> Picture:
    if not with_alpha:
        return page.colours
    opaque = np.full_like(page.colours[..., :1], np.iinfo(page.colours.dtype).max)
    return np.dstack([page.colours, opaque if page.alpha is None else page.alpha])


def _write_png(target: Path, pages: Iterator[Page], count: int) -> list[str]:
    first = next(pages)
    has_alpha = first.alpha is not None
    with target.open("wb") as file, closing(PngWriter(file, _samples(first, has_alpha), first.info, count)) as png:
        for page in chain([first], pages):
            png.write(_samples(page, has_alpha), page.info.get("duration", 0))
    return first.losses


def _write_tiff(target: Path, pages: Iterator[Page], count: int) -> list[str]:
    losses = []
    with tifffile.TiffWriter(target, bigtiff=count > 100) as tiff:
        for page in pages:
            exif = Image.Exif()
            exif.load(page.info.get("exif", b""))
            resolution = [float(exif.pop(tag, 1)) for tag in (ExifTags.Base.XResolution, ExifTags.Base.YResolution)]
            unit = exif.pop(ExifTags.Base.ResolutionUnit, None)
            exif.pop(ExifTags.Base.Orientation, None)
            tags = [(tag, "s", 0, text.encode("latin-1"), False) for tag, text in exif.items() if isinstance(text, str)]
            for tag, name in ((ExifTags.Base.InterColorProfile, "icc_profile"), (ExifTags.Base.XMLPacket, "xmp")):
                content = page.info.get(name)
                if content:
                    tags.append((tag, "B", len(content), content, False))
            options: Any = {"resolution": resolution, "resolutionunit": unit, "extratags": tags, "software": False}
            tiff.write(_samples(page, page.alpha is not None), photometric="rgb", metadata=None, **options)
            others = [ExifTags.TAGS.get(tag, tag) for tag, value in exif.items() if not isinstance(value, str)]
            losses += [*page.losses, *(f"its tag {name} is left out" for name in others)]
    return list(dict.fromkeys(losses))
