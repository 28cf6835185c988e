"""What `runtime.restore` has written into a folder, and from what: so it resumes, and replaces nothing else."""

from __future__ import annotations

import threading
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from runtime.files import sha256_of

FOLDER = ".restored"


class Stamp(BaseModel):
    """A file's content."""

    sha256: str
    size: int
    modified_ns: int
    inode: int

    @classmethod
    def of(cls, path: Path) -> Stamp:
        status = path.stat()
        return cls(sha256=sha256_of(path), size=status.st_size, modified_ns=status.st_mtime_ns, inode=status.st_ino)

    def matches(self, path: Path) -> bool:
        """A file that has not been touched is not read again."""
        status = path.stat()
        is_untouched = (status.st_mtime_ns, status.st_ino) == (self.modified_ns, self.inode)
        return status.st_size == self.size and (is_untouched or sha256_of(path) == self.sha256)


class Entry(BaseModel):
    #: Within the folder, with any bytes that are no text escaped.
    name: str
    result: Stamp
    source_name: str
    source: Stamp
    #: Stands for the bundle and the options.
    method: str
    #: How many frames it has, if it is not whole.
    stopped_after: int | None = None


def as_text(path: Path) -> str:
    return str(path).encode(errors="backslashreplace").decode()


class Ledger:
    """Each process adds lines to a file of its own, so that machines can share the folder."""

    def __init__(self, out: Path) -> None:
        self.out, self._own_file, self._lock = out, out / FOLDER / f"{uuid.uuid4().hex}.jsonl", threading.Lock()
        self.read()

    def read(self) -> None:
        """Again, for what other processes have added."""
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        for line in (line for file in (self.out / FOLDER).glob("*.jsonl") for line in file.read_bytes().splitlines()):
            with suppress(ValidationError):  # A process was killed as it wrote, before its result took its place.
                entry = Entry.model_validate_json(line)
                self._entries[entry.name].append(entry)

    def entries_of(self, path: Path) -> list[Entry]:
        """Those of which this file is the result, unchanged. Two inputs can give the same one."""
        entries = self._entries.get(self.name_of(path), ()) if path.is_file() else ()
        return [entry for entry in entries if entry.result.matches(path)]

    def knows(self, path: Path) -> bool:
        """Whether a result ever had this name."""
        return self.name_of(path) in self._entries

    def name_of(self, path: Path) -> str:
        return as_text(path.relative_to(self.out))

    def add(self, entry: Entry) -> None:
        with self._lock:
            self._own_file.parent.mkdir(exist_ok=True)
            with self._own_file.open("ab") as file:
                file.write(b"\n" + entry.model_dump_json().encode())
            self._entries[entry.name].append(entry)
