import re

import numpy as np
import pytest

import export
import networks
import weather
from benchmarks.scoring.harms import in_clear_weather, in_weather, on_small_things
from export.engines.kernels import list_kernels
from export.forms.table import has_histogram_attention
from networks.checkpoints import STARTER_PATH
from runtime.bundle.choices import COARSE
from runtime.bundle.parity import psnr
from runtime.frames import resize
from runtime.media.images import read_image, write_image
from tests.helpers import command, run_main, shared, succeeds

STARTER = networks.load("starter")


def restore(frame):
    return networks.restore_frame(STARTER, frame)


def test_it_is_small_and_has_histogram_attention():
    assert STARTER_PATH.stat().st_size < 8e6 and has_histogram_attention(STARTER)


def test_the_demo_tells_each_step_passes_at_once_and_clears_each_weather(tmp_path):
    succeeds(result := command("export.demo", "--out", tmp_path))
    steps = (
        "Loading",
        "Exporting",
        "The reference",
        "Looking",
        "Trying",
        "Writing",
        "Building 640x360 with",
        "Restoring",
    )
    places = [result.stderr.index(step) for step in steps]
    assert places == sorted(places) and "fails" not in result.stderr
    before, after = (np.hsplit(row, 3) for row in np.vsplit(read_image(tmp_path / "before-after.jpg"), 2))
    for scene, raw, restored in zip(weather.ordinary_scenes(640, 360), before, after, strict=True):
        assert psnr(restored, scene.clean) > psnr(raw, scene.clean) + 3, scene.name


def test_at_720p_it_takes_the_coarse_lowering_and_its_engine_is_small(tmp_path):
    bundle = export.build_bundle("starter", tmp_path / "b", gate_frames=4)
    listing = list_kernels(bundle.file(bundle.manifest.graphs[0].onnx))
    assert bundle.manifest.lowering == COARSE and len(listing.kernels) <= 160 and listing.traffic < 0.85e9


@pytest.mark.parametrize("size", [(480, 360), (1280, 720)])
def test_it_leaves_a_clear_road_alone(size):
    for path in sorted(shared("data/clean/camvid-train").iterdir())[-19::9]:
        frame = resize(read_image(path), *size)
        assert in_clear_weather(frame, restore(frame))["patch_change"].value <= 8


def test_it_leaves_the_built_in_photos_alone():
    for scene in weather.ordinary_scenes(640, 360):
        assert in_clear_weather(scene.clean, restore(scene.clean))["patch_change"].value <= 8


def test_it_keeps_lamps_and_signs():
    for scene in weather.ordinary_scenes(480, 360):
        found = on_small_things(scene.clean, restore)
        assert found["dimmest_lamp"].value >= 240 and found["sign_contrast_kept"].value > 0.9


def test_it_keeps_a_pedestrian_in_fog():
    scene = weather.hard_scenes(weather.ordinary_scenes(640, 360)[0].frame)[1]
    (x, y, width, height), restored = scene.objects[0], restore(scene.frame)
    assert restored[y : y + height, x : x + width].mean() < 50 and restored.mean() > 150


def test_real_fog_stays_bright_and_gains_contrast():
    frames = (resize(read_image(x), 320, 180) for x in sorted(shared("data/train/dawn-fog/images").iterdir())[-7:])
    found = [in_weather(frame, restore(frame)) for frame in frames]
    assert all(x["brightness_kept"].value > 0.65 and x["newly_black_percent"].value < 2 for x in found)
    assert np.median([x["contrast_gained"].value for x in found]) > 1.5


def test_evaluating_it_with_and_without_its_attention(tmp_path):
    write_image(tmp_path / "a.png", weather.ordinary_scenes(320, 180)[2].clean)

    def scores(*options):
        printed = run_main("training.evaluate", "starter", "--clean", tmp_path, *options)
        return {kind: float(out) for kind, out in re.findall(r"(\w+): .* ([\d.]+) dB out", printed)}

    whole, ablated = scores(), scores("--without-attention")
    assert whole["rain"] + whole["snow"] > ablated["rain"] + ablated["snow"]
