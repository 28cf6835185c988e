import shutil
import sqlite3
from contextlib import closing
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image

import export
from export.request.job import prepare
from export.request.options import make_request, parse_keywords
from runtime import FrameError, Restorer
from runtime.bundle.formats import Formats
from runtime.media.sources import open_frames
from tests.helpers import SMALL, command, halve_red, noise, red_halved, refusal, run_main, shared, snapshot
from tests.recordings import COMPRESSED, drive, image, read_recording, write_recording

KINDS = ["bag", "mcap", "db3"]
CAMERA, RESTORED = "/front/image_raw", "/front/image_raw_restored"


def file_of(recording, kind):
    return recording if kind == "bag" else next(recording.glob(f"*.{kind}"))


def originals(topics):
    return {name: [x[:2] for x in messages] for name, messages in topics.items() if "restored" not in name}


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_result_has_every_message_and_the_restored_frames_with_their_stamps(kind, compressed, restore, tmp_path):
    source = write_recording(tmp_path / "drive", kind, compressed=compressed)
    before, after = read_recording(source), read_recording(restore(source))
    assert originals(after) == originals(before) and len(after[RESTORED]) == 8
    for index, ((time, _, raw), (new_time, _, new)) in enumerate(zip(before[CAMERA], after[RESTORED], strict=True)):
        assert (new_time, repr(new.header), new.encoding) == (time, repr(raw.header), "rgb8")
        np.testing.assert_array_equal(new.data.reshape(new.height, new.width, 3), red_halved(noise(seed=index)))
    frames = open_frames(source)
    assert len(frames) == 8 and all(
        np.array_equal(x.frame, noise(seed=i)) for i, x in zip([0, 5, 7], frames.read([0, 5, 7]), strict=True)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_compressed_recording_stays_compressed(kind, restore, tmp_path):
    def flat(_):
        return {CAMERA: image(ORANGE)}

    (tmp_path / "drives").mkdir()
    first, second = (write_recording(tmp_path / "drives" / name, kind, flat, compressed=True) for name in "ab")
    restore(first.parent)
    for source in (first, second):
        result = file_of(tmp_path / "out" / source.name, kind)
        assert result.stat().st_size < file_of(source, kind).stat().st_size + 4 * ORANGE.size


@pytest.mark.parametrize("kind", ["mcap", "db3"])
def test_a_file_by_itself_gives_a_file(kind, restore, tmp_path):
    source = shutil.copy(file_of(write_recording(tmp_path / "drive", kind), kind), tmp_path / f"a?b%20#.{kind}")
    result = restore(source, out="out #1?")
    assert len(read_recording(result.rename(tmp_path / f"plain.{kind}"))[RESTORED]) == 8
    assert {path.name for path in result.parent.iterdir()} == {".restored"}


@pytest.mark.parametrize(("kind", "compressed"), [*((x, False) for x in KINDS), ("bag", True), ("mcap", True)])
def test_a_recording_that_was_cut_short_keeps_what_it_has(kind, compressed, restore, tmp_path):
    whole = file_of(write_recording(tmp_path / "drive", kind, frames=20, compressed=compressed), kind)
    source = tmp_path / f"cut.{kind}"
    source.write_bytes(whole.read_bytes()[: whole.stat().st_size * 2 // 3])
    with pytest.raises(FrameError, match="cut short"):
        restore(source)
    kept, expected = read_recording(tmp_path / "out" / f"cut.partial.{kind}"), originals(read_recording(whole))
    assert 10 <= len(kept[RESTORED]) == len(kept[CAMERA]) == len(open_frames(source)) < 20
    assert originals(kept) == {name: messages[: len(kept[name])] for name, messages in expected.items()}


def test_a_database_of_humble_with_its_last_messages_in_the_log(restore, tmp_path):
    path = file_of(write_recording(tmp_path / "drive", "db3"), "db3")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            """DROP TABLE message_definitions; ALTER TABLE topics DROP COLUMN type_description_hash;
            UPDATE topics SET type = 'own_msgs/msg/Unknown' WHERE name = '/status'; PRAGMA journal_mode = WAL;
            INSERT INTO messages (topic_id, timestamp, data) SELECT topic_id, timestamp + 9e9, data FROM messages"""
        )
        for suffix in ("", "-wal"):
            shutil.copy(f"{path}{suffix}", tmp_path / f"crashed.db3{suffix}")
    with closing(sqlite3.connect(restore(tmp_path / "crashed.db3"))) as database:
        counts = database.execute("SELECT name, count(*) FROM messages JOIN topics ON topic_id = topics.id GROUP BY 1")
        assert dict(counts) == dict.fromkeys([*drive(0), RESTORED, f"{RESTORED}/status"], 16)


def two_cameras(index):
    return {**drive(index), "/rear/image_raw": image(noise(seed=50)), "/ir": image(noise()[..., 0], "mono8")}


def test_an_unclear_choice_lists_the_topics(restore, tmp_path):
    source = write_recording(tmp_path / "drive", "mcap", two_cameras)
    with pytest.raises(
        FrameError, match=r"(?s)--topic.*/front/depth  \(16UC1, which cannot.*/rear/image_raw  \(rgb8, 64x48"
    ):
        restore(source)
    for topic in ("/front/depth", "/status", "/none"):
        with pytest.raises(FrameError, match=f"no pictures on {topic}"):
            open_frames(source, topics=[CAMERA, topic])
    both = read_recording(restore(source, "--topic", "rear/image_raw", "--topic", "/ir"))
    assert {x: both[x][0][2].encoding for x in both if x.endswith("restored")} == {
        "/rear/image_raw_restored": "rgb8",
        "/ir_restored": "mono8",
    }
    done = snapshot(tmp_path / "out")
    with pytest.raises(FrameError, match="other options"):
        restore(source, "--topic", CAMERA)
    with pytest.raises(FrameError, match="has /ir_restored already"):
        restore(tmp_path / "out" / "drive" / "drive.mcap", "--topic", "/ir", out="again")
    assert snapshot(tmp_path / "out") == done


def compressed_image(pixels, codec, format):
    file = BytesIO()
    Image.fromarray(pixels).save(file, codec, quality=100)
    return COMPRESSED, {"format": format, "data": np.frombuffer(file.getvalue(), np.uint8)}


ORANGE = np.full_like(noise(), (200, 100, 50))
MOSAIC = np.tile(np.uint8([[100, 200], [50, 100]]), (24, 32))


@pytest.mark.parametrize(
    "message",
    [
        image(ORANGE[..., ::-1], "bgr8"),
        image(cv2.cvtColor(ORANGE, cv2.COLOR_RGB2BGRA), "bgra8", padding=4),
        image(cv2.cvtColor(ORANGE, cv2.COLOR_RGB2YUV_UYVY), "yuv422"),
        image(cv2.cvtColor(ORANGE, cv2.COLOR_RGB2YUV_YUYV), "yuv422_yuy2", padding=2),
        image(MOSAIC, "bayer_grbg8", padding=3),
        image(ORANGE[..., ::-1], "8UC3"),
        image(cv2.cvtColor(ORANGE, cv2.COLOR_RGB2BGRA), "8UC4"),
        image(np.vstack([np.full((48, 64), 123), np.tile([175, 91], (24, 32))]).astype(np.uint8), "nv21"),
        compressed_image(ORANGE, "jpeg", "jpeg"),
        compressed_image(ORANGE, "png", "rgb8; png compressed bgr8"),
        compressed_image(ORANGE[..., ::-1], "jpeg", "rgb8; jpeg compressed rgb8"),
        compressed_image(MOSAIC, "png", "bayer_grbg8; png compressed "),
    ],
    ids=lambda x: x[1].get("encoding") or x[1]["format"],
)
def test_each_encoding_keeps_its_colours(message, restore, tmp_path):
    ending = "/compressed" * (message[0] == COMPRESSED)
    source = write_recording(tmp_path / "drive", "bag", lambda _: {f"/image{ending}": message}, frames=1)
    (item,) = open_frames(restore(source), topics=[f"/image_restored{ending}"]).read([0])
    np.testing.assert_allclose(item.frame, red_halved(ORANGE), atol=2)


def test_a_bayer_camera_that_was_compressed_as_grey_has_no_colour(restore, tmp_path):
    message = compressed_image(MOSAIC, "png", "bayer_grbg8; png compressed mono8")
    source = write_recording(tmp_path / "drive", "bag", lambda _: {CAMERA: message}, frames=1)
    assert np.array_equal(next(open_frames(source).read([0])).frame, np.dstack([MOSAIC] * 3))
    assert read_recording(restore(source))[RESTORED][0][2].format == "mono8; png compressed mono8"


def test_a_cameras_frames_are_restored_as_they_would_be_live(restore, red_halver, tmp_path):
    formats, frame = Formats("uyvy", yuv_matrix="bt709", yuv_range="full"), noise()[..., :2].copy()
    topics = {CAMERA: image(frame, "uyvy"), "/rear": image(frame[..., ::-1], "yuyv")}
    source = write_recording(tmp_path / "drive", "mcap", lambda _: topics, frames=1)
    after = read_recording(restore(source, "--topic", CAMERA, "--topic", "/rear", formats=formats))
    with Restorer(red_halver(formats=formats), "cpu") as restorer:
        assert np.array_equal(after[RESTORED][0][2].data, restorer(frame).ravel())
    expected = red_halved(formats.input_to_rgb(frame)).ravel()
    assert np.abs(after["/rear_restored"][0][2].data - expected).mean() < 4


def test_a_build_takes_the_cameras_format_unless_it_is_told_another(tmp_path, caplog):
    frame = noise()[..., :2].copy()
    source = write_recording(tmp_path / "drive", "mcap", lambda _: {CAMERA: image(frame, "yuv422")}, frames=1)

    def job(**options):
        options = parse_keywords({"frames": source, "target": "cpu", **options})
        return prepare(make_request(halve_red(), tmp_path / "b", options))

    taken, expected = job(yuv_matrix="bt709"), Formats("uyvy", yuv_matrix="bt709")
    assert taken.request.formats == expected
    assert np.array_equal(next(taken.frames.for_gate(SMALL)).frame, expected.input_to_rgb(frame))
    assert job(input_format="rgb").request.formats == Formats() and "has uyvy frames" in caplog.text


@pytest.mark.parametrize("names", [("monday/drive", "tuesday/drive"), ("monday", "tuesday")])
def test_two_recordings_of_one_name_both_open(names, restore, tmp_path):
    for day, frames in (("monday", 2), ("tuesday", 3)):
        write_recording(tmp_path / day / "drive", "db3", frames=frames)
    restore(*(tmp_path / name for name in names))
    assert [len(read_recording(tmp_path / "out" / name)[RESTORED]) for name in ("drive", "drive-2")] == [2, 3]


def test_a_bad_frame_costs_no_other_message(restore, tmp_path):
    source = write_recording(
        tmp_path / "drive", "bag", lambda i: drive(i) | ({CAMERA: image(noise()[1:])} if i == 2 else {})
    )
    with pytest.raises(
        FrameError, match=f"1 frames could not be restored, the first on {CAMERA} at 3.000 s: the frame is 64x47"
    ):
        restore(source)
    after = read_recording(tmp_path / "out" / "drive.partial.bag")
    assert originals(after) == originals(read_recording(source)) and len(after[RESTORED]) == 7


@pytest.mark.parametrize("name", ["a.mcap", "a.bag", "a.db3", "a.db3.zstd"])
def test_what_is_no_recording_is_named(name, tmp_path):
    (tmp_path / name).write_text("nothing")
    with pytest.raises(FrameError, match=f"{name} cannot be read: it is no MCAP"):
        open_frames(tmp_path / name)


def test_without_rosbags_it_says_what_to_install(red_halver, tmp_path):
    source = write_recording(tmp_path / "drive", "bag")
    assert "[recordings]" in refusal(
        command("runtime.restore", red_halver(), source, "--out", tmp_path / "out", without=("rosbags",))
    )


def test_each_file_of_a_split_recording_is_restored_and_resumed_by_itself(red_halver, tmp_path):
    source = write_recording(tmp_path / "drive", "mcap")
    other = write_recording(tmp_path / "later", "mcap", lambda index: {"/status": drive(index)["/status"]})
    file_of(other, "mcap").rename(source / "later.mcap")
    metadata = source / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace("  - drive.mcap\n", "  - drive.mcap\n  - later.mcap\n"))
    arguments = "runtime.restore", red_halver(), source, "--out", tmp_path / "out"
    assert "3 restored" in run_main(*arguments)
    result = tmp_path / "out" / "drive" / "later.mcap"
    result.unlink()
    assert "1 restored, 2 already done" in run_main(*arguments)
    assert len(read_recording(result)["/status"]) == len(open_frames(result.parent, topics=[RESTORED])) == 8


@pytest.mark.parametrize("first_is_there", [False, True])
def test_a_missing_or_damaged_first_file_costs_none_of_the_others(first_is_there, restore, tmp_path):
    source = write_recording(tmp_path / "drive", "mcap")
    metadata = source / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace("  - drive.mcap\n", "  - damaged.mcap\n  - drive.mcap\n"))
    if first_is_there:
        (source / "damaged.mcap").touch()
    with pytest.raises(
        FrameError, match=f"damaged.mcap{' cannot be read' if first_is_there else ', which is missing'}"
    ):
        restore(source)
    assert len(read_recording(tmp_path / "out" / "drive")[RESTORED]) == 8
    shutil.copy(source / "drive.mcap", source / "damaged.mcap")
    assert len(read_recording(restore(source))[RESTORED]) == 16


def test_a_file_that_was_replaced_is_read_anew(tmp_path):
    for frames in (3, 5):
        shutil.copy(write_recording(tmp_path / f"drive{frames}", "bag", frames=frames), tmp_path / "a.bag")
        assert len(open_frames(tmp_path / "a.bag")) == frames


def test_a_build_takes_its_frames_and_size_from_one(tmp_path):
    source = write_recording(tmp_path / "drive", "db3", two_cameras)
    bundle = export.build_bundle(
        halve_red(), tmp_path / "b", frames=source, topic=[CAMERA], target="cpu", gate_frames=1
    )
    graph = bundle.manifest.graphs[0]
    assert graph.size == (64, 48) and graph.private_frames


@pytest.mark.parametrize("name", ["raw.bag", "raw-mcap", "compressed.bag", "compressed-mcap"])
def test_a_robots_own_recordings(name, restore):
    source = shared(f"data/recordings/{name}")
    before = read_recording(source)
    after = read_recording(restore(source, "--fit", "resize"))
    assert originals(after) == originals(before) and len(after) == len(before) + 2
