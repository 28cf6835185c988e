"""What a recording's result keeps, and what damage costs. We write with none of the readers that judge it here."""

import json
import os
import resource
import shutil
import sqlite3
import struct
import subprocess
from contextlib import closing

import numpy as np
import pytest
from mcap.reader import NonSeekingReader, make_reader
from mcap.writer import CompressionType, IndexType, Writer
from rosbags import rosbag1
from rosbags.rosbag2 import Reader

from runtime import FrameError
from runtime.media.sources import open_frames
from tests.helpers import command, noise, red_halved, refusal
from tests.recordings import RAW, definition_of, image, read_recording, serialised, write_recording

CAMERA, RESTORED = "/front/image_raw", "/front/image_raw_restored"
STATUS = f"{RESTORED}/status"
HASH = {"topic_type_hash": "RIHS01_" + "ab" * 32, "offered_qos_profiles": ""}
PRIVATE_RECORD = struct.pack("<BQ", 0x90, 6) + b"vendor"


def write_mcap(path, extras=lambda writer, file: None, padding=b"", **options):
    """Eight pictures, each in a chunk of its own."""
    with path.open("wb") as file:
        writer = Writer(file, **{"chunk_size": 9000, "compression": CompressionType.NONE, **options})
        writer.start("ros2", "a recorder")
        camera = writer.register_channel(
            CAMERA, "cdr", writer.register_schema(RAW, "ros2msg", definition_of(RAW)), HASH
        )
        for index in range(8):
            data = serialised(*image(noise(seed=index)), index) + padding
            writer.add_message(camera, 1000 * index + 500, data, 1000 * index, sequence=70 + index)
        extras(writer, file)
        writer.finish()
    return path


def restored_seeds(path):
    """Which of the pictures it has, each of which must be right."""
    expected = [red_halved(noise(seed=seed)).astype(np.uint8).tobytes() for seed in range(40)]
    return [expected.index(message.data.tobytes()) for _, _, message in read_recording(path)[RESTORED]]


def invert(path, place, length=16):
    data = bytearray(path.read_bytes())
    data[place : place + length] = bytes(255 - x for x in data[place : place + length])
    path.write_bytes(data)


def chunk_starts(path):
    with path.open("rb") as file:
        return [chunk.chunk_start_offset for chunk in make_reader(file).get_summary().chunk_indexes]


def everything_in(path):
    found = {}
    for kind in ("messages", "attachments", "metadata"):
        with path.open("rb") as file:
            found[kind] = list(getattr(NonSeekingReader(file, validate_crcs=True), f"iter_{kind}")())
    return found


@pytest.mark.parametrize(
    "options",
    [
        {"compression": CompressionType.LZ4},
        {"use_chunking": False, "enable_data_crcs": True},
        {"index_types": IndexType.CHUNK},
        {"repeat_channels": False, "repeat_schemas": False},
    ],
    ids=str,
)
def test_an_mcap_keeps_every_record(options, restore, tmp_path):
    def extras(writer, file):
        schemas = [("Gear", "omgidl", b"struct Gear {};"), ("a/B", "ros2msg", b"int8 x"), ("a/B", "ros2msg", b"bool x")]
        numbers = [0, *(writer.register_schema(*schema) for schema in [*schemas, ("Own", "", b"")])]
        for number, encoding in zip(numbers, ["json", "cdr", "cdr", "cdr", "protobuf"], strict=True):
            writer.add_message(writer.register_channel(f"/{number}", encoding, number, {"k": "v"}), 9000, b"\xff", 1, 2)
        writer.add_attachment(3, 4, "lens.yaml", "text/yaml", b"focal: 4")
        writer.add_metadata("vehicle", {"number": "12"})

    source = write_mcap(tmp_path / "a.mcap", extras, padding=bytes(9), **options)
    before, after = everything_in(source), everything_in(restore(source))
    new = [x for x in after["messages"] if x[1].topic == RESTORED]
    after["messages"] = [x for x in after["messages"] if x[1].topic not in (RESTORED, STATUS)]
    assert after == before and len(before["messages"]) == 13 and before["attachments"] and before["metadata"]
    stamps = [(x.log_time, x.publish_time, x.sequence, channel.metadata) for _, channel, x in new]
    assert stamps == [(1000 * index + 500, 1000 * index, 70 + index, HASH) for index in range(8)]


def test_a_private_record_is_copied(restore, tmp_path):
    result = restore(write_mcap(tmp_path / "a.mcap", lambda _, file: file.write(PRIVATE_RECORD)))
    assert PRIVATE_RECORD in result.read_bytes() and restored_seeds(result) == list(range(8))


