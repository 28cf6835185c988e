"""The status topic that a restored recording gains for each camera."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from mcap.reader import make_reader
from mcap.writer import Writer
from ruamel.yaml import YAML

from runtime import BackendError, Camera, FrameError
from tests.helpers import noise
from tests.recordings import RAW, definition_of, drive, image, read_recording, serialised, statuses_of, write_recording

KINDS = ["bag", "mcap", "db3"]
CAMERA, RESTORED, STATUS = "/front/image_raw", "/front/image_raw_restored", "/front/image_raw_restored/status"
ARRAY = "diagnostic_msgs/msg/DiagnosticArray"
#: From diagnostic_msgs/msg/DiagnosticArray.json, as ROS 2 installs it.
TYPE_HASH = "RIHS01_5a8a36efb05fb25070fa0fb3810290c0e6cd4862b54a8fb975a1ee8dc55a333e"
OK, ERROR = 0, 2


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_each_frame_has_a_status_with_its_header_and_time(kind, compressed, restore, tmp_path):
    after = read_recording(restore(write_recording(tmp_path / "drive", kind, compressed=compressed)))
    times_and_headers = {topic: [(time, repr(x.header)) for time, _, x in after[topic]] for topic in (CAMERA, STATUS)}
    assert times_and_headers[STATUS] == times_and_headers[CAMERA]
    said = [(x["status"], x["level"], x["index"]) for x in statuses_of(after, RESTORED)]
    assert said == [("restored", OK, str(index)) for index in range(8)]
    assert {array.status[0].name for _, _, array in after[STATUS]} == {CAMERA}


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_that_cannot_be_taken_is_refused_and_not_counted(kind, restore, tmp_path):
    def messages(index):
        return {CAMERA: image(noise()[1:] if index == 1 else noise())}

    with pytest.raises(FrameError, match="1 frames could not be restored"):
        restore(write_recording(tmp_path / "drive", kind, messages, frames=3))
    after = read_recording(tmp_path / "out" / ("drive.partial.bag" if kind == "bag" else "drive"))
    first, refused, last = statuses_of(after, RESTORED)
    assert (first["index"], last["index"], refused["status"], refused["level"]) == ("0", "1", "refused", ERROR)
    assert "64x47" in refused["detail"] and "index" not in refused
    assert after[STATUS][1][2].header.stamp.sec == 101


def test_a_frame_that_the_backend_fails_on_is_an_error(restore, tmp_path, monkeypatch):
    restore_frame = Camera.__call__

    def fail_on_the_third(camera, frame, *arguments, **options):
        if (frame == noise(seed=2)).all():
            raise BackendError("the device is lost")
        return restore_frame(camera, frame, *arguments, **options)

    monkeypatch.setattr(Camera, "__call__", fail_on_the_third)
    with pytest.raises(FrameError, match="the device is lost"):
        restore(write_recording(tmp_path / "drive", "bag"))
    statuses = statuses_of(read_recording(tmp_path / "out" / "drive.partial.bag"), RESTORED)
    assert statuses[2] == {"status": "error", "level": ERROR, "index": "2", "detail": "the device is lost"}
    assert statuses[3]["status"] == "restored"


def test_a_message_that_cannot_be_read_has_a_status_with_an_empty_header(restore, tmp_path):
    source = shutil.copy(write_recording(tmp_path / "drive", "db3") / "drive.db3", tmp_path / "a.db3")
    with closing(sqlite3.connect(source, isolation_level=None)) as database:
        database.execute("UPDATE messages SET data = x'0001' WHERE topic_id = 1 AND timestamp = 3000000000")
    with pytest.raises(FrameError, match="1 frames could not be restored"):
        restore(source)
    with closing(sqlite3.connect(tmp_path / "out" / "a.partial.db3", isolation_level=None)) as database:
        database.execute("DELETE FROM messages WHERE data = x'0001'")  # No reader could take it.
    time, _, array = read_recording(tmp_path / "out" / "a.partial.db3")[STATUS][2]
    assert (time, array.header.stamp.sec, array.status[0].message) == (3 * 10**9, 0, "refused")


@pytest.mark.parametrize("profiles", [[{"reliability": "best_effort"}], "- reliability: 2"], ids=["jazzy", "humble"])
def test_the_metadata_lists_it_with_its_own_type_and_qos(profiles, restore, tmp_path):
    source, yaml = write_recording(tmp_path / "drive", "mcap"), YAML(typ="safe")
    metadata = yaml.load(source / "metadata.yaml")
    for entry in metadata["rosbag2_bagfile_information"]["topics_with_message_count"]:
        entry["topic_metadata"]["offered_qos_profiles"] = profiles
    yaml.dump(metadata, source / "metadata.yaml")
    listed = yaml.load(restore(source) / "metadata.yaml")["rosbag2_bagfile_information"]["topics_with_message_count"]
    assert listed[-1] == {
        "message_count": 8,
        "topic_metadata": {
            "name": STATUS,
            "type": ARRAY,
            "serialization_format": "cdr",
            "type_description_hash": TYPE_HASH,
            "offered_qos_profiles": profiles[:0],
        },
    }


def test_a_database_has_its_type_hash_and_one_definition(restore, tmp_path):
    source = write_recording(tmp_path / "drive", "db3", lambda index: {**drive(index), "/rear": image(noise())})
    with closing(sqlite3.connect(restore(source, "--topic", CAMERA, "--topic", "/rear") / "drive.db3")) as database:
        query = "SELECT name, type_description_hash, offered_qos_profiles FROM topics WHERE type = ?"
        topics = database.execute(query, (ARRAY,)).fetchall()
        query = "SELECT encoding, type_description_hash FROM message_definitions WHERE topic_type = ?"
        definitions = database.execute(query, (ARRAY,)).fetchall()
    assert topics == [(STATUS, TYPE_HASH, ""), ("/rear_restored/status", TYPE_HASH, "")]
    assert definitions == [("ros2msg", TYPE_HASH)]


def test_an_mcap_has_its_schema_and_type_hash_beside_the_vehicles_own_diagnostics(restore, tmp_path):
    writer = Writer(str(tmp_path / "a.mcap"))
    writer.start("ros2")
    settings = {"offered_qos_profiles": "[]", "topic_type_hash": "RIHS01_" + "ab" * 32}
    camera = writer.register_channel(
        CAMERA, "cdr", writer.register_schema(RAW, "ros2msg", definition_of(RAW)), settings
    )
    schema = writer.register_schema(ARRAY, "ros2msg", b"# As ROS comments it.\n" + definition_of(ARRAY))
    writer.add_message(
        writer.register_channel("/diagnostics", "cdr", schema), 1, serialised(ARRAY, {"status": []}, 0), 1
    )
    writer.add_message(camera, 9, serialised(*image(noise()), 0), 7, sequence=70)
    writer.finish()
    result = restore(tmp_path / "a.mcap")
    with result.open("rb") as file:
        ((schema, channel, message),) = make_reader(file).iter_messages([STATUS])
    assert (schema.name, schema.encoding, channel.message_encoding) == (ARRAY, "ros2msg", "cdr")
    assert channel.metadata == {"offered_qos_profiles": "", "topic_type_hash": TYPE_HASH}
    assert (message.log_time, message.publish_time, message.sequence) == (9, 7, 70)
    assert statuses_of(read_recording(result), RESTORED)[0]["status"] == "restored"


def test_a_recording_that_has_the_topic_already_is_refused(restore, tmp_path):
    source = write_recording(tmp_path / "drive", "bag", lambda index: {**drive(index), STATUS: drive(0)["/status"]})
    with pytest.raises(FrameError, match=f"has {STATUS} already"):
        restore(source)
