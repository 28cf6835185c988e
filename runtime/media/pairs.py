"""Matching degraded frames to their ground truth by name, as the public data sets ship them. Never by position."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runtime.errors import FrameError
from runtime.frames import Frame
from runtime.media.folders import list_images
from runtime.media.images import read_image
from runtime.media.interface import SourceFrame

_CLEAN_ROLE = re.compile(r"[-_ ](clean|clear|gt|norain|target)$|^norain[-_]")
_DEGRADED_ROLE = re.compile(r"[-_ ](in|input|rainy?|hazy|haze|snowy?|fog|foggy)$|^rain[-_]")
#: RESIDE's airlight and density (0001_0.8_0.2), and Outdoor-Rain's streak settings (im_0002_s80_a04).
_SYNTHESIS_SETTINGS = re.compile(r"^(\d+)(?:_[\d.]+){1,2}$|^(.+)_s\d+_a\d+$")
#: The heights and widths of SOTS-indoor, whose ground truth has a border of ten pixels that its hazy frames lack.
_SOTS_INDOOR = ((460, 620), (480, 640))


@dataclass(frozen=True)
class Pair:
    degraded: Path
    clean: Path

    def read(self) -> tuple[Frame, Frame]:
        degraded, clean = read_image(self.degraded), read_image(self.clean)
        if (degraded.shape[:2], clean.shape[:2]) == _SOTS_INDOOR:
            clean = clean[10:-10, 10:-10]
        if degraded.shape != clean.shape:
            raise FrameError(
                f"{self.degraded} is {degraded.shape[1]}x{degraded.shape[0]}, "
                f"but its ground truth {self.clean} is {clean.shape[1]}x{clean.shape[0]}"
            )
        return degraded, clean


@dataclass
class PairedFolder:
    """A folder's frames, each with its ground truth."""

    path: Path
    pairs: Sequence[Pair]
    topics: tuple[str, ...] = ()

    @property
    def files(self) -> list[Path]:
        return [path for pair in self.pairs for path in (pair.degraded, pair.clean)]

    def __len__(self) -> int:
        return len(self.pairs)

    def name(self, index: int) -> str:
        return str(self.pairs[index].degraded.relative_to(self.path))

    def read(self, indices: Sequence[int]) -> Iterator[SourceFrame]:
        return (SourceFrame(self.name(index), *self.pairs[index].read()) for index in indices)


def find_pairs(degraded_folder: Path, clean_folder: Path) -> list[Pair]:
    """A pair for every degraded frame, or an error that names those with no ground truth or with several."""
    pairs, faults = match_pairs(degraded_folder, clean_folder)
    if faults or not pairs:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        problem = "; ".join(faults[:5]) + more or "there is only ground truth"
        raise FrameError(f"cannot pair {degraded_folder} with the ground truth in {clean_folder}: {problem}")
    return pairs


def match_pairs(degraded_folder: Path, clean_folder: Path) -> tuple[list[Pair], list[str]]:
    """The pairs, and a sentence for each degraded frame that has none."""
    degraded, clean = list_images(degraded_folder), list_images(clean_folder)
    if degraded_folder.samefile(clean_folder):
        clean = [path for path in clean if _CLEAN_ROLE.search(path.stem.lower())]
        degraded = [path for path in degraded if not _CLEAN_ROLE.search(path.stem.lower())]

    by_scene = defaultdict(list)
    for path in clean:
        by_scene[path.parent.relative_to(clean_folder), _CLEAN_ROLE.sub("", path.stem.lower())].append(path)

    pairs, faults = [], []
    for path in degraded:
        keys = [(path.parent.relative_to(degraded_folder), scene) for scene in _scenes(path.stem.lower())]
        matches = next((by_scene[key] for key in keys if key in by_scene), [])
        if len(matches) == 1:
            pairs.append(Pair(path, matches[0]))
        else:
            found = " and ".join(match.name for match in matches)
            faults.append(f"{path.name} matches {found or 'nothing'}")
    return pairs, faults


def _scenes(stem: str) -> list[str]:
    """The names that this frame's ground truth may have, the most literal first."""
    return [stem, _DEGRADED_ROLE.sub("", stem), _SYNTHESIS_SETTINGS.sub(lambda match: match[1] or match[2], stem)]
