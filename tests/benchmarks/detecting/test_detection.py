"""The detection command. Its stand-in detector is sure of a red patch only when that is red enough."""

import json
import re
import shlex

import numpy as np
import pytest
import skimage.data
import torch

from runtime import FairweatherError, FrameError
from runtime.media.images import write_image
from tests.detection.stand_ins import exported, voc
from tests.helpers import ROOT, SMALL, run_main, to_onnx
from tests.recordings import image, write_recording
from tests.videos import write_video

CAR = (16, 8, 40, 32)


def road(redness):
    frame = np.full((SMALL.height, SMALL.width, 3), 20, np.uint8)
    frame[8:32, 16:40, 0] += round(255 * redness)
    return frame


def write_set(folder, rednesses, label="car"):
    (folder / "images").mkdir(parents=True)
    for index, redness in enumerate(rednesses):
        write_image(folder / "images" / f"{index}.png", road(redness))
        if label:
            (folder / "boxes").mkdir(exist_ok=True)
            (folder / "boxes" / f"{index}.xml").write_text(voc((label, CAR)))
    return folder


def scaling(path, gain):
    """A restorer that multiplies every pixel."""
    layer = torch.nn.Conv2d(3, 3, 1, bias=False)
    layer.weight.data = gain * torch.eye(3)[..., None, None]
    return to_onnx(layer, path, dynamic=True)


@pytest.fixture(scope="module")
def yolo(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("detector") / "yolo.onnx", "yolov8")


@pytest.fixture
def measure(yolo, tmp_path):
    def measure(*options):
        printed = run_main("benchmarks.detection", "--detector", yolo, "--json", tmp_path / "a.json", *options)
        results = json.loads((tmp_path / "a.json").read_text())["results"]
        assert printed.startswith(results["verdicts"][0])
        return results["verdicts"], {row["frames"]: row for row in results["tables"][0]["rows"]}

    return measure


def test_with_boxes_the_verdict_is_from_ap50_and_the_page_shows_why(measure, tmp_path):
    frames = write_set(tmp_path / "fog", [0.6] * 12, label="Lorry")
    options = ["--images", frames, "--merge", "vehicle=car,lorry", "--html", tmp_path / "a.html"]
    verdicts, rows = measure(scaling(tmp_path / "<b>.onnx", 0), scaling(tmp_path / "same.onnx", 1), *options)
    assert verdicts[0].startswith("<b>.onnx harms, against no restoration: -100.0 points of AP50 (12 frames")
    assert verdicts[2].startswith("Cannot tell whether same.onnx helps") and "score the same" in verdicts[2]
    assert [(name, row["ap50"]) for name, row in rows.items()] == [
        ("No restoration", 100),
        ("CLAHE", 100),
        ("<b>.onnx", 0),
        ("same.onnx", 100),
    ]
    assert all(row["ms"] is not None for row in rows.values())
    page = (tmp_path / "a.html").read_text()
    assert page.count(".png: 0 appear and 1 vanish") == 6 and "&lt;b&gt;.onnx harms" in page and "<b>" not in page


def test_without_boxes_objects_that_appear_are_counted(measure, tmp_path):
    frames = write_set(tmp_path / "fog", [0.3] * 15 + [0.6] * 5)
    doubled = scaling(tmp_path / "double.onnx", 2)
    verdicts, rows = measure(doubled, "--images", frames, "--no-boxes")
    assert verdicts[0].startswith("double.onnx helps, against no restoration: +75.0 objects in 100")
    assert [rows["double.onnx"][key] for key in ("objects", "appear", "vanish")] == [20, 15, 0]
    verdicts, _ = measure(doubled, "--images", frames, "--no-boxes", "--rate", 10, "--most", 12)
    assert verdicts[0].startswith("Cannot tell") and "12 frames in 1 stretch;" in verdicts[0]


@pytest.mark.parametrize("kind", ["bag", "mcap"])
def test_a_topic_is_chosen_and_a_bundle_runs_as_it_ships(kind, measure, red_halver, tmp_path):
    def cameras(index):
        return {"/front": image(road(0.8)), "/rear": image(road(0.6 * (index < 3)))}

    options = [red_halver(), "--images", write_recording(tmp_path / "drive", kind, cameras, frames=20)]
    with pytest.raises(FrameError, match="choose with --topic"):
        measure(*options)
    verdicts, rows = measure(*options, "--topic", "/front")
    assert verdicts[0].startswith("bundle harms") and "20 frames in 10 stretches" in verdicts[0]
    assert rows["bundle"]["vanish"] == 20
    assert measure(*options, "--topic", "rear")[1]["No restoration"]["objects"] == 3


def test_every_and_smooth_decide_what_the_detector_sees(measure, pumping_bundle, tmp_path):
    """That bundle darkens each frame whose corner is white, and this detector sees nothing in a dark frame."""
    (tmp_path / "clip").mkdir()
    for index in range(12):
        frame = np.full((SMALL.height, SMALL.width, 3), 128, np.uint8)
        frame[0, 0] = 255 * (index % 2)
        write_image(tmp_path / "clip" / f"{index}.png", frame)
    (tmp_path / "mine.py").write_text("detect = lambda frame: [(0, 0, 9, 9, 1, 'car')] * int(frame.mean() > 110)")
    options = [pumping_bundle, "--images", tmp_path / "clip", "--rate", 30, "--detector", f"{tmp_path}/mine.py:detect"]
    vanished = [
        measure(*options, *more)[1]["bundle"]["vanish"]
        for more in (["--smooth", 0], ["--smooth", 2], ["--smooth", 0, "--every", 2, "--most", 7])
    ]
    assert vanished == [6, 0, 0]


