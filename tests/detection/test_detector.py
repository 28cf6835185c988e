import cv2
import numpy as np
import pytest
import skimage.data
import torch

from detection import Box, Classes, Letterbox, clahe, contrast, open_detector
from runtime import ModelError
from runtime.frames import Size
from tests.detection.stand_ins import NAMES, RedCars, exported
from tests.helpers import to_onnx

CAR = (40, 8, 88, 40)
LAYOUTS = ["yolov5", "yolov8", "nms", "queries", "chosen-queries", "logits", "postprocessed"]


def road():
    frame = np.zeros((64, 128, 3), np.uint8)
    frame[8:40, 40:88, 0] = 204
    return frame


def assert_finds_the_car(detector, label="car"):
    (box,) = detector(road())
    assert box.label == label and box.confidence == pytest.approx(0.8, abs=0.01)
    assert box.edges == pytest.approx(CAR, abs=1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_box_in_the_frames_pixels(layout, tmp_path):
    detector = open_detector(exported(tmp_path / "a.onnx", layout, size=(64, 96)))
    assert_finds_the_car(detector)
    assert detector.find.layout.stretches == (layout not in ("yolov5", "yolov8", "nms"))
    assert detector(np.zeros_like(road())) == []


@pytest.mark.parametrize(("layout", "classes", "rows"), [("yolov5", 1, 252), ("yolov8", 2, 84), ("yolov8", 1, 84)])
def test_few_classes_are_not_taken_for_another_layout(layout, classes, rows, tmp_path):
    path = exported(tmp_path / "a.onnx", layout, classes=classes, rows=rows, metadata={})
    assert_finds_the_car(open_detector(path), str(classes - 1))


def test_free_sizes_half_precision_and_names(tmp_path):
    metadata = {"names": "['a', 'b', 'Fire_Engine']", "imgsz": "[64, 128]", "stride": "32"}
    path = exported(tmp_path / "a.ONNX", "yolov8", free=True, dtype=torch.float16, metadata=metadata)
    assert_finds_the_car(open_detector(path), "fire engine")
    assert_finds_the_car(open_detector(path, names=NAMES, size=Size(250, 250)))
    assert_finds_the_car(open_detector(exported(tmp_path / "b.onnx", "nms", metadata={})))


def test_a_module_a_function_and_a_file(tmp_path):
    assert_finds_the_car(open_detector(RedCars("yolov5"), names=NAMES))
    assert_finds_the_car(open_detector(lambda frame: torch.tensor([[*CAR, 0.8, 2]])))
    (tmp_path / "mine.py").write_text(f"def detect(frame):\n    return [(*{CAR}, 0.8, 'Car')]")
    assert_finds_the_car(open_detector(f"{tmp_path}/mine.py:detect"))


def test_merged_classes_count_one_van_once():
    van = [Box("car", CAR, 0.6), Box("truck", CAR, 0.8), Box("person", CAR, 0.9)]
    classes = Classes.parse(["Vehicle = car, truck"], ["vehicle"])
    assert_finds_the_car(open_detector(lambda frame: van, classes), "vehicle")


def test_what_cannot_be_a_detector_is_refused(tmp_path):
    to_onnx(torch.nn.Conv2d(3, 2, 1), tmp_path / "map.onnx", torch.zeros(1, 3, 8, 8))
    (tmp_path / "text.onnx").write_text("no")
    exported(tmp_path / "pose.onnx", "yolov8", metadata={"task": "pose"})
    refusals = {
        "map.onnx": "1x2x8x8, which is no layout",
        "text.onnx": "cannot be loaded",
        "pose.onnx": "'pose'",
        "absent.onnx": "does not exist",
        "yolo.pt": "Export the detector to ONNX",
        "absent.py:detect": "cannot be loaded",
    }
    for name, message in refusals.items():
        with pytest.raises(ModelError, match=message):
            open_detector(str(tmp_path / name))
    with pytest.raises(ModelError, match="no class 'lorry'"):
        open_detector(RedCars("yolov5"), Classes.parse(only=["lorry"]), NAMES)
    with pytest.raises(ModelError, match="3 classes, but 1 names"):
        open_detector(RedCars("yolov5"), names={0: "car"})
    for function, message in ((lambda frame: [CAR], "must give rows"), (lambda frame: 1 / 0, "ZeroDivisionError")):
        with pytest.raises(ModelError, match=message):
            open_detector(function)(road())


def test_the_letterbox_is_yolos():
    frame = skimage.data.chelsea()
    letterbox = Letterbox.fit(Size.of(frame), Size(128, 128), stride=32)
    ours = letterbox.apply(torch.from_numpy(frame).permute(2, 0, 1)[None] / 255)[0].permute(1, 2, 0) * 255
    theirs = cv2.copyMakeBorder(cv2.resize(frame, (128, 85)), 5, 6, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    assert np.abs(ours.numpy() - theirs).max() <= 1
    assert letterbox.to_input(np.array([0, 0, 451, 300])) == pytest.approx([0, 5, 128, 90])


def test_clahe_is_the_same_without_opencv(monkeypatch):
    frame = skimage.data.chelsea() // 2 + 100
    with_opencv = clahe(frame).astype(int)
    monkeypatch.setattr(contrast, "is_installed", lambda module: False)
    assert np.abs(clahe(frame) - with_opencv).mean() < 2 < 10 < np.abs(frame - with_opencv).mean()