@pytest.mark.parametrize("compression", list(CompressionType))
@pytest.mark.parametrize(("chunk", "offset", "length"), [(0, 4000, 16), (3, 4000, 1), (3, 0, 1), (7, 1, 60)])
def test_damage_costs_only_its_chunk(compression, chunk, offset, length, restore, tmp_path):
    source = write_mcap(tmp_path / "a.mcap", compression=compression)
    invert(source, chunk_starts(source)[chunk] + offset, length)
    with pytest.raises(FrameError, match=r"bytes [\d,]+ to [\d,]+ are damaged"):
        restore(source)
    assert restored_seeds(tmp_path / "out" / "a.partial.mcap") == [seed for seed in range(8) if seed != chunk]


def test_damage_in_a_file_with_no_index_and_as_a_source_of_frames(restore, tmp_path, caplog):
    source = write_mcap(tmp_path / "a.mcap")
    starts = chunk_starts(source)
    invert(source, starts[2] + 4000)
    frames = [item.frame for item in open_frames(source).read([1, 2, 7])]
    assert np.array_equal(frames, [noise(seed=seed) for seed in (1, 3, 7)]) and "damaged" in caplog.text
    os.truncate(source, starts[6] + 100)
    with pytest.raises(FrameError, match=r"cut short.*crc validation failed"):
        restore(source)
    assert restored_seeds(tmp_path / "out" / "a.partial.mcap") == [0, 1, 3, 4, 5]


@pytest.mark.parametrize(
    ("damaged", "options", "cause"),
    [
        (b"focal", {}, "checksum for the attachment lens.yaml"),
        (b"a recorder", {"use_chunking": False, "enable_data_crcs": True}, "checksum for the whole file"),
        (b"image_raw", {}, "its index is damaged"),
    ],
)
def test_every_checksum_is_checked(damaged, options, cause, restore, tmp_path):
    source = write_mcap(tmp_path / "a.mcap", lambda x, _: x.add_attachment(0, 0, "lens.yaml", "", b"focal"), **options)
    start, _, end = source.read_bytes().rpartition(damaged)
    source.write_bytes(start + damaged.upper() + end)
    with pytest.raises(FrameError, match=cause):
        restore(source)
    assert restored_seeds(tmp_path / "out" / "a.partial.mcap") == list(range(8))


def test_a_folder_with_a_damaged_file_opens_with_true_counts(restore, tmp_path):
    source = write_recording(tmp_path / "drive", "mcap", compressed=True)
    invert(source / "drive.mcap", chunk_starts(source / "drive.mcap")[1] + 50)
    with pytest.raises(FrameError, match="whose result is not whole"):
        restore(source)
    assert restored_seeds(tmp_path / "out" / "drive") == [0, 1, 4, 5, 6, 7]
    with Reader(tmp_path / "out" / "drive") as result:
        assert result.message_count == 5 * 6


_READ_IN_ROS = """
import json, sys, rosbag
with rosbag.Bag(sys.argv[1]) as bag:
    messages = bag.read_messages(raw=True, return_connection_header=True)
    print(json.dumps([[topic, raw[1].hex(), time.to_nsec(), repr(header)] for topic, raw, time, header in messages]))
"""


@pytest.fixture(scope="module")
def in_ros():
    def run(*arguments):
        return subprocess.run(["/usr/bin/python3", "-I", *map(str, arguments)], capture_output=True, text=True)

    if not os.access("/usr/bin/python3", os.X_OK) or run("-c", "import rosbag, roslz4").returncode:
        assert "CI" not in os.environ
        pytest.skip("Debian's python3-rosbag and python3-roslz4 are not installed")
    return run


@pytest.mark.parametrize("compressed", [False, True])
def test_ros_itself_reads_a_bags_result(compressed, in_ros, restore, tmp_path):
    source = write_recording(tmp_path / "drive", "bag", frames=70, compressed=compressed)
    before, after = (json.loads(in_ros("-c", _READ_IN_ROS, path).stdout) for path in (source, restore(source)))
    assert sorted(x for x in after if x[0] not in (RESTORED, STATUS)) == sorted(before)
    assert sum(x[0] == RESTORED for x in after) == sum(x[0] == STATUS for x in after) == 70


_READ_STATUSES_IN_ROS = """
import json, sys, rosbag
with rosbag.Bag(sys.argv[1]) as bag:
    arrays = [array for _, array, _ in bag.read_messages(sys.argv[2])]
    print(json.dumps([[x._type, x._md5sum, x.header.seq, x.header.stamp.secs, x.status[0].message] for x in arrays]))
"""


def test_ros_itself_decodes_a_bags_statuses(in_ros, restore, tmp_path):
    result = in_ros("-c", _READ_STATUSES_IN_ROS, restore(write_recording(tmp_path / "drive", "bag")), STATUS)
    known_as = ["diagnostic_msgs/DiagnosticArray", "60810da900de1dd6ddd437c3503511da"]
    assert json.loads(result.stdout) == [[*known_as, index, 100 + index, "restored"] for index in range(8)]
    assert not result.stderr  # It warns of a sum that is not the definition's.


