"""The messages that can hold a picture: from their bytes to their fields, and back. No others are ever decoded."""

from __future__ import annotations

import copy
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import zstandard
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from runtime.errors import FrameError
from runtime.media.recordings.storage import Channel, Storage

_STAMP = "builtin_interfaces/Time timestamp,string frame_id,"
#: With the fields of those that ROS itself lacks, for a recording that holds no definition of them.
_TYPES = {
    "sensor_msgs/msg/Image": "",
    "sensor_msgs/msg/CompressedImage": "",
    "foxglove_msgs/msg/CompressedImage": f"{_STAMP}uint8[] data,string format",
    "foxglove_msgs/msg/CompressedVideo": f"{_STAMP}uint8[] data,string format",
    "foxglove_msgs/msg/RawImage": f"{_STAMP}uint32 width,uint32 height,string encoding,uint32 step,uint8[] data",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header,int32 width,int32 height,string encoding,"
    "uint64 pts,uint8 flags,bool is_bigendian,uint8[] data",
}
_ZSTD, _CDR_HEADER = b"\x28\xb5\x2f\xfd", 4


class Header(NamedTuple):
    """What std_msgs/Header holds. Only ROS 1 has `seq`."""

    sec: int = 0
    nanosec: int = 0
    frame_id: str = ""
    seq: int = 0


def _ros2_name(message_type: str) -> str:
    """From its name in ROS 1, or in Foxglove's own schemas."""
    return message_type.replace("foxglove.", "foxglove_msgs/").replace("/msg/", "/").replace("/", "/msg/")


def picture_channels(storage: Storage) -> dict[int, str]:
    """The topic of each."""
    return {number: x.topic for number, x in storage.channels.items() if _ros2_name(x.message_type) in _TYPES}


def parse(channel: Channel, data: bytes) -> Any:
    if channel.encoding == "protobuf":
        return protobuf_class(channel.message_type, channel.definition).FromString(data)
    store, name = _types(channel), _ros2_name(channel.message_type)
    definition, content = store.get_msgdef(name), memoryview(data)
    # By the type's own functions, since the store's refuse padding after the last field.
    if channel.encoding == "ros1":
        return definition.deserialize_ros1(content, 0, definition.cls, store)[0]
    if data.startswith(_ZSTD):  # A recorder can compress each message.
        content = memoryview(zstandard.ZstdDecompressor().decompressobj().decompress(data))
    deserialise = definition.deserialize_cdr_le if content[1] else definition.deserialize_cdr_be
    return deserialise(content[_CDR_HEADER:], 0, definition.cls, store)[0]


def header_of(fields: Any) -> Header:
    """Foxglove's types have no header, but a timestamp and a frame_id. What a message lacks is zero or empty."""
    holder = getattr(fields, "header", fields)
    stamp = getattr(holder, "stamp", None) or getattr(holder, "timestamp", None)
    return Header(
        _first_field(stamp, "sec", "seconds"),
        _first_field(stamp, "nanosec", "nanos", "nsec"),
        getattr(holder, "frame_id", ""),
        getattr(holder, "seq", 0),
    )


def _first_field(stamp: Any, *names: str) -> int:
    return next((getattr(stamp, name) for name in names if hasattr(stamp, name)), 0)


def serialise(channel: Channel, original: bytes, fields: Any, data: bytes, changes: dict[str, Any]) -> bytes:
    """`original`, whose fields these are, with other data and with those changes that its type has a field for."""
    message, is_protobuf = copy.copy(fields), channel.encoding == "protobuf"
    message.data = data if is_protobuf else np.frombuffer(data, np.uint8)
    for name, value in changes.items():
        if hasattr(message, name):
            setattr(message, name, value)
    if is_protobuf:
        return message.SerializeToString()
    store, name = _types(channel), _ros2_name(channel.message_type)
    if channel.encoding == "ros1":
        return bytes(store.serialize_ros1(message, name))
    return compressed_like(original, bytes(store.serialize_cdr(message, name)))


def compressed_like(original: bytes, data: bytes) -> bytes:
    """Where a recorder compressed each message, readers expect that of every one."""
    return zstandard.compress(data) if original[: len(_ZSTD)] == _ZSTD else data


@cache
def standard_types(encoding: str) -> Typestore:
    """It is shared, so nothing may be registered in it."""
    return _new_store(encoding)


def _new_store(encoding: str) -> Typestore:
    return get_typestore(Stores.ROS1_NOETIC if encoding == "ros1" else Stores.ROS2_HUMBLE)


@cache
def _types(channel: Channel) -> Typestore:
    if channel.encoding not in ("cdr", "ros1"):
        raise FrameError(f"it is serialised as {channel.encoding}")
    store = _new_store(channel.encoding)
    name, recorded = _ros2_name(channel.message_type), channel.definition.decode(errors="replace")
    if _TYPES[name]:
        text = recorded if "uint8[]" in recorded and "IDL:" not in recorded else _TYPES[name].replace(",", "\n")
        store.register({name: get_types_from_msg(text, name)[name]})
    return store


@cache
def protobuf_class(name: str, definition: bytes) -> Any:
    files = descriptor_pb2.FileDescriptorSet.FromString(definition).file
    return message_factory.GetMessages(files, descriptor_pool.DescriptorPool())[name]
