"""What `runtime.restore` has written into a folder, and from what: so it resumes, and replaces nothing else."""

from __future__ import annotations

import errno
import fcntl
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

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
        return cls.unread(path).model_copy(update={"sha256": sha256_of(path)})

    @classmethod
    def unread(cls, path: Path) -> Stamp:
        """It matches the file only while that is untouched."""
        status = path.stat()
        return cls(sha256="", size=status.st_size, modified_ns=status.st_mtime_ns, inode=status.st_ino)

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
    #: The source's write-ahead log, if it had one.
    log: Stamp | None = None
    #: Stands for the bundle and the options.
    method: str
    #: How many frames it has, if it is not whole.
    stopped_after: int | None = None


def as_text(path: Path) -> str:
    return str(path).encode(errors="backslashreplace").decode()


class Ledger:
    """One file of lines, which is also the lock by which processes and machines take turns to claim a name."""

    def __init__(self, out: Path) -> None:
        self.out, self._file = out, out / FOLDER / "results.jsonl"
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._bytes_read, self._lock = 0, threading.Lock()
        for file in (out / FOLDER).glob("*.jsonl"):
            if file != self._file:  # Earlier versions wrote one for each process.
                self._take(file.read_bytes())
        self.read()

    def read(self) -> None:
        """What other processes have added."""
        with suppress(FileNotFoundError), self._locked("rb", fcntl.LOCK_SH):
            pass

    @contextmanager
    def claiming(self) -> Iterator[Callable[[Entry], None]]:
        """Gives a function that adds an entry. Until the block ends, no other run gives a result its name."""
        self._file.parent.mkdir(exist_ok=True)
        with self._locked("a+b", fcntl.LOCK_EX) as file:

            def add(entry: Entry) -> None:
                line = b"\n" + entry.model_dump_json().encode()
                if file.write(line) < len(line):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

            yield add

    def entries_of(self, path: Path) -> list[Entry]:
        """Those of which this file is the result, unchanged. Two inputs can give the same one."""
        entries = self._entries.get(self.name_of(path), ()) if path.is_file() else ()
        return [entry for entry in entries if entry.result.matches(path)]

    def knows(self, path: Path) -> bool:
        """Whether a result ever had this name."""
        return self.name_of(path) in self._entries

    def name_of(self, path: Path) -> str:
        return as_text(path.relative_to(self.out))

    @contextmanager
    def _locked(self, mode: str, kind: int) -> Iterator[IO[bytes]]:
        """With all its entries read. On NFS, taking the lock also brings what other machines have written."""
        with self._lock, self._file.open(mode, buffering=0) as file:
            fcntl.flock(file, kind)
            file.seek(self._bytes_read)
            self._take(file.read())
            self._bytes_read = file.tell()
            yield file

    def _take(self, lines: bytes) -> None:
        for line in filter(None, lines.splitlines()):
            with suppress(ValidationError):  # A process was killed as it wrote, before its result took its place.
                entry = Entry.model_validate_json(line)
                self._entries[entry.name].append(entry)
