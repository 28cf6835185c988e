"""SQLite files of ROS 2. rosbags' own reader passes over a write-ahead log, and refuses a file that is cut short."""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rosbags.interfaces import Connection, ConnectionExtRosbag2, MessageDefinition, MessageDefinitionFormat
from rosbags.rosbag2.metadata import parse_qos

from runtime.media.recordings.storage import Block, Message, Storage

MAGIC = b"SQLite format 3\0"
_BLOCK_MESSAGES = 64


class Sqlite(Storage):
    """A block is a range of rows."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._opened() as database:
            definitions = {}
            with suppress(sqlite3.OperationalError):  # Before Iron there are none.
                definitions = dict(
                    database.execute("SELECT topic_type, encoded_message_definition FROM message_definitions")
                )
            database.row_factory = sqlite3.Row
            for topic in map(dict, database.execute("SELECT * FROM topics")):
                definition = MessageDefinition(MessageDefinitionFormat.MSG, definitions.get(topic["type"], ""))
                extras = ConnectionExtRosbag2(
                    topic["serialization_format"], parse_qos(topic.get("offered_qos_profiles", ""))
                )
                digest = topic.get("type_description_hash", "")
                self.connections[topic["id"]] = Connection(
                    topic["id"], topic["name"], topic["type"], definition, digest, 0, extras, None
                )
            self._list_blocks(database)

    def messages(self, block: Block) -> Iterator[Message]:
        query = "SELECT topic_id, timestamp, data FROM messages WHERE id >= ? ORDER BY id LIMIT ?"
        with (
            self._opened() as database,
            suppress(*[sqlite3.DatabaseError] * (self.is_cut_short and block is self.blocks[-1])),
        ):
            yield from map(Message._make, database.execute(query, (block.start, sum(block.counts.values()))))

    def _list_blocks(self, database: sqlite3.Connection) -> None:
        rows: list[tuple[int, int]] = []

        def end_block() -> None:
            self.blocks.append(Block(rows[0][0], rows[-1][0], Counter(topic for _, topic in rows)))
            rows.clear()

        try:
            for number, topic in database.execute("SELECT id, topic_id FROM messages ORDER BY id"):
                if len(rows) == _BLOCK_MESSAGES:
                    end_block()
                rows.append((number, topic))
        except sqlite3.DatabaseError:
            self.is_cut_short = True
        if rows:
            end_block()
        with self.path.open("rb") as file:
            head = file.read(32)
        page_size, pages = int.from_bytes(head[16:18], "big"), int.from_bytes(head[28:32], "big")
        self.is_cut_short |= self.path.stat().st_size < pages * (page_size if page_size > 1 else 65536)
        while self.is_cut_short and self.blocks:  # The last rows' data may be gone.
            last = self.blocks[-1]
            counts = Counter(message.connection for message in self.messages(last))
            self.blocks[-1:] = [last._replace(counts=counts)] if counts else []
            if counts:
                break

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        with closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?{mode}", uri=True)) as database:
            database.execute("PRAGMA writable_schema = ON")  # Else a file shorter than its header says is refused.
            yield database
