"""Image files to RGB frames, and back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from runtime.errors import FrameError
from runtime.files import replacing
from runtime.frames import Frame, to_frame
from runtime.media.interface import SourceFrame

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})


def list_files(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The files of these kinds in a folder and below it, by name. Hidden files and folders are passed over."""
    if not folder.is_dir():
        raise FrameError(f"{folder} is not a folder")
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )
    if not files:
        raise FrameError(f"{folder} holds no frames (looked for {', '.join(sorted(suffixes))})")
    return files


def read_image(path: Path) -> Frame:
    """The picture as a viewer shows it: upright, 8-bit RGB, and over white where it is transparent."""
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey.
            image = Image.fromarray(to_frame(np.asarray(image) / 65535))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.array(image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FrameError(f"{path} cannot be read as an image: {error}") from error


def write_image(path: Path, frame: Frame) -> None:
    with replacing(path) as partial:
        Image.fromarray(frame).save(partial, quality=92, compress_level=1)


class ImageFile:
    """A source of one frame."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __len__(self) -> int:
        return 1

    def name(self, index: int) -> str:
        return self.path.name

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        return (SourceFrame(self.name(index), read_image(self.path)) for index in indices)

    def rewrite(self, target: Path, change: Callable[[Frame], Frame]) -> None:
        write_image(target, change(read_image(self.path)))


class ImageFolder:
    """The images in a folder and below it, by name."""

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, list_files(path)

    def __len__(self) -> int:
        return len(self.files)

    def name(self, index: int) -> str:
        return str(self.files[index].relative_to(self.path))

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        return (SourceFrame(self.name(index), read_image(self.files[index])) for index in indices)
