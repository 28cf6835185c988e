"""Writing a PNG a frame at a time. Pillow writes no 16-bit colour, and holds all of an animation in memory."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL.PngImagePlugin import ChunkStream, PngInfo, putchunk

from runtime.frames import Picture

_MAGIC = b"\x89PNG\r\n\x1a\n"
_CRC_BYTES = 4
_COPIED = {b"cHRM", b"cICP", b"cLLI", b"gAMA", b"mDCV", b"oFFs", b"sCAL", b"sRGB", b"tIME"}
#: By the number of channels.
_COLOUR_TYPES = {3: 2, 4: 6}
_SUBTRACT_LEFT, _METRE, _INCHES_IN_A_METRE = 1, 1, 1 / 0.0254


class PngWriter:
    def __init__(self, file: BinaryIO, first: Picture, info: dict[str, Any], frames: int) -> None:
        """`info` is what Pillow found beside the source's pixels."""
        self._file, self._is_animated, self._has_begun, self._numbers = file, frames > 1, False, count()
        height, width, channels = first.shape
        file.write(_MAGIC)
        putchunk(file, b"IHDR", struct.pack(">IIBB3x", width, height, 8 * first.itemsize, _COLOUR_TYPES[channels]))
        for kind, content in _chunks_for(info):
            putchunk(file, kind, content)
        if self._is_animated:
            putchunk(file, b"acTL", struct.pack(">II", frames, info.get("loop", 1)))

    def write(self, picture: Picture, milliseconds: float = 0) -> None:
        if self._is_animated:
            seconds = Fraction(milliseconds / 1000).limit_denominator(1000 if milliseconds < 65_000 else 1)
            size, delay = picture.shape[1::-1], (min(seconds.numerator, 65535), seconds.denominator)
            putchunk(self._file, b"fcTL", struct.pack(">III8xHH2x", next(self._numbers), *size, *delay))
        if self._has_begun:
            putchunk(self._file, b"fdAT", struct.pack(">I", next(self._numbers)), _compressed(picture))
        else:
            putchunk(self._file, b"IDAT", _compressed(picture))
        self._has_begun = True

    def close(self) -> None:
        putchunk(self._file, b"IEND")


def _compressed(picture: Picture) -> bytes:
    step = picture.shape[2] * picture.itemsize
    rows = np.ascontiguousarray(picture, picture.dtype.newbyteorder(">")).view(np.uint8).reshape(len(picture), -1)
    filtered = np.insert(rows, 0, _SUBTRACT_LEFT, axis=1)
    filtered[:, 1 + step :] -= rows[:, :-step]
    compressor = zlib.compressobj(level=1, strategy=zlib.Z_RLE)
    return compressor.compress(np.ascontiguousarray(filtered).data) + compressor.flush()


def _chunks_for(info: dict[str, Any]) -> Iterator[tuple[bytes, bytes]]:
    if info.get("icc_profile"):
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(info["icc_profile"])
    yield from info.get("chunks", ())
    if "dpi" in info and all(0 < x < 1e6 for x in info["dpi"]):
        yield b"pHYs", struct.pack(">IIB", *(round(float(x) * _INCHES_IN_A_METRE) for x in info["dpi"]), _METRE)
    if info.get("exif"):
        yield b"eXIf", info["exif"].removeprefix(b"Exif\0\0")
    texts = PngInfo()
    for key, text in info.get("texts", {}).items():
        texts.add_itxt(key, text)
    yield from (chunk[:2] for chunk in texts.chunks)


def chunks_to_copy(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """A PNG's chunks that hold whatever its pixels become, but for those that are written from Pillow's `info`."""
    with path.open("rb") as file, suppress(SyntaxError, struct.error):  # Its end can be missing.
        file.seek(len(_MAGIC))
        chunks, kind = ChunkStream(file), b""
        while kind != b"IEND":
            kind, start, length = chunks.read()
            is_private_and_safe_to_copy = kind[1:2].islower() and kind[3:].islower()
            if kind in _COPIED or is_private_and_safe_to_copy:
                yield kind, file.read(length)
            file.seek(start + length + _CRC_BYTES)
