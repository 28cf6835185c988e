import json
import re

import numpy as np
import pytest
from scipy import ndimage

import weather
from benchmarks.subjects.subject import labels_apart
from runtime import FrameError
from runtime.media.images import write_image
from tests.helpers import run_main, save, small
from training.harms import in_clear_weather, in_weather, on_small_things

FOG = weather.ordinary_scenes(320, 180)[0].frame


def values(findings):
    return {name: finding.value for name, finding in findings.items()}


@pytest.mark.parametrize("frame", [FOG, np.zeros_like(FOG)])
def test_a_model_that_does_nothing_does_no_harm(frame):
    found = in_weather(frame, frame) | in_clear_weather(frame, frame) | on_small_things(frame, lambda x: x)
    assert list(values(found).values()) == pytest.approx([1, 0, 0, 1, 0, 255, 1])


def test_darkening_and_clipping_are_counted_and_placed():
    halved = values(in_weather(FOG, FOG // 2))
    assert (halved["brightness_kept"], halved["contrast_gained"]) == pytest.approx((0.5, 0.5), abs=0.01)
    grey = np.full_like(FOG, 128)
    clipped = grey.copy()
    clipped[:90, :160], clipped[90:, 288:] = 0, 255
    found = in_weather(grey, clipped)
    assert (found["newly_black_percent"].value, found["newly_white_percent"].value) == (25, 5)
    assert found["newly_black_percent"].place[1] < 160 < found["newly_white_percent"].place[1]


def test_a_patch_is_found_wherever_it_lies():
    dimmed = FOG.copy()
    dimmed[101:109, 203:211] -= 40
    (found,) = in_clear_weather(FOG, dimmed).values()
    assert found.value == pytest.approx(40) and found.place == [105, 207]


def test_a_model_that_takes_small_things_for_flakes_is_caught():
    found = values(on_small_things(FOG, lambda frame: ndimage.median_filter(frame, (5, 5, 1))))
    # A lamp that is taken out is no brighter than white at night.
    assert found["dimmest_lamp"] <= 0.08 * 255 and found["sign_contrast_kept"] < 0.8


def test_models_of_one_name_are_labelled_apart():
    labels = labels_apart(["runs/a/best.pth", "runs/b/best.pth", "x/other.pth", "starter", "x/starter", "aodnet"])
    expected = ["a/best.pth", "b/best.pth", "other.pth", "starter", "x/starter", "aodnet (random weights)"]
    assert list(labels.values()) == expected


def test_the_command_sets_models_side_by_side_and_shows_the_worst_frames(tmp_path):
    for folder in ("a", "b", "frames"):
        (tmp_path / folder).mkdir()
    models = [save(small("aodnet"), tmp_path / folder / "best.safetensors") for folder in "ab"]
    write_image(tmp_path / "frames" / "<b>fog.png", FOG)
    write_image(tmp_path / "frames" / "tiny.png", FOG[:20])
    options = ["--frames", tmp_path / "frames", "--json", tmp_path / "a.json", "--html", tmp_path / "a.html"]
    with pytest.raises(FrameError, match=r"tiny\.png: it is 320x20"):
        run_main("benchmarks.harm", *models, *options)
    foggy, clear = json.loads((tmp_path / "a.json").read_text())["results"]["tables"]
    assert [row["model"] for row in foggy["rows"]] == ["a/best.safetensors", "b/best.safetensors"] * 6
    assert clear["rows"][0]["measure"] == "patch_change" and clear["rows"][0]["frames"] == 3
    page = (tmp_path / "a.html").read_text()
    assert len(re.findall("<figure>", page)) == 12 + 6 and "&lt;b&gt;fog.png" in page and "<b>" not in page
