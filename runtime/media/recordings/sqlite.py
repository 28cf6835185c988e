"""SQLite files of ROS 2. A copy has the same tables and rows, whichever version of rosbag2 wrote them."""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from mcap.records import Message

from runtime.media.recordings import write_ahead_log
from runtime.media.recordings.storage import BLOCK_BYTES, Block, Channel, MessageType, NewChannel, Storage, Write

MAGIC = b"SQLite format 3\0"
_BLOCK_ROWS, _LAST_ID = 4096, 2**63 - 1
#: After damage, each of this many rows is tried; then every second one, and so on, up to the longest stride.
_TRIES_AT_A_STRIDE, _LONGEST_STRIDE = 512, 2**24
_COLUMNS = ("id", "topic_id", "timestamp", "data")


@dataclass
class _Row(Message):
    """Its `sequence` is its id."""

    other_columns: Sequence[Any]


class Sqlite(Storage):
    unit = "rows"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._opened() as database:
            definitions = {}
            with suppress(sqlite3.DatabaseError):  # Before Iron there are none.
                query = "SELECT topic_type, CAST(encoded_message_definition AS BLOB) FROM message_definitions"
                definitions = dict(database.execute(query))
            topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
            for number, topic, message_type, encoding in topics:
                self.channels[number] = Channel(topic, message_type, encoding, definitions.get(message_type, b""))
            others = [name for name in _columns_of(database, "messages") if name not in _COLUMNS]
            self._columns = [*_COLUMNS, *others]
            self._list_blocks(database)
        with path.open("rb") as file:
            head = file.read(32)
        page_size, pages = int.from_bytes(head[16:18], "big"), int.from_bytes(head[28:32], "big")
        if path.stat().st_size < pages * (page_size if page_size > 1 else 65536) and not write_ahead_log(path):
            self.faults.append("the file is cut short")
            self._count_by_reading()

    def records(self, block: Block) -> Iterator[Message]:
        with self._opened() as database:
            for number, topic, time, data, *others in _rows(database, _names(self._columns), block.start, block.end):
                yield _Row(topic, time, data, time, number, others)

    @contextmanager
    def copy_to(self, target: Path, new_channels: Collection[NewChannel]) -> Iterator[Write]:
        def write(originals: Sequence[Any], added: Sequence[tuple[NewChannel, Any]]) -> None:
            rows = [(x.sequence, x.channel_id, x.log_time, x.data, *x.other_columns) for x in originals]
            rows += [(next(ids), new_topics[new], x.log_time, x.data, *x.other_columns) for new, x in added]
            _insert(copy, "messages", self._columns, rows)

        ids = count(1 + max((block.end for block in self.blocks), default=0))
        new_topics = {new: number for number, new in enumerate(new_channels, 1 + max(self.channels, default=0))}
        try:
            with self._opened() as source, closing(sqlite3.connect(target, check_same_thread=False)) as copy:
                copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                query = (
                    "SELECT type, name, sql FROM sqlite_master WHERE sql LIKE 'CREATE%' AND name NOT GLOB 'sqlite_*'"
                )
                schema = source.execute(query).fetchall()
                for name, statement in ((name, statement) for kind, name, statement in schema if kind == "table"):
                    copy.execute(statement)
                    if name != "messages":
                        _insert(copy, name, _columns_of(source, name), self._readable_rows(source, name))
                for new, number in new_topics.items():
                    _add_topic(copy, new, number)
                yield write
                for statement in (statement for kind, _, statement in schema if kind != "table"):
                    copy.execute(statement)
                copy.commit()
        except sqlite3.Error as error:
            raise OSError(f"it cannot be copied: {error}") from error

    def _readable_rows(self, database: sqlite3.Connection, table: str) -> Iterator[Any]:
        try:
            yield from database.execute(f"SELECT * FROM {_names([table])}")
        except sqlite3.DatabaseError:
            self.faults.append(f"its table {table} is damaged or cut short")

    def _list_blocks(self, database: sqlite3.Connection) -> None:
        first, last, size, counts = 0, 0, 0, Counter[int]()
        try:
            for last, topic, length in _rows(database, "id, topic_id, length(data)", 0, _LAST_ID):
                first, size = first if counts else last, size + (length or 0)
                counts[topic] += 1
                if size > BLOCK_BYTES or last - first >= _BLOCK_ROWS:
                    self.blocks.append(Block(first, last, counts))
                    size, counts = 0, Counter()
        except sqlite3.DatabaseError as error:
            self.faults.append(f"some of its rows are damaged or cut short ({error})")
        if counts:
            self.blocks.append(Block(first, last, counts))

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        mode = "mode=ro" if write_ahead_log(self.path) else "immutable=1"
        with closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?{mode}", uri=True)) as database:
            database.execute("PRAGMA writable_schema = ON")  # Else a file shorter than its header says is refused.
            yield database


def _add_topic(database: sqlite3.Connection, new: NewChannel, number: int) -> None:
    """Its row starts as the camera's, since the columns depend on the version of rosbag2."""
    changes: dict[str, object] = {"id": number, "name": new.topic}
    own = new.own_type
    if own:
        changes |= {"type": own.name, "serialization_format": own.encoding, "type_description_hash": own.digest}
        changes["offered_qos_profiles"] = ""  # With none, it is played with the default QoS.
        _add_definition(database, own)
    columns = _columns_of(database, "topics")
    camera = database.execute(f"SELECT {_names(columns)} FROM topics WHERE id = ?", (new.camera,)).fetchone()
    row = [changes.get(column, value) for column, value in zip(columns, camera, strict=True)]
    _insert(database, "topics", columns, [row])


def _add_definition(database: sqlite3.Connection, message_type: MessageType) -> None:
    """Unless it is there already, or the database keeps no definitions, as before Iron."""
    table = "message_definitions"
    if not _columns_of(database, table):
        return
    if database.execute(f"SELECT 1 FROM {table} WHERE topic_type = ?", (message_type.name,)).fetchone():
        return
    row = {
        "topic_type": message_type.name,
        "encoding": message_type.definition_encoding,
        "encoded_message_definition": message_type.definition.decode(errors="replace"),
        "type_description_hash": message_type.digest,
    }
    _insert(database, table, list(row), [list(row.values())])


def _rows(database: sqlite3.Connection, columns: str, first: int, last: int) -> Iterator[Any]:
    """Every message with an id in that range that can be read; then, if any cannot, the error. The id comes first."""
    query = f"SELECT {columns} FROM messages WHERE id BETWEEN ? AND ? ORDER BY id"
    try:
        for row in database.execute(query, (first, last)):
            first = row[0] + 1
            yield row
    except sqlite3.DatabaseError:
        failures = 0
        while 2 ** (failures // _TRIES_AT_A_STRIDE) <= _LONGEST_STRIDE:
            try:
                row = database.execute(f"{query} LIMIT 1", (first, last)).fetchone()
            except sqlite3.DatabaseError:
                first, failures = first + 2 ** (failures // _TRIES_AT_A_STRIDE), failures + 1
                continue
            if row is None:
                break
            first, failures = row[0] + 1, 0
            yield row
        raise


def _names(names: Sequence[str]) -> str:
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def _columns_of(database: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", (table,))]


def _insert(database: sqlite3.Connection, table: str, columns: Sequence[str], rows: Any) -> None:
    places = ", ".join("?" * len(columns))
    database.executemany(f"INSERT INTO {_names([table])} ({_names(columns)}) VALUES ({places})", rows)
