"""Recordings as a vehicle's are: cameras beside depth and other messages."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from tests.helpers import noise

RAW, COMPRESSED, TEXT = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage", "std_msgs/msg/String"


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


def write_recording(path, kind, messages=drive, frames=8, compressed=False):
    """`kind` is bag, mcap or db3. The last two are folders."""
    store = get_typestore(Stores.ROS1_NOETIC if kind == "bag" else Stores.ROS2_HUMBLE)
    if kind == "bag":
        writer = rosbag1.Writer(path := path.with_suffix(".bag"))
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
                    connections[topic] = writer.add_connection(topic, name, typestore=store)
                if name != TEXT:
                    stamp = store.types["builtin_interfaces/msg/Time"](100 + index, 5)
                    header = store.types["std_msgs/msg/Header"](*[index] * (kind == "bag"), stamp, "lens")
                    fields = {**fields, "header": header}
                serialise = store.serialize_ros1 if kind == "bag" else store.serialize_cdr
                writer.write(connections[topic], (index + 1) * 10**9, serialise(store.types[name](**fields), name))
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
