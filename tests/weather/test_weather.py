import numpy as np
import pytest

import weather
from runtime.bundle.parity import psnr
from weather.fog import add_fog, depth_from_classes, target_for_real_fog
from weather.haze import add_haze
from weather.particles import Fall, add_drops, add_rain, add_snow

CLEAN = weather.ordinary_scenes(160, 120)[0].clean


@pytest.mark.parametrize("kind", weather.KINDS)
def test_weather_depends_on_the_seed_alone_and_spares_its_input(kind):
    before = CLEAN.copy()
    first, again, other = (weather.add_weather(CLEAN, kind, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert np.array_equal(CLEAN, before) and np.array_equal(first, again)
    if kind == "clear":
        assert np.array_equal(first, CLEAN)
    else:
        # The weather can be seen, and leaves an error of less than half of the range.
        assert 6 < psnr(first, CLEAN) < 45 and not np.array_equal(first, other)


@pytest.mark.parametrize("kind", weather.KINDS)
@pytest.mark.parametrize("shape", [(1, 1, 3), (9, 17, 3)])
def test_tiny_frames(kind, shape):
    assert weather.add_weather(np.zeros(shape, np.uint8), kind, np.random.default_rng(0)).shape == shape


def test_haze_transmits_exponentially_less_with_depth():
    depth = np.linspace(0, 1, 20)[None]
    black, white = (add_haze(np.full((1, 20, 3), level), np.random.default_rng(0), depth) for level in (0.0, 1.0))
    steps = np.diff(np.log(white - black)[0, :, 0])
    assert steps[0] < 0 and np.allclose(steps, steps[0])


def test_rain_only_adds_light():
    assert (add_rain(CLEAN / 255, np.random.default_rng(0)) >= CLEAN / 255).all()


def test_the_hard_frames_hold_their_objects():
    night, pedestrian, *_ = weather.hard_scenes(CLEAN)
    assert (night.frame == 255).all(axis=2).sum() == 3 * 16 and np.median(night.frame) < 20
    left, top, width, height = pedestrian.objects[0]
    assert (width, height) == (8, 20) and (pedestrian.frame[top : top + height, left : left + width] == 40).all()


@pytest.mark.parametrize("add", [add_rain, add_snow, add_drops])
def test_any_fall_gives_a_picture(add):
    for rng in map(np.random.default_rng, range(20)):
        for clean in (CLEAN / 255, np.zeros((1, 1, 3))):
            result = add(clean, rng, Fall.any(rng))
            assert result.shape == clean.shape and 0 <= result.min() <= result.max() <= 1 + 1e-6


def test_a_target_in_fog_has_more_contrast_and_most_of_the_brightness():
    for rng in map(np.random.default_rng, range(40)):
        foggy, target = add_fog(CLEAN / 255, rng)
        for result in (target, target_for_real_fog(foggy)):
            gain = np.abs(np.diff(result, axis=1)).mean() / np.abs(np.diff(foggy, axis=1)).mean()
            # Light haze may lose 38% of its brightness, and no target gains half a stop.
            assert 0.61 < result.mean() / foggy.mean() < 1.4
            # Noise grows with the contrast: by at most 3 from lifting the fog, times 1.6 from the new exposure.
            assert 1 < gain < 3 * 1.6


def test_depth_from_a_class_map():
    classes = np.repeat(np.uint8([0, 3]), 50)[:, None].repeat(100, axis=1)
    classes[30:80, 40:60] = 8  # A car stands on the road at row 80.
    depth = depth_from_classes(classes)
    assert depth[10, 10] == 1 > depth[60, 10] > depth[80, 10] > depth[99, 10]
    assert depth[35, 50] == pytest.approx(depth[80, 10])
