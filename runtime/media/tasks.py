"""From the inputs that a user names to the files that are to be restored, each with its result's name."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from tqdm import tqdm

from runtime.errors import FrameError, printable
from runtime.media.folders import list_files
from runtime.media.images import ImageFile
from runtime.media.interface import MediaFile
from runtime.media.ledger import Ledger
from runtime.media.recordings import METADATA, has_recording_suffix, is_recording_folder
from runtime.media.sources import open_file


@dataclass(frozen=True)
class Task:
    source: MediaFile
    target: Path
    #: For a recording's metadata, the tasks of the files beside it.
    members: tuple[Task, ...] = ()

    @property
    def is_photo(self) -> bool:
        return isinstance(self.source, ImageFile) and len(self.source) == 1

    @property
    def is_listing(self) -> bool:
        """Then it is done after its members."""
        return self.target.name == METADATA


class Fate(str, Enum):
    RESTORED = "restored"
    ALREADY_DONE = "already done"
    NOT_MEDIA = "not media"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    source: Path
    fate: Fate
    #: Why it failed; or, if it was restored, what did not come through.
    reason: str = ""


def plan_tasks(inputs: Sequence[Path], ledger: Ledger, topics: Sequence[str] = ()) -> tuple[list[Task], list[Outcome]]:
    """The tasks, and the outcome of each file that has none. A result keeps its input's stem and subfolder."""
    places, unreadable = _places(inputs, ledger)
    outcomes = [
        Outcome(folder, Fate.FAILED, printable(f"{folder} cannot be read: {why}")) for folder, why in unreadable
    ]
    wished = []
    for path, place in tqdm(places.items(), "Listing", unit="file", delay=2, leave=False):
        try:
            source = open_file(path, topics)
            if source is None:
                outcomes.append(Outcome(path, Fate.NOT_MEDIA))
            else:
                wished.append(Task(source, ledger.out / place.with_suffix(source.result_suffix)))
        except (FrameError, OSError) as error:
            outcomes.append(Outcome(path, Fate.FAILED, str(error).replace(str(path), printable(path))))
    return _Names(wished, [path.resolve() for path in places], ledger.out).tasks(), outcomes


def _key(path: Path) -> str:
    return str(path.parent.resolve() / path.name).lower()  # In lower case, since some file systems ignore case.


class _Names:
    """Gives each result a name of its own, which is the one that it wishes for wherever that can be."""

    def __init__(self, wished: Sequence[Task], inputs: Sequence[Path], out: Path) -> None:
        self._wished, self._out = wished, out
        self._wanted = Counter(_key(task.target) for task in wished)
        self._wanted_folders = {_key(task.target.parent) for task in wished}
        self._taken = set(map(_key, inputs))
        #: The last number that was tried after each name.
        self._numbers = Counter[str]()

    def tasks(self) -> list[Task]:
        listings = {task.source.path.parent: task for task in self._wished if task.is_listing}
        members, others = defaultdict(list), []
        for task in self._wished:
            if task.source.path.parent in listings and has_recording_suffix(task.source.path):
                members[task.source.path.parent].append(task)
            elif not task.is_listing:
                others.append(task)
        recordings = [task for folder, x in listings.items() for task in self._name_recording(x, members[folder])]
        return recordings + list(map(self._name_file, others))

    def _name_recording(self, listing: Task, members: Sequence[Task]) -> list[Task]:
        """Its metadata lists its files by name, so they keep theirs, and a second `drive` becomes `drive-2`."""
        wish = folder = listing.target.parent
        if wish == self._out:
            wish = wish / listing.source.path.parent.resolve().name
        while _key(folder / METADATA) in self._taken or (
            folder != listing.target.parent and _key(folder) in self._wanted_folders
        ):
            folder = wish.with_name(f"{wish.name}-{self._next_number(wish)}")
        files = [Task(member.source, folder / member.target.name) for member in members]
        tasks = [*files, Task(listing.source, folder / METADATA, tuple(files))]
        self._taken.update(_key(task.target) for task in tasks)
        return tasks

    def _name_file(self, task: Task) -> Task:
        """a.jpg beside a.png gives a-jpg.png and a-png.png; the same name from two folders is numbered."""
        wish = task.target
        if self._wanted[_key(wish)] > 1:
            wish = wish.with_stem(f"{wish.stem}-{task.source.path.suffix[1:]}")
        name = wish
        while _key(name) in self._taken or (name != task.target and _key(name) in self._wanted):
            name = wish.with_stem(f"{wish.stem}-{self._next_number(wish)}")
        self._taken.add(_key(name))
        return Task(task.source, name)

    def _next_number(self, name: Path) -> int:
        self._numbers[_key(name)] += 1
        return 1 + self._numbers[_key(name)]


def _places(inputs: Sequence[Path], ledger: Ledger) -> tuple[dict[Path, Path], list[tuple[Path, str]]]:
    """Each file once, with its place within the input that holds it; and the folders that cannot be read, with why."""
    unreadable: list[tuple[Path, str]] = []
    places: dict[Path, tuple[Path, Path]] = {}
    out = ledger.out.resolve()
    for given in inputs:
        if not given.exists():
            raise FrameError(f"{given} does not exist")
        folder = given if given.is_dir() else given.parent
        root = folder.resolve()
        files = list_files(given, lambda *fault: unreadable.append(fault)) if given.is_dir() else [given]
        is_recording = given / METADATA in files and is_recording_folder(given)
        own_name = root.name if is_recording else ""  # Its files belong together.
        for path in files:
            real = path.parent.resolve() / path.name
            if real.is_relative_to(out):
                if not root.is_relative_to(out) and ledger.knows(ledger.out / real.relative_to(out)):
                    continue  # An earlier result, in an --out that lies within the input.
                if out.is_relative_to(root):
                    raise FrameError(f"{out} holds the input {path}, which could be replaced; choose another --out")
            places.setdefault(path.absolute(), (path, own_name / path.relative_to(folder)))
    if not places and not unreadable:
        raise FrameError(f"{', '.join(map(str, inputs))} holds no files")
    return dict(places.values()), unreadable