def test_a_video_is_scored_on_the_frames_that_have_boxes(measure, tmp_path):
    (tmp_path / "boxes").mkdir()
    for index in (3, 55):
        (tmp_path / "boxes" / f"a.mp4#{index}.txt").write_text("2 0.5 0.5 1 1")
    (tmp_path / "mine.py").write_text("detect = lambda frame: [(0, 0, 64, 48, 1, 2)]\ndetect.names = 'abc'")
    options = ["--boxes", tmp_path / "boxes", "--detector", f"{tmp_path}/mine.py:detect"]
    verdicts, rows = measure("dark-channel", "--images", write_video(tmp_path / "a.mp4"), *options)
    assert "(2 frames;" in verdicts[0] and rows["CLAHE"]["ap50"] == 100


def test_what_cannot_be_measured_gets_a_clear_message(measure, red_halver, tmp_path):
    (tmp_path / "empty").mkdir()
    good, bad, blank = (write_set(tmp_path / name, [0.6]) for name in ("good", "bad", "blank"))
    (bad / "boxes" / "0.xml").write_text(voc(("car", (9, 9, 1, 1))))
    (blank / "boxes" / "0.xml").write_text(voc())
    elsewhere = write_set(tmp_path / "elsewhere", [0.6])
    (elsewhere / "boxes" / "0.xml").write_text(voc(("car", (0, 0, 4, 4))))
    cases = {
        "holds no frames": [tmp_path / "empty"],
        "holds no boxes": [good, "--boxes", tmp_path / "empty"],
        r"no frame can be scored:\s+0.png: .*0.xml cannot be read": [bad],
        "none of the 1 frames has a box": [blank],
        "lies on a box": [elsewhere],
        "the boxes have 'lorry', and .* has 'bus', 'car', 'person'": [write_set(tmp_path / "lorry", [0.6], "lorry")],
        "does not find anything in any": [write_set(tmp_path / "dark", [0])],
        "Give a lower --confidence": [write_set(tmp_path / "faint", [0.1], label=None)],
        "--topic is for recordings": [good, "--topic", "/front"],
        "are for video": [good, "--every", 2],
        "need a bundle": [good, "--rate", 30, "--every", 2],
    }
    for message, options in cases.items():
        with pytest.raises(FairweatherError, match=message):
            measure("dark-channel", "--images", *options)


def test_the_pages_commands(yolo, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "detector.md").read_text()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "yolo.onnx").write_bytes(yolo.read_bytes())
    (tmp_path / "mine.py").write_text(re.findall(r"```python\n(.*?)```", page, re.S)[0])
    (tmp_path / "my_stack.py").write_text(
        "from types import SimpleNamespace as Object\n"
        f"def find_objects(bgr): return [Object(edges={CAR}, score=0.9, name='car')]"
    )
    write_set(tmp_path / "fog", [0.6, 0.7])
    (tmp_path / "sunny").symlink_to(tmp_path / "fog" / "images")
    write_recording(tmp_path / "drive", "mcap", lambda index: {"/front/image_raw": image(road(0.6))}, frames=4)
    lines = re.findall(r"^python -m (.*)", page, re.M)
    assert len(lines) >= 4
    for line in lines:
        # The recording is small, and so is its bundle.
        module, *options = shlex.split(line.replace("1280x720", "64x48 --target cpu --gate-frames 1"))
        printed = run_main(module, *options)
        assert module != "benchmarks.detection" or "against no restoration" in printed.splitlines()[0]
    assert "<strong>" in (tmp_path / "detector.html").read_text()


def test_the_check_of_the_measures_that_need_no_boxes(yolo, tmp_path):
    frames = write_set(tmp_path / "fog", [0.6] * 10)
    options = ["--set", "clear", frames, "--clear", frames / "images", "--json", tmp_path / "a.json"]
    run_main("benchmarks.label_free", scaling(tmp_path / "black.onnx", 0), "--detector", yolo, *options)
    summary, cases = json.loads((tmp_path / "a.json").read_text())["results"]["tables"]
    (black,) = (row for row in cases["rows"] if row["frames"] == "black.onnx")
    assert {black[key] for key in ("true_gain", "objects", "steadiness", "synthetic")} == {"-100.0, harms"}
    assert all(row["verdicts"] and not row["against_a_true_verdict"] for row in summary["rows"])


def test_the_real_detector_finds_a_cat_in_raw_restored_and_clear_frames(tmp_path):
    for folder in ("images", "boxes", "clear"):
        (tmp_path / folder).mkdir()
    for name in ("images/cat.png", "images/unlabelled.png", "clear/cat.png", "clear/unlabelled.png"):
        write_image(tmp_path / name, skimage.data.chelsea()[:, 50:350])
    (tmp_path / "boxes" / "cat.xml").write_text(voc(("cat", (0, 0, 300, 300))))
    with pytest.raises(FrameError, match=r"unlabelled\.xml"):
        options = ["--images", tmp_path, "--clear", tmp_path / "clear", "--json", tmp_path / "a.json"]
        run_main("benchmarks.detection", "starter", *options)
    _, table = json.loads((tmp_path / "a.json").read_text())["results"]["tables"]
    missed = {row["frames"]: row["missed"] for row in table["rows"]}
    assert missed == {"No restoration": 0, "CLAHE": 0, "starter": 0, "Clear frames": 0}
