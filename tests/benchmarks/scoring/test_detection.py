import json

import numpy as np
import pytest
import skimage.data

from benchmarks.report.results import Results
from benchmarks.scoring.boxes import Box, Matches, read_boxes
from benchmarks.scoring.detections import changes_table, measure_detection
from runtime import FrameError
from runtime.media.images import write_image
from tests.helpers import SMALL, run_main

CAR, FAR = (0, 0, 10, 10), (50, 50, 60, 60)


def voc(*objects):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    parts = (f"<object><name>{name}</name><bndbox>{edges.format(*box)}</bndbox></object>\n" for name, box in objects)
    return f"<annotation>\n{''.join(parts)}</annotation>"


def test_errors_omissions_confidence_and_ap():
    truth = [[Box("car", CAR), Box("car", FAR)], [Box("car", CAR, difficult=True)]]
    twice, unsure, other = Box("car", CAR, 0.8), Box("car", FAR, 0.3), Box("kite", FAR, 0.99)
    found = Matches(truth, [[Box("car", CAR, 0.9), twice, unsure, other], [Box("car", CAR, 0.95)]], 0.5).figures()
    assert [found[key] for key in ("objects", "false", "missed", "errors_and_omissions")] == [2, 1, 1, 2]
    assert found["average_confidence"] == 0.9 and found["ap50"] == pytest.approx((51 + 50 * 2 / 3) / 101, abs=1e-3)
    assert Matches(truth, [[], []], 0.5).figures()["missed"] == 2


@pytest.mark.parametrize(("gained", "verdict"), [(1, "no"), (10, "yes")])
def test_the_interval_tells_a_real_gain_from_one_lucky_frame(gained, verdict):
    truth = [[Box("car", CAR)]] * 40
    raw, restored = (Matches(truth, truth[:n] + [[]] * (40 - n), 0.5) for n in (20, 20 + gained))
    rows = {row["measure"]: row for row in changes_table({"Raw": raw, "Restored": restored}).rows}
    assert rows["missed"]["from"] <= rows["missed"]["change"] == -gained <= rows["missed"]["to"] <= 0
    assert rows["missed"]["beyond_chance"] == rows["ap50"]["beyond_chance"] == verdict
    assert rows["ap50"]["change"] == pytest.approx(gained / 40, abs=0.01) and rows["false"]["to"] == 0


def test_classes_are_scored_apart_and_pictures_show_what_is_gained_and_lost(tmp_path):
    class SeesCarsInTheDark:
        name, labels = "stand-in", dict(enumerate(["car", "bus"]))

        def __call__(self, frame):
            return [Box("bus", FAR) if frame.any() else Box("car", CAR)]

    write_image(tmp_path / "a.png", np.zeros((64, 64, 3), np.uint8))
    (tmp_path / "a.xml").write_text(voc(("car", CAR), ("bus", FAR)))
    results = Results(None, None)
    measure_detection(SeesCarsInTheDark(), {"lighter": lambda x: x + 99}, (tmp_path, tmp_path, None), 0.5, results)
    missed = [(row["class"], row["missed"]) for row in results.tables[2].rows]
    assert missed == [("bus", 1), ("bus", 0), ("car", 0), ("car", 1)]
    assert [x.caption for x in results.comparisons] == ["Restored: lighter: a.png, 1 gained and 1 lost"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_boxes_as_editors_save_them(encoding, tmp_path):
    (tmp_path / "a.xml").write_text(voc((" Motorbike ", (" 1.5", 2, 3, 4))), encoding, newline="\r\n")
    assert read_boxes(tmp_path / "a.xml", SMALL) == [Box("motorcycle", (1.5, 2, 3, 4))]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<html/>",
        "<annotation><size><width>48</width><height>64</height></size></annotation>",
        voc(("car", (5, 5, 1, 9))),
        voc(("car", ("1,5", 2, 3, 4))),
    ],
)
def test_boxes_that_cannot_be_read(text, tmp_path):
    (tmp_path / "a.xml").write_text(text)
    with pytest.raises(FrameError, match=r"a\.xml cannot be read"):
        read_boxes(tmp_path / "a.xml", SMALL)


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
