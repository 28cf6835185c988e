"""What the restore command costs besides restoring: copying a recording's other messages, and naming many inputs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from rosbags.typesys import Stores, get_typestore

from benchmarks.report.table import Table
from benchmarks.timing.clock import seconds_of
from runtime.files import flush_to_disk
from runtime.frames import Size
from runtime.media.batch import Batch
from runtime.media.images import write_image
from runtime.media.ledger import Ledger
from runtime.media.tasks import Fate, plan_tasks
from runtime.restorer import Restorer

_COPY_NOTE = (
    "Seconds, the best of three, to copy an MCAP file that has one picture beside its other messages. The library "
    "reads with checksums, writes, and flushes to the disk. The command does that too, and hashes both files for "
    "resuming. Its start-up is left out."
)
_INPUTS_NOTE = "Seconds for images that all have one name, each in a folder of its own. The start-up is left out."
_IMAGE = "sensor_msgs/msg/Image"
#: The bytes of a message, as an IMU's and a lidar's.
_MESSAGE_BYTES = (300, 1_000_000)


def _restore(restorer: Restorer, inputs: Sequence[Path], out: Path) -> None:
    ledger = Ledger(out)
    tasks, _ = plan_tasks(inputs, ledger)
    fates = [outcome.fate for outcome in Batch(restorer, ledger).run(tasks)]
    assert fates == [Fate.RESTORED] * len(inputs)


def _seconds(work: Callable[[Path], None], out: Path) -> float:
    out.mkdir()
    seconds = seconds_of(work, out)
    shutil.rmtree(out)
    return seconds


def _write_recording(path: Path, size: Size, message_bytes: int, count: int, compression: CompressionType) -> None:
    store = get_typestore(Stores.ROS2_HUMBLE)
    header = store.types["std_msgs/msg/Header"](store.types["builtin_interfaces/msg/Time"](0, 0), "camera")
    pixels = np.zeros(3 * size.width * size.height, np.uint8)
    image = store.types[_IMAGE](header, size.height, size.width, "rgb8", 0, 3 * size.width, pixels)
    with path.open("wb") as file:
        writer = Writer(file, compression=compression)
        writer.start("ros2")
        schema = writer.register_schema(_IMAGE, "ros2msg", store.generate_msgdef(_IMAGE, ros_version=2)[0].encode())
        camera = writer.register_channel("/camera", "cdr", schema)
        writer.add_message(camera, 0, bytes(store.serialize_cdr(image, _IMAGE)), 0)
        sensor = writer.register_channel("/sensor", "cdr", 0)
        for number in range(count):  # Half of each can be compressed.
            writer.add_message(sensor, number, os.urandom(message_bytes // 2).ljust(message_bytes), number)
        writer.finish()


def _copy_with_the_library(source: Path, compression: CompressionType, out: Path) -> None:
    with source.open("rb") as file, (out / source.name).open("wb") as copy:
        reader, writer = make_reader(file, validate_crcs=True), Writer(copy, compression=compression)
        writer.start(reader.get_header().profile)
        summary: Any = reader.get_summary()
        for schema in summary.schemas.values():
            writer.register_schema(schema.name, schema.encoding, schema.data)
        for channel in summary.channels.values():
            writer.register_channel(channel.topic, channel.message_encoding, channel.schema_id)
        for _, _, message in reader.iter_messages(log_time_order=False):
            writer.add_message(
                message.channel_id, message.log_time, message.data, message.publish_time, message.sequence
            )
        writer.finish()
    flush_to_disk(out / source.name)


def copy_table(restorer: Restorer, megabytes: int, folder: Path) -> Table:
    rows, source, out = [], folder / "drive.mcap", folder / "copies"
    for message_bytes, compression in product(_MESSAGE_BYTES, (CompressionType.NONE, CompressionType.ZSTD)):
        count = megabytes * 10**6 // message_bytes
        _write_recording(source, restorer.sizes[0], message_bytes, count, compression)
        ways = partial(_copy_with_the_library, source, compression), partial(_restore, restorer, [source])
        library, ours = np.min([[_seconds(way, out) for way in ways] for _ in range(3)], axis=0).tolist()
        figures = {"library": library, "command": ours, "share_of_its_speed": library / ours}
        rounded = {name: round(value, 2) for name, value in figures.items()}
        rows.append(
            {"messages": f"{count:,} of {message_bytes:,} bytes", "chunks": compression.name.lower(), **rounded}
        )
    return Table("Copying a recording", _COPY_NOTE, rows)


def many_inputs_table(restorer: Restorer, count: int, folder: Path) -> Table:
    """For `count` inputs, and for ten times as many."""
    size, original = restorer.sizes[0], folder / "frame.png"
    write_image(original, np.zeros((size.height, size.width, 3), np.uint8))
    inputs = [folder / "inputs" / str(number) / original.name for number in range(10 * count)]
    for path in inputs:
        path.parent.mkdir(parents=True)
        shutil.copy(original, path)
    rows = []
    for some in (inputs[:count], inputs):
        seconds = _seconds(partial(_restore, restorer, some), folder / "results")
        rows.append(
            {"inputs": len(some), "seconds": round(seconds, 2), "ms_each": round(1000 * seconds / len(some), 2)}
        )
    return Table("Many inputs", _INPUTS_NOTE, rows)
