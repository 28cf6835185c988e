"""Frames that are counted through parts in a row, such as a folder's files."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby


class Parts:
    def __init__(self, lengths: Iterable[int]) -> None:
        self.starts = [0, *accumulate(lengths)]
        self.frames = self.starts[-1]

    def part_of(self, index: int) -> int:
        return bisect.bisect_right(self.starts, index) - 1

    def split(self, indices: Iterable[int]) -> Iterator[tuple[int, list[int]]]:
        """Each part that has some of these ascending indices, with them."""
        return ((part, list(group)) for part, group in groupby(indices, self.part_of))
