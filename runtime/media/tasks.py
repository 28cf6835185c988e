"""From the inputs that a user names to the files that are to be restored, each with its result's name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from tqdm import tqdm

from runtime.errors import FrameError
from runtime.media.folders import list_files
from runtime.media.interface import MediaFile
from runtime.media.ledger import Ledger
from runtime.media.recordings import is_recording_folder
from runtime.media.sources import open_file


@dataclass(frozen=True)
class Task:
    source: MediaFile
    target: Path


class Fate(str, Enum):
    RESTORED = "restored"
    ALREADY_DONE = "already done"
    NOT_MEDIA = "not media"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    source: Path
    fate: Fate
    reason: str = ""


def plan_tasks(inputs: Sequence[Path], ledger: Ledger, topics: Sequence[str] = ()) -> tuple[list[Task], list[Outcome]]:
    """The tasks, and the outcome of each file that has none. A result keeps its input's stem and subfolder."""
    places, out = _places(inputs, ledger), ledger.out
    wished, outcomes = [], []
    for path, place in tqdm(places.items(), "Listing", unit="file", delay=2, leave=False):
        try:
            if (source := open_file(path, topics)) is None:
                outcomes.append(Outcome(path, Fate.NOT_MEDIA))
            else:
                wished.append((source, out / place.with_suffix(source.result_suffix)))
        except (FrameError, OSError) as error:
            outcomes.append(Outcome(path, Fate.FAILED, str(error)))

    def key(path: Path) -> str:
        return str(path.parent.resolve() / path.name).lower()  # In lower case, since some file systems ignore case.

    wanted = Counter(key(target) for _, target in wished)
    taken, tasks = {key(path.resolve()) for path in places}, []
    for source, target in wished:
        # a.jpg beside a.png gives a-jpg.png and a-png.png; the same name from two folders is numbered.
        stem = target.stem if wanted[key(target)] == 1 else f"{target.stem}-{source.path.suffix[1:]}"
        number, candidate = 1, target.with_stem(stem)
        while key(candidate) in taken or (candidate != target and key(candidate) in wanted):
            candidate = target.with_stem(f"{stem}-{(number := number + 1)}")
        taken.add(key(candidate))
        tasks.append(Task(source, candidate))
    return tasks, outcomes


def _places(inputs: Sequence[Path], ledger: Ledger) -> dict[Path, Path]:
    """Each file once, with its place within the input that holds it."""
    places: dict[Path, tuple[Path, Path]] = {}
    out = ledger.out.resolve()
    for given in inputs:
        if not given.exists():
            raise FrameError(f"{given} does not exist")
        folder = given if given.is_dir() else given.parent
        root = folder.resolve()
        own_name = root.name if given.is_dir() and is_recording_folder(given) else ""  # Its files belong together.
        for path in list_files(given) if given.is_dir() else [given]:
            if (real := path.parent.resolve() / path.name).is_relative_to(out):
                if not root.is_relative_to(out) and ledger.knows(ledger.out / real.relative_to(out)):
                    continue  # An earlier result, in an --out that lies within the input.
                if out.is_relative_to(root):
                    raise FrameError(f"{out} holds the input {path}, which could be replaced; choose another --out")
            places.setdefault(path.absolute(), (path, own_name / path.relative_to(folder)))
    if not places:
        raise FrameError(f"{', '.join(map(str, inputs))} holds no files")
    return dict(places.values())
