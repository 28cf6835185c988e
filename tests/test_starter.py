"""What a user needs of the starter. A test that today's weights fail is marked so, and the model card says why."""

import re
import shutil

import numpy as np
import pytest

import export
import networks
import weather
from export.engines.kernels import list_kernels
from export.forms.table import has_histogram_attention
from networks.checkpoints import STARTER_PATH
from runtime.bundle.choices import COARSE
from runtime.bundle.parity import psnr
from runtime.frames import resize
from runtime.media.images import read_image, write_image
from tests.helpers import command, run_main, shared, succeeds
from training.harms import in_clear_weather, in_weather, on_small_things

STARTER = networks.load("starter")

# Restoring is worth its time if it halves the squared error.
LEAST_GAIN_DB = 3
# A clear frame must look untouched: no 8x8 patch moves by more than 3% of the range, in levels.
MOST_PATCH_CHANGE = 8
# A lamp must still read as a light, and a sign or a person must be as easy to make out as before.
DIMMEST_LAMP, LEAST_CONTRAST_KEPT = 240, 0.95
# What comes after the restorer expects the camera's exposure, to within half a stop.
LEAST_BRIGHTNESS_KEPT = 2**-0.5
# Nothing can be detected in pixels that were clipped to black or white.
MOST_CLIPPED_PERCENT = 2


def known_weakness(reason):
    return pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason)


def restore(frame):
    return networks.restore_frame(STARTER, frame)


def test_it_is_small_and_has_histogram_attention():
    assert STARTER_PATH.stat().st_size < 8e6  # Every install carries it.
    assert has_histogram_attention(STARTER)  # So that the demo shows a sort being lowered.


def test_the_demo_tells_each_step_passes_at_once_and_clears_each_weather(tmp_path):
    result = command("export.demo", "--out", tmp_path)
    succeeds(result)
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
        assert psnr(restored, scene.clean) > psnr(raw, scene.clean) + LEAST_GAIN_DB, scene.name


def test_at_720p_it_takes_the_coarse_lowering_and_its_engine_is_small(tmp_path):
    bundle = export.build_bundle("starter", tmp_path / "b", gate_frames=4)
    listing = list_kernels(bundle.file(bundle.manifest.graphs[0].onnx))
    assert bundle.manifest.lowering == COARSE
    # It must serve one camera at 30 Hz on half of the smallest board, an Orin Nano: that is 16 ms a frame.
    # We assume that an engine reaches three quarters of the board's 68 GB/s.
    assert listing.traffic < 0.75 * 68e9 * 0.5 / 30
    # Starting the kernels, at an assumed 10 µs each, may take a tenth of those 16 ms.
    assert len(listing.kernels) <= 160


@pytest.fixture(scope="module")
def clear_roads():
    """From the end of the drive, which training holds out."""
    return sorted(shared("data/clean/camvid-train").iterdir())[-19::9]


@pytest.mark.parametrize("size", [(480, 360), (1280, 720)])
def test_it_leaves_a_clear_road_alone(size, clear_roads):
    for path in clear_roads:
        frame = resize(read_image(path), *size)
        assert in_clear_weather(frame, restore(frame))["patch_change"].value <= MOST_PATCH_CHANGE, path.name


@pytest.mark.parametrize("size", [(480, 360), (640, 360), (1280, 720)])
def test_it_leaves_the_built_in_photos_alone(size):
    for scene in weather.ordinary_scenes(*size):
        found = in_clear_weather(scene.clean, restore(scene.clean))
        assert found["patch_change"].value <= MOST_PATCH_CHANGE, scene.name


@pytest.mark.parametrize("size", [(480, 360), (1280, 720)])
def test_it_keeps_lamps_and_signs(size):
    for scene in weather.ordinary_scenes(*size):
        found = on_small_things(scene.clean, restore)
        assert found["dimmest_lamp"].value >= DIMMEST_LAMP, scene.name
        assert found["sign_contrast_kept"].value > LEAST_CONTRAST_KEPT, scene.name


def test_it_keeps_a_pedestrian_in_fog():
    scene = weather.hard_scenes(weather.ordinary_scenes(640, 360)[0].frame)[1]
    left, top, width, height = scene.objects[0]

    def contrast(frame):
        """How much darker the pedestrian is than the fog beside them."""
        rows = frame[top : top + height]
        return rows[:, left - width : left].mean() - rows[:, left : left + width].mean()

    restored = restore(scene.frame)
    assert contrast(restored) > LEAST_CONTRAST_KEPT * contrast(scene.frame)
    assert restored.mean() > LEAST_BRIGHTNESS_KEPT * scene.frame.mean()


@pytest.fixture(scope="module")
def in_real_fog():
    """Each measure of harm, as a list over the seven frames of real fog that training holds out."""
    paths = sorted(shared("data/train/dawn-fog/images").iterdir())[-7:]
    frames = [resize(read_image(path), 320, 180) for path in paths]
    findings = [in_weather(frame, restore(frame)) for frame in frames]
    return {measure: [found[measure].value for found in findings] for measure in findings[0]}


def test_real_fog_stays_bright_and_gains_contrast(in_real_fog):
    assert min(in_real_fog["brightness_kept"]) > LEAST_BRIGHTNESS_KEPT
    assert max(in_real_fog["newly_black_percent"]) < MOST_CLIPPED_PERCENT
    assert np.median(in_real_fog["contrast_gained"]) > 1.5  # The README promises half as much again.


@known_weakness("it takes some foggy frames for clear, and leaves them as they are")
def test_every_frame_of_real_fog_gains_contrast(in_real_fog):
    assert min(in_real_fog["contrast_gained"]) > 1.2  # Less is hard to see.


@known_weakness("it clips the brightest parts of some foggy frames")
def test_real_fog_keeps_its_highlights(in_real_fog):
    assert max(in_real_fog["newly_white_percent"]) < MOST_CLIPPED_PERCENT


def evaluated(folder, *options):
    """What `training.evaluate` prints: the PSNR of the inputs and of the results, each by kind of weather."""
    printed = run_main("training.evaluate", "starter", "--clean", folder, *options)
    rows = re.findall(r"(\w+): .* ([\d.]+) dB in, ([\d.]+) dB out", printed)
    return {kind: float(given) for kind, given, _ in rows}, {kind: float(restored) for kind, _, restored in rows}


@pytest.fixture
def dusk_photo(tmp_path):
    write_image(tmp_path / "a.png", weather.ordinary_scenes(320, 180)[2].clean)
    return tmp_path


@pytest.mark.parametrize("kind", ["rain", "snow", pytest.param("haze", marks=known_weakness("it hardly lifts it"))])
def test_it_clears_synthetic_weather_at_dusk(kind, dusk_photo):
    given, restored = evaluated(dusk_photo)
    assert restored[kind] > given[kind] + LEAST_GAIN_DB


def test_evaluating_it_with_and_without_its_attention(dusk_photo):
    _, whole = evaluated(dusk_photo)
    _, ablated = evaluated(dusk_photo, "--without-attention")
    assert whole["clear"] > 40  # An error of under 1% of the range.
    assert whole["rain"] > ablated["rain"] and whole["snow"] > ablated["snow"]


def test_its_attention_earns_its_cost_on_roads(clear_roads, tmp_path):
    for path in clear_roads:
        shutil.copy(path, tmp_path)
    _, whole = evaluated(tmp_path)
    _, ablated = evaluated(tmp_path, "--without-attention")
    # Its sorts cost time and need a lowering, which is not worth it for less than 1 dB.
    assert np.mean([whole[kind] - ablated[kind] for kind in ("rain", "snow")]) > 1
