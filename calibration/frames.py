"""The user's frames: a spread of them from a folder or a video, read again each time they are needed."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from runtime.errors import FrameError
from runtime.images import Frame, list_files, read_image, resize
from runtime.pairs import find_pairs
from runtime.sizes import Size

#: Ranges settle long before this many.
MOST_FRAMES = 100
GATE_FRAMES = 3
FEWEST_FOR_INT8 = 2 * GATE_FRAMES
#: In grey levels, between thumbnails: less than this is sensor noise.
_LEAST_DIFFERENCE = 2.0


@dataclass(frozen=True)
class UserFrame:
    name: str
    frame: Frame
    clean: Frame | None


def spread(count: int, wanted: int) -> list[int]:
    """Up to `wanted` indices, evenly spaced."""
    wanted = min(wanted, count)
    return [(2 * i + 1) * count // (2 * wanted) for i in range(wanted)]


class UserFrames:
    """No frame is both in `for_gate` and in `for_calibration`, even under another name."""

    def __init__(self, source: Path, ground_truth: Path | None = None) -> None:
        if not source.exists():
            raise FrameError(f"{source} does not exist")
        if ground_truth and not source.is_dir():
            raise FrameError("--ground-truth needs --frames to be a folder, since frames are paired by name")
        self.source, self.has_truth = source, ground_truth is not None
        self._pairs = find_pairs(source, ground_truth) if ground_truth else None
        if self._pairs:
            self._files: list[Path] | None = [pair.degraded for pair in self._pairs]
        else:
            self._files = list_files(source) if source.is_dir() else None
        self.total = len(self._files) if self._files else self._count_video()
        self._survey(spread(self.total, MOST_FRAMES))

    def for_gate(self, size: Size) -> Iterator[UserFrame]:
        return self._resized(self._gate, size)

    def for_calibration(self, size: Size) -> Iterator[UserFrame]:
        return self._resized(self._calibration, size)

    @property
    def calibration_count(self) -> int:
        return len(self._calibration)

    def require_variety(self) -> None:
        """INT8 ranges are only as good as the frames that set them."""
        if self._contrast < _LEAST_DIFFERENCE:
            raise FrameError(f"the frames of {self.source} are blank; INT8 needs real scenes to calibrate on")
        if self.total > 1 and self._variety < _LEAST_DIFFERENCE:
            raise FrameError(f"the frames of {self.source} are all alike; INT8 needs varied scenes to calibrate on")
        if (count := len(self._gate) + len(self._calibration)) < FEWEST_FOR_INT8:
            raise FrameError(
                f"{self.source} has too few different frames: {count}, where INT8 needs at least {FEWEST_FOR_INT8}"
            )

    def _survey(self, indices: Sequence[int]) -> None:
        self.sizes: Counter[Size] = Counter()
        distinct: dict[bytes, int] = {}
        thumbnails, digest = [], hashlib.sha256()
        frames = tqdm(self._read(indices), desc="Reading frames", total=len(indices), unit="frame")
        for index, item in zip(indices, frames, strict=True):
            self.sizes[Size.of(item.frame)] += 1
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
        self._calibration = [index for index in usable if index not in self._gate]

    def _resized(self, indices: Sequence[int], size: Size) -> Iterator[UserFrame]:
        for item in self._read(indices):
            yield UserFrame(
                item.name, resize(item.frame, *size), None if item.clean is None else resize(item.clean, *size)
            )

    def _read(self, indices: Sequence[int]) -> Iterator[UserFrame]:
        if self._files is None:
            from runtime.video import read_frames

            for index, frame in zip(indices, read_frames(self.source, indices), strict=True):
                yield UserFrame(f"{self.source.name}#{index}", frame, None)
            return
        for index in indices:
            path = self._files[index]
            frame, clean = self._pairs[index].read() if self._pairs else (read_image(path), None)
            yield UserFrame(str(path.relative_to(self.source)), frame, clean)

    def _count_video(self) -> int:
        from runtime.video import count_frames

        return count_frames(self.source)
