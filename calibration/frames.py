"""The user's frames: a spread of them from any source, read again each time they are needed."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from runtime.bundle.formats import Formats, InputFormat
from runtime.errors import FrameError
from runtime.frames import Size, resize
from runtime.media.interface import FrameSource, SourceFrame

#: At most this many frames are read. INT8's ranges settle long before.
MOST_FRAMES = 100
#: This many of them go to the parity gate.
GATE_FRAMES = 3
#: A third of the others, up to this many, are held out of calibration to judge the INT8 search's plans.
_MOST_FOR_SEARCH = 12
FEWEST_FOR_INT8 = 2 * GATE_FRAMES
#: Thumbnails that differ by fewer grey levels than this are alike: it is sensor noise.
_LEAST_DIFFERENCE = 2.0


def spread(count: int, wanted: int) -> list[int]:
    """Up to `wanted` indices, evenly spaced."""
    wanted = min(wanted, count)
    return [(2 * i + 1) * count // (2 * wanted) for i in range(wanted)]


class UserFrames:
    """Frames split between the gate, the INT8 search and calibration. None is in two, even under another name."""

    def __init__(self, source: FrameSource, formats: Formats | None = None) -> None:
        """A recording's YUV is read with the matrix and the range of `formats`."""
        self.source, self._formats = source, formats or Formats()
        self._survey(spread(len(source), MOST_FRAMES))

    def for_gate(self, size: Size) -> Iterator[SourceFrame]:
        return self._resized(self._gate, size)

    def for_calibration(self, size: Size) -> Iterator[SourceFrame]:
        return self._resized(self._calibration, size)

    @property
    def gate_names(self) -> list[str]:
        return list(map(self.source.name, self._gate))

    @property
    def calibration_count(self) -> int:
        return len(self._calibration)

    def for_search(self, size: Size) -> Iterator[SourceFrame]:
        return self._resized(self._search, size)

    def require_variety(self) -> None:
        """Refuses frames that are blank, alike or too few to set INT8's ranges."""
        if self._contrast < _LEAST_DIFFERENCE:
            raise FrameError(f"the frames of {self.source.path} are blank; INT8 needs real scenes to calibrate on")
        if len(self.source) > 1 and self._variety < _LEAST_DIFFERENCE:
            raise FrameError(
                f"the frames of {self.source.path} are all alike; INT8 needs varied scenes to calibrate on"
            )
        count = len(self._gate) + len(self._search) + len(self._calibration)
        if count < FEWEST_FOR_INT8:
            raise FrameError(
                f"{self.source.path} has too few different frames: {count}, where INT8 needs at least {FEWEST_FOR_INT8}"
            )

    def _survey(self, indices: Sequence[int]) -> None:
        """Reads these frames once: to note their sizes and formats, to hash them, and to split the distinct ones."""
        self.sizes: Counter[Size] = Counter()
        #: The pixel formats of the frames that come raw from a camera, as in a recording.
        self.pixel_formats: set[InputFormat] = set()
        distinct: dict[bytes, int] = {}
        thumbnails, digest = [], hashlib.sha256()
        frames = tqdm(self._read(indices), desc="Reading frames", total=len(indices), unit="frame")
        for index, item in zip(indices, frames, strict=True):
            self.sizes[Size.of(item.frame)] += 1
            if item.raw:
                self.pixel_formats.add(item.raw[0])
            thumbnails.append(resize(item.frame, 32, 32).astype(np.float32))
            fingerprint = hashlib.sha256(item.frame.tobytes()).digest()
            distinct.setdefault(fingerprint, index)
            digest.update(f"{item.name} {item.frame.shape}".encode(errors="replace") + fingerprint)
            digest.update(b"" if item.clean is None else item.clean.tobytes())
        self.sha256 = digest.hexdigest()
        self._contrast = max(thumbnail.std(axis=(0, 1)).max() for thumbnail in thumbnails)
        self._variety = max(np.abs(thumbnail - thumbnails[0]).mean() for thumbnail in thumbnails)
        usable = list(distinct.values())
        self._gate = [usable[i] for i in spread(len(usable), GATE_FRAMES)]
        rest = [index for index in usable if index not in self._gate]
        self._search = [rest[i] for i in spread(len(rest), min(len(rest) // 3, _MOST_FOR_SEARCH))]
        self._calibration = [index for index in rest if index not in self._search]

    def _read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        for item in self.source.read(indices):
            formats = replace(self._formats, input=item.raw[0] if item.raw else "rgb")
            if item.raw and formats.is_yuv:
                yield replace(item, frame=formats.input_to_rgb(item.raw[1]))
            else:
                yield item

    def _resized(self, indices: Sequence[int], size: Size) -> Iterator[SourceFrame]:
        for item in self._read(indices):
            clean = None if item.clean is None else resize(item.clean, *size)
            yield SourceFrame(item.name, resize(item.frame, *size), clean)
