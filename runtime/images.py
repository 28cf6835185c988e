"""Image files to RGB frames, and back."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from runtime.errors import FrameError
from runtime.files import replacing

Frame = NDArray[np.uint8]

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


def to_frame(values: NDArray[np.floating]) -> Frame:
    """[0, 1] to 8 bits: clamped and rounded."""
    return np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8)


def resize(frame: Frame, width: int, height: int) -> Frame:
    return np.array(Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC))


def enlarge(frame: Frame, scale: int) -> Frame:
    return frame if scale == 1 else frame.repeat(scale, axis=0).repeat(scale, axis=1)
