"""The messages of a restored recording's status topics: diagnostic_msgs/DiagnosticArray, as the ROS 2 node sends."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, timestamp_pb2

from runtime.media.recordings.messages import Header, compressed_like, protobuf_class, standard_types
from runtime.media.recordings.storage import MessageType
from runtime.ros_status import Report

_ARRAY = "diagnostic_msgs/msg/DiagnosticArray"
#: In protobuf it has the same fields, under the name that Foxglove's diagnostics panels take.
_PROTOBUF_PACKAGE = "ros.diagnostic_msgs"
_PROTOBUF_FIELDS = {
    "Header": {"stamp": ".google.protobuf.Timestamp", "frame_id": "string"},
    "KeyValue": {"key": "string", "value": "string"},
    "DiagnosticStatus": {
        "level": "uint32",
        "name": "string",
        "message": "string",
        "hardware_id": "string",
        "values": "KeyValue[]",
    },
    "DiagnosticArray": {"header": "Header", "status": "DiagnosticStatus[]"},
}


@cache
def status_type(camera_encoding: str) -> MessageType:
    """A status is serialised as its camera is, so that a reader of the one can read the other."""
    if camera_encoding == "protobuf":
        return MessageType(f"{_PROTOBUF_PACKAGE}.DiagnosticArray", "protobuf", _protobuf_definition(), "protobuf", "")
    if camera_encoding == "ros1":
        definition, md5_sum = standard_types("ros1").generate_msgdef(_ARRAY, ros_version=1)
        return MessageType(_ARRAY.replace("/msg/", "/"), "ros1", definition.encode(), "ros1msg", md5_sum)
    store = standard_types("cdr")
    definition, _ = store.generate_msgdef(_ARRAY, ros_version=2)
    return MessageType(_ARRAY, "cdr", definition.encode(), "ros2msg", store.hash_rihs01(_ARRAY))


def serialise_status(camera_encoding: str, camera_message: bytes, header: Header, report: Report) -> bytes:
    message_type = status_type(camera_encoding)
    if message_type.encoding == "protobuf":
        return _in_protobuf(message_type, header, report)
    store = standard_types(message_type.encoding)
    types, is_ros1 = store.types, message_type.encoding == "ros1"
    stamp = types["builtin_interfaces/msg/Time"](header.sec, header.nanosec)
    header_fields: dict[str, Any] = {"stamp": stamp, "frame_id": header.frame_id}
    if is_ros1:
        header_fields["seq"] = header.seq
    values = [types["diagnostic_msgs/msg/KeyValue"](key, value) for key, value in report.key_values()]
    status = types["diagnostic_msgs/msg/DiagnosticStatus"](
        level=int(report.level), name=report.name, message=report.message, hardware_id="", values=values
    )
    array = types[_ARRAY](header=types["std_msgs/msg/Header"](**header_fields), status=[status])
    if is_ros1:
        return bytes(store.serialize_ros1(array, _ARRAY))
    return compressed_like(camera_message, bytes(store.serialize_cdr(array, _ARRAY)))


def _in_protobuf(message_type: MessageType, header: Header, report: Report) -> bytes:
    array = protobuf_class(message_type.name, message_type.definition)()
    array.header.stamp.seconds, array.header.stamp.nanos = header.sec, header.nanosec
    array.header.frame_id = header.frame_id
    status = array.status.add(level=int(report.level), name=report.name, message=report.message)
    for key, value in report.key_values():
        status.values.add(key=key, value=value)
    return array.SerializeToString()


def _protobuf_definition() -> bytes:
    """A FileDescriptorSet, as MCAP stores it."""
    files, kinds = descriptor_pb2.FileDescriptorSet(), descriptor_pb2.FieldDescriptorProto
    scalars = {"string": kinds.TYPE_STRING, "uint32": kinds.TYPE_UINT32}
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    file = files.file.add(name="ros/diagnostic_msgs.proto", package=_PROTOBUF_PACKAGE, syntax="proto3")
    file.dependency.append(timestamp_pb2.DESCRIPTOR.name)
    for message_name, fields in _PROTOBUF_FIELDS.items():
        message = file.message_type.add(name=message_name)
        for number, (name, written_type) in enumerate(fields.items(), 1):
            label = kinds.LABEL_REPEATED if written_type.endswith("[]") else kinds.LABEL_OPTIONAL
            type_name = written_type.removesuffix("[]")
            field = message.field.add(name=name, number=number, label=label)
            field.type = scalars.get(type_name, kinds.TYPE_MESSAGE)
            if type_name not in scalars:
                field.type_name = type_name if type_name.startswith(".") else f".{_PROTOBUF_PACKAGE}.{type_name}"
    return files.SerializeToString()
