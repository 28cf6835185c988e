import json

import pytest

from detection import Box, Classes, find_labels, open_labels
from runtime import FrameError
from runtime.frames import Size
from tests.detection.stand_ins import voc

SIZE, EDGES = Size(64, 32), (16, 8, 48, 16)


def coco(bbox=(16, 8, 32, 8), category=7, width=64):
    images = [{"id": 3, "file_name": "C:\\set\\Day\\A.1.JPG", "width": width, "height": 32}]
    images.append({"id": 4, "file_name": "night/a.1.jpg"})
    annotations = [{"id": 1, "image_id": 3, "category_id": category, "bbox": bbox}]
    return json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 7, "name": "Motorbike"}]})


FORMS = {
    "voc": {"day/a.1.XML": voc((" Motorbike ", (" 16.0", 8, 48, 16)))},
    "coco": {"all.json": coco()},
    "yolo": {"day/a.1.txt": "1 0.5 0.375 0.5 0.25\n\n", "classes.txt": "car\nmotorbike\n"},
    "yolo outline": {"day/a.1.txt": "1 .25 .25 .75 .25 .5 .5", "../data.yaml": "names:\n  0: car\n  1: motorbike"},
    "yolo with the detector's names": {"day/a.1.txt": "3.0\t0.5 0.375 0.5 0.25"},
}


def labels_of(files, folder, encoding="utf-8"):
    (folder / "labels" / "day").mkdir(parents=True)
    for name, text in files.items():
        (folder / "labels" / name).write_text(text, encoding, newline="\r\n")
    return open_labels(folder / "labels", {3: "motorcycle"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_boxes(form, encoding, tmp_path):
    assert labels_of(FORMS[form], tmp_path, encoding).read("day/a.1.jpg", SIZE) == [Box("motorcycle", EDGES)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.1.xml", "", "cannot be read as Pascal VOC"),
        ("a.1.xml", "<html/>", "root is <html>"),
        ("a.1.xml", "<annotation><size><width>32</width><height>64</height></size></annotation>", "frame of 32x64"),
        ("a.1.xml", voc(("car", (5, 5, 1, 9))), "no area"),
        ("a.1.xml", voc(("car", (70, 5, 90, 9))), "outside the frame"),
        ("a.1.xml", voc(("car", ("1,5", 2, 3, 4))), "'1,5'"),
        ("b.xml", voc(), "has no day/a.1.xml"),
        ("a.1.txt", "3 16 8 48 16", "line 1 is not"),
        ("a.1.txt", "\n3 .5 .5 .1 .1 .9", "line 2 is not"),
        ("a.1.txt", "4 .5 .5 .1 .1", "class 4, which has no name"),
        ("a.json", "[]", "needs 'images'"),
        ("a.json", coco(bbox=(1, 1, float("nan"), 1)), "no area"),
        ("a.json", coco(category=8), "annotation 1 needs"),
        ("a.json", coco(width=128), "frame of 128x32"),
        ("a.csv", "", "holds no boxes"),
    ],
)
def test_bad_boxes(name, text, message, tmp_path):
    with pytest.raises(FrameError, match=message):
        labels_of({f"day/{name}": text}, tmp_path).read("day/a.1.jpg", SIZE)


@pytest.mark.parametrize(
    ("images", "boxes"), [("images", "boxes"), ("images", "labels"), ("images/val", "labels/val"), ("set", "set")]
)
def test_boxes_are_found_where_sets_keep_them(images, boxes, tmp_path):
    (tmp_path / images).mkdir(parents=True)
    (tmp_path / images / "a.jpg").touch()
    (tmp_path / images / "notes.txt").touch()
    assert find_labels(tmp_path / images) is None
    (tmp_path / boxes).mkdir(parents=True, exist_ok=True)
    (tmp_path / boxes / "a.txt").touch()
    assert find_labels(tmp_path / images) == tmp_path / boxes


@pytest.mark.parametrize("merges", [["car,bus"], ["vehicle="], ["a=car", "b=car"]])
def test_bad_merges(merges):
    with pytest.raises(FrameError, match="--merge"):
        Classes.parse(merges)
