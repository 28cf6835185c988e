import numpy as np
import pytest

import weather
from runtime.bundle.parity import psnr
from weather.haze import add_haze
from weather.particles import add_rain

CLEAN = weather.ordinary_scenes(160, 120)[0].clean


@pytest.mark.parametrize("kind", weather.KINDS)
def test_weather_depends_on_the_seed_alone_and_spares_its_input(kind):
    before = CLEAN.copy()
    first, again, other = (weather.add_weather(CLEAN, kind, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert np.array_equal(CLEAN, before) and np.array_equal(first, again)
    if kind == "clear":
        assert np.array_equal(first, CLEAN)
    else:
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
    x, y, width, height = pedestrian.objects[0]
    assert (width, height) == (8, 20) and (pedestrian.frame[y : y + height, x : x + width] == 40).all()
