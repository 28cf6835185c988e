import json

import numpy as np
import pytest
import skimage.data

from benchmarks.report.results import Results
from benchmarks.scoring.detections import measure_detection
from detection import Box
from runtime import FrameError
from runtime.media.images import write_image
from tests.detection.stand_ins import voc
from tests.helpers import run_main

CAR, FAR = (0, 0, 10, 10), (50, 50, 60, 60)


def test_classes_are_scored_apart_and_pictures_show_what_is_gained_and_lost(tmp_path):
    class SeesCarsInTheDark:
        name, names, labels = "stand-in", {}, ("car", "bus")

        def __call__(self, frame):
            return [Box("bus", FAR) if frame.any() else Box("car", CAR)]

    write_image(tmp_path / "a.png", np.zeros((64, 64, 3), np.uint8))
    (tmp_path / "a.xml").write_text(voc(("car", CAR), ("bus", FAR)))
    results = Results(None, None)
    measure_detection(SeesCarsInTheDark(), {"lighter": lambda x: x + 99}, (tmp_path, tmp_path, None), 0.5, results)
    missed = [(row["class"], row["missed"]) for row in results.tables[2].rows]
    assert missed == [("bus", 1), ("bus", 0), ("car", 0), ("car", 1)]
    assert [x.caption for x in results.comparisons] == ["Restored: lighter: a.png, 1 gained and 1 lost"]


def test_the_real_detector_finds_a_cat_in_raw_restored_and_clear_frames(tmp_path):
    for folder in ("images", "boxes", "clear"):
        (tmp_path / folder).mkdir()
    for name in ("images/cat.png", "images/unlabelled.png", "clear/cat.png"):
        write_image(tmp_path / name, skimage.data.chelsea()[:, 50:350])
    (tmp_path / "boxes" / "cat.xml").write_text(voc(("cat", (0, 0, 300, 300))))
    with pytest.raises(FrameError, match=r"unlabelled\.xml"):
        options = ["--images", tmp_path, "--clear", tmp_path / "clear", "--json", tmp_path / "a.json"]
        run_main("benchmarks.detection", "starter", *options)
    table, *_ = json.loads((tmp_path / "a.json").read_text())["results"]["tables"]
    assert [(row["frames"], row["missed"]) for row in table["rows"]] == [
        ("Raw", 0),
        ("Restored: starter", 0),
        ("Clear", 0),
    ]
    assert "YOLOv5" in table["note"]
