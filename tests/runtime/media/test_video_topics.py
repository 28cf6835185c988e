"""Recordings whose cameras are H.264 or H.265."""

from collections import defaultdict
from fractions import Fraction

import av
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from mcap.reader import make_reader
from mcap.writer import Writer

from runtime import FrameError
from runtime.media.sources import open_frames
from tests.helpers import red_halved
from tests.recordings import COMPRESSED, FFMPEG, FOXGLOVE, image, read_recording, said_by, statuses_of, write_recording
from tests.videos import encode, picture

TOPIC, RESTORED = "/front/image_raw/ffmpeg", "/front/image_raw_restored/ffmpeg"


def packets_of(codec, b_frames=0, frames=None):
    """Twenty frames, with a key frame every five."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 64, 48, "yuv420p", Fraction(1, 25)
    own = f"keyint=5:min-keyint=5:scenecut=0:open-gop=0:bframes={b_frames}:b-adapt=0:qp=4"
    encoder.options = {f"{codec[3:]}-params": own + ":log-level=none" * (codec == "libx265")}
    return encode(encoder, frames or [picture(3 * index) for index in range(20)])


def recording(path, kind, message_type, encoding, packets, **options):
    def messages(index):
        packet = packets[index]
        fields = {"format": encoding}
        if message_type == FFMPEG:
            fields = {"width": 64, "height": 48, "encoding": encoding, "pts": packet.pts, "is_bigendian": False}
            fields["flags"] = int(packet.is_keyframe)
        return {TOPIC: (message_type, {"data": np.frombuffer(bytes(packet), np.uint8), **fields})}

    return write_recording(path, kind, messages, len(packets), **options)


def assert_restored(messages, codec, indices):
    """Each message must give its frame at once, as Foxglove asks."""
    decoder = av.CodecContext.create(codec, "r")
    frames = [decoder.decode(av.Packet(bytes(message.data))) for message in messages]
    colours = [frame.to_ndarray(format="rgb24")[32, 40] for (frame,) in frames]
    np.testing.assert_allclose(colours, [red_halved(picture(3 * index))[32, 40] for index in indices], atol=5)


@pytest.mark.parametrize(
    ("kind", "message_type", "encoding", "codec"),
    [
        ("mcap", FOXGLOVE, "h264", "h264"),
        ("db3", FOXGLOVE, "h265", "hevc"),
        ("bag", FOXGLOVE, "h264", "h264"),
        ("mcap", FFMPEG, "hevc;yuv420p;bgr8;bgr8", "hevc"),
        ("bag", FFMPEG, "libx264", "h264"),
        ("mcap", COMPRESSED, "h264", "h264"),
    ],
)
def test_a_video_topic_gains_a_sibling_of_its_own_kind(kind, message_type, encoding, codec, restore, tmp_path):
    packets = packets_of("libx264" if codec == "h264" else "libx265")
    after = read_recording(restore(recording(tmp_path / "drive", kind, message_type, encoding, packets)))
    assert [bytes(x.data) for _, _, x in after[TOPIC]] == list(map(bytes, packets))
    restored = [message for _, _, message in after[RESTORED]]
    assert_restored(restored, codec, range(20))
    assert_restored(restored[15:], codec, range(15, 20))
    for (time, _, old), (new_time, _, new) in zip(after[TOPIC], after[RESTORED], strict=True):
        assert time == new_time and repr({**vars(old), "data": 0}) == repr({**vars(new), "data": 0})
    headers = [(x.header.stamp.sec, x.header.stamp.nanosec, x.header.frame_id) for *_, x in after[f"{RESTORED}/status"]]
    assert headers == [(100 + index, 5, "lens") for index in range(20)]


def test_frames_out_of_order_keep_their_own_stamps(restore, tmp_path):
    source = recording(tmp_path / "drive", "mcap", FFMPEG, "h264", packets_of("libx264", b_frames=2))
    restored = [message for _, _, message in read_recording(restore(source))[RESTORED]]
    assert_restored(restored, "h264", range(20))
    assert [message.pts for message in restored] == list(range(20))


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_start_between_key_frames_is_named(codec, restore, tmp_path, caplog):
    source = recording(tmp_path / "drive", "mcap", FFMPEG, codec, packets_of(codec)[2:])
    after = read_recording(restore(source))
    assert [message.pts for _, _, message in after[RESTORED]] == list(range(5, 20))
    assert [said["status"] for said in statuses_of(after, RESTORED)] == ["refused"] * 3 + ["restored"] * 15
    assert [repr(x.header) for _, _, x in after[f"{RESTORED}/status"]] == [repr(x.header) for _, _, x in after[TOPIC]]
    assert f"the first 3 messages of {TOPIC} come before any key frame" in caplog.text
    colours = [item.frame[32, 40] for item in open_frames(source).read([0, 9, 17])]
    np.testing.assert_allclose(colours, [picture(3 * index)[32, 40] for index in (5, 11, 19)], atol=5)


def test_frames_that_lean_on_a_damaged_chunk_are_not_given_out(restore, tmp_path):
    packets = packets_of("libx264")
    path = recording(tmp_path / "drive", "mcap", FFMPEG, "h264", packets) / "drive.mcap"
    source = tmp_path / "a.mcap"
    with path.open("rb") as file:
        reader, copy = make_reader(file), Writer(str(source), chunk_size=1)
        copy.start("ros2")
        for number, (schema, _, x) in enumerate(reader.iter_messages()):
            if not number:
                copy.register_channel(TOPIC, "cdr", copy.register_schema(schema.name, schema.encoding, schema.data))
            copy.add_message(1, x.log_time, x.data, x.log_time)
        copy.finish()
    with source.open("r+b") as file:
        file.seek(make_reader(file).get_summary().chunk_indexes[6].chunk_start_offset + 60)
        file.write(bytes(range(16)))
    with pytest.raises(FrameError, match=f"damaged.*3 messages of {TOPIC} give no sound picture"):
        restore(source)
    after = read_recording(tmp_path / "out" / "a.partial.mcap")
    assert_restored([message for _, _, message in after[RESTORED]], "h264", [*range(6), *range(10, 20)])
    statuses = [said["status"] for said in statuses_of(after, RESTORED)]
    assert statuses == ["restored"] * 6 + ["refused"] * 3 + ["restored"] * 10


def protobuf_class(name, definition):
    files = descriptor_pb2.FileDescriptorSet.FromString(definition).file
    return message_factory.GetMessages(files, descriptor_pool.DescriptorPool())[name]


def test_foxgloves_own_protobuf(restore, tmp_path):
    schema = descriptor_pb2.FileDescriptorProto(name="video.proto", package="foxglove", syntax="proto3")
    fields, kinds = schema.message_type.add(name="CompressedVideo").field, descriptor_pb2.FieldDescriptorProto
    for number, name in enumerate(["frame_id", "data", "format"], 2):
        fields.add(name=name, number=number, type=kinds.TYPE_BYTES if name == "data" else kinds.TYPE_STRING)
    fields.add(name="timestamp", number=1, type=kinds.TYPE_MESSAGE, type_name=".google.protobuf.Timestamp")
    schema.dependency.append(timestamp_pb2.DESCRIPTOR.name)
    files = descriptor_pb2.FileDescriptorSet(file=[schema])
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    name, definition, source = "foxglove.CompressedVideo", files.SerializeToString(), tmp_path / "a.mcap"
    writer = Writer(str(source))
    writer.start()
    channel = writer.register_channel(TOPIC, "protobuf", writer.register_schema(name, "protobuf", definition))
    for time, packet in enumerate(packets_of("libx264")):
        stamp = {"seconds": 100 + time, "nanos": 5}
        video = protobuf_class(name, definition)(timestamp=stamp, frame_id="lens", data=bytes(packet), format="h264")
        writer.add_message(channel, time, video.SerializeToString(), 0)
    writer.finish()
    after = defaultdict(list)
    with restore(source).open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages():
            assert schema.encoding == channel.message_encoding == "protobuf"
            after[channel.topic].append(protobuf_class(schema.name, schema.data).FromString(message.data))
    assert_restored(after[RESTORED], "h264", range(20))
    assert {(x.frame_id, x.format) for x in after[RESTORED]} == {("lens", "h264")}
    arrays = after[f"{RESTORED}/status"]
    assert arrays[0].DESCRIPTOR.full_name == "ros.diagnostic_msgs.DiagnosticArray"
    assert [(said["status"], said["index"]) for said in map(said_by, arrays)] == [
        ("restored", str(x)) for x in range(20)
    ]
    headers = [(x.header.stamp.seconds, x.header.stamp.nanos, x.header.frame_id) for x in arrays]
    assert headers == [(100 + index, 5, "lens") for index in range(20)]


def test_images_are_taken_before_a_video_of_them(tmp_path, caplog):
    fields = {"format": "h264", "data": np.frombuffer(bytes(packets_of("libx264")[0]), np.uint8)}
    topics = {TOPIC: (FOXGLOVE, fields), "/front/image_raw": image(picture(0))}
    with caplog.at_level("INFO"):
        source = open_frames(write_recording(tmp_path / "drive", "mcap", lambda _: topics, frames=1))
    assert source.topics == ("/front/image_raw",) and f"and not {TOPIC}" in caplog.text