def test_a_bag_keeps_its_connections_headers(restore, tmp_path):
    source = tmp_path / "a.bag"
    with rosbag1.Writer(source) as writer:
        camera = writer.add_connection(CAMERA, RAW, msgdef="", md5sum="*", callerid="/driver", latching=1)
        writer.write(camera, 5, serialised(*image(noise()), 0, is_ros1=True))
    source.write_bytes(source.read_bytes().replace(b"callerid=", b"own_name="))
    result = restore(source)
    with rosbag1.Reader(result) as reader:
        assert [(x.topic, x.ext.latching) for x in reader.connections] == [(CAMERA, 1), (RESTORED, 1), (STATUS, None)]
    assert result.read_bytes().count(b"own_name=/driver") == 4


def test_damage_costs_a_bag_only_its_chunk(restore, tmp_path):
    source = write_recording(tmp_path / "drive", "bag", compressed=True)
    with rosbag1.Reader(source) as reader:
        invert(source, reader.chunk_infos[0].pos + 500)
        lost = reader.chunk_infos[0].connection_counts[0]
    with pytest.raises(FrameError, match="are damaged"):
        restore(source)
    assert restored_seeds(tmp_path / "out" / "drive.partial.bag") == list(range(lost, 8))


def database(tmp_path, frames=8):
    return shutil.copy(write_recording(tmp_path / "drive", "db3", frames=frames) / "drive.db3", tmp_path / "a.db3")


def statements(path):
    with closing(sqlite3.connect(path)) as connection:
        return set(connection.iterdump())


def test_a_database_keeps_every_table_column_and_row(restore, tmp_path):
    source = database(tmp_path)
    with closing(sqlite3.connect(source)) as connection:
        connection.executescript(
            """INSERT INTO message_definitions VALUES (9, 'a/msg/B', 'ros2idl', 'struct B {};', 'RIHS01_0');
            ALTER TABLE messages ADD COLUMN sent INTEGER; UPDATE messages SET sent = id + 7;
            CREATE TABLE "own notes" (id INTEGER PRIMARY KEY, text); INSERT INTO "own notes" VALUES (4, 'wet');
            CREATE VIEW recent AS SELECT * FROM messages"""
        )
    before, after = statements(source), statements(restore(source))
    # Two topics, their messages, and the definition of a status.
    assert before < after and len(after - before) == 2 + 2 * 8 + 1


def test_a_damaged_page_costs_a_database_only_its_rows(restore, tmp_path):
    source = database(tmp_path, frames=40)
    content = source.read_bytes()
    page = content.index(b"frame 20") // 4096 * 4096
    source.write_bytes(content[:page] + bytes(4096) + content[page + 4096 :])
    with pytest.raises(FrameError, match="damaged"):
        restore(source)
    assert set(range(40)) - {19, 20, 21} <= set(restored_seeds(tmp_path / "out" / "a.partial.db3"))


def test_a_database_that_has_lost_the_end_of_its_metadata_keeps_its_messages(restore, tmp_path):
    source = database(tmp_path)
    with closing(sqlite3.connect(source, isolation_level=None)) as connection:
        connection.execute("INSERT INTO metadata VALUES (NULL, 9, ?)", ("#" * 20_000,))
    os.truncate(source, source.stat().st_size - 8192)
    with pytest.raises(FrameError, match="its table metadata is damaged"):
        restore(source)
    assert sum('INTO "messages"' in x for x in statements(tmp_path / "out" / "a.partial.db3")) == 5 * 8


def test_a_log_that_has_grown_is_restored_anew_even_through_a_link(restore, tmp_path):
    source, link = database(tmp_path), tmp_path / "link.db3"
    link.symlink_to(source)
    with closing(sqlite3.connect(source, isolation_level=None)) as recorder:
        recorder.execute("PRAGMA journal_mode = WAL")
        for times in (1, 2, 4):
            assert len(restored_seeds(restore(link))) == 8 * times
            recorder.execute("INSERT INTO messages SELECT NULL, topic_id, timestamp, data FROM messages")


def test_a_full_disk_is_one_message_and_leaves_nothing(red_halver, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    inputs = database(tmp_path), write_mcap(tmp_path / "a.mcap"), write_recording(tmp_path / "a", "bag")
    message = refusal(
        command("runtime.restore", red_halver(), *inputs, "--out", tmp_path / "out", preexec_fn=small_disk)
    )
    assert all(f"{path}: " in message for path in inputs) and not list((tmp_path / "out").iterdir())
