"""Recordings as a vehicle's are: cameras beside depth and other messages."""

from functools import cache

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from tests.helpers import noise

RAW, COMPRESSED, TEXT = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage", "std_msgs/msg/String"
FOXGLOVE, FFMPEG = "foxglove_msgs/msg/CompressedVideo", "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
_VIDEO_TYPES = {
    FOXGLOVE: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
    FFMPEG: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
    "bool is_bigendian\nuint8[] data",
}


@cache
def types(is_ros1=False):
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    for name, text in _VIDEO_TYPES.items():
        store.register(get_types_from_msg(text, name))
    return store


def definition_of(name):
    return types().generate_msgdef(name, ros_version=2)[0].encode()


def a_second_apart(index):
    return (100 + index) * 10**9 + 5


def serialised(name, fields, index, is_ros1=False, stamps=a_second_apart):
    store = types(is_ros1)
    stamp = store.types["builtin_interfaces/msg/Time"](*divmod(stamps(index), 10**9))
    if name == FOXGLOVE:
        fields = {**fields, "timestamp": stamp, "frame_id": "lens"}
    elif name != TEXT:
        fields = {**fields, "header": store.types["std_msgs/msg/Header"](*[index] * is_ros1, stamp, "lens")}
    return bytes((store.serialize_ros1 if is_ros1 else store.serialize_cdr)(store.types[name](**fields), name))


def image(pixels, encoding="rgb8", padding=0):
    rows = np.pad(np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1), ((0, 0), (0, padding)))
    fields = {"height": len(pixels), "width": pixels.shape[1], "step": rows.shape[1], "is_bigendian": 0}
    return RAW, {"encoding": encoding, "data": rows.ravel(), **fields}


def drive(index):
    return {
        "/front/image_raw": image(noise(seed=index), padding=7),
        "/front/depth": image(np.full((4, 4), index, np.uint16), "16UC1"),
        "/status": (TEXT, {"data": f"frame {index}"}),
    }


def write_recording(path, kind, messages=drive, frames=8, compressed=False, stamps=a_second_apart, period=10**9):
    """`kind` is bag, mcap or db3. The last two are folders. `period` is between log times, in nanoseconds."""
    if kind == "bag":
        path = path.with_suffix(".bag")
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 20_000
        if compressed:
            writer.set_compression(writer.CompressionFormat.BZ2)
    else:
        plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if compressed:
            mode = rosbag2.CompressionMode.STORAGE if kind == "mcap" else rosbag2.CompressionMode.MESSAGE
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for index in range(frames):
            for topic, (name, fields) in messages(index).items():
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, name, typestore=types(kind == "bag"))
                data = serialised(name, fields, index, kind == "bag", stamps)
                writer.write(connections[topic], (index + 1) * period, data)
            if kind == "mcap" and index % 2:
                writer.storage.close_chunk()
    return path


def read_recording(path):
    """By rosbags' own reader: each topic's times, bytes and messages."""
    topics = {}
    with AnyReader([path]) as reader:
        for connection, time, data in reader.messages():
            topics.setdefault(connection.topic, []).append((time, data, reader.deserialize(data, connection.msgtype)))
        assert {name: len(x) for name, x in topics.items()} == {name: x.msgcount for name, x in reader.topics.items()}
    return topics


def said_by(array):
    """What a DiagnosticArray of one status says."""
    (status,) = array.status
    return {"status": status.message, "level": status.level, **{pair.key: pair.value for pair in status.values}}


def statuses_of(topics, restored_topic):
    return [said_by(array) for _, _, array in topics[f"{restored_topic}/status"]]
