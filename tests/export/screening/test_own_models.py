"""Models that the gate would pass, or blame on the graph, though no bundle of them could be right."""

from collections import deque

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from export.screening.own_models import screen_model
from export.sources.conventions import Conventions
from export.sources.source import open_source
from runtime import ModelError, Restorer
from runtime.frames import Size
from tests.helpers import SMALL, Function, noise, to_onnx


def screen(model, size=SMALL, **conventions):
    source = open_source(model, Conventions(**conventions))
    screen_model(source, source.network, [size], set(conventions))


class Keeping(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.last, self.recent, self.calls = step, None, deque(maxlen=5), 0
        self.register_buffer("level", torch.tensor(0.5))

    def forward(self, x):
        return self.step(self, x)


def blends_unless_the_scene_changed(self, x):
    before, self.last = self.last, x
    is_same_scene = before is not None and before.shape == x.shape and (x - before).abs().mean() < 0.1
    return (x + before) / 2 if is_same_scene else x


def averages_once_it_has_five(self, x):
    self.recent.append(x.mean())
    return x * sum(self.recent) / 3 if len(self.recent) == 5 else x


def follows_the_exposure_slowly(self, x):
    self.level.lerp_(x.mean(), 0.01)
    return x * self.level


def fades_in(self, x):
    self.calls += 1
    return x * min(1, self.calls / 100)


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (blends_unless_the_scene_changed, "last"),
        (averages_once_it_has_five, "recent"),
        (follows_the_exposure_slowly, "level"),
        (fades_in, "calls"),
    ],
)
def test_a_state_is_refused_by_name(step, name):
    with pytest.raises(ModelError, match=rf"keeps a state between frames, in 1\.{name}:"):
        screen(nn.Sequential(nn.Identity(), Keeping(step)))


def test_a_state_outside_the_module_is_refused():
    calls = []
    with pytest.raises(ModelError, match="keeps a state outside its modules"):
        screen(Function(lambda x: calls.append(1) or x / len(calls)))


def caches_a_mask(self, x):
    if self.last is None or len(self.last) != x.shape[3]:
        self.last = torch.full((x.shape[3],), 0.5)
    return x * self.last


def keeps_a_map_to_look_at(self, x):
    self.last, self.calls = x.mean(1), self.calls + 1
    return x / 2


@pytest.mark.parametrize("step", [caches_a_mask, keeps_a_map_to_look_at])
def test_what_is_kept_and_changes_no_result_still_builds(step, build):
    with Restorer(build(Keeping(step)).path) as restore:
        assert np.array_equal(restore(noise()), noise() // 2)


def test_noise_is_not_blamed_on_a_map_that_is_kept():
    with pytest.raises(ModelError, match="is random"):
        screen(Keeping(lambda self, x: keeps_a_map_to_look_at(self, x) + 0.1 * torch.rand_like(x)))


@pytest.mark.parametrize(("factors", "needed"), [((32,), 32), ((4, 5), 20), ((32, 12), 96), ((7, 8), 56), ((3,), 3)])
def test_the_hint_is_the_least_multiple(factors, needed):
    def pyramid(x):
        pooled = (F.pad(F.avg_pool2d(x, factor), [3] * 4, mode="reflect")[..., 3:-3, 3:-3] for factor in factors)
        return x + 0 * sum(F.interpolate(y, scale_factor=factor) for y, factor in zip(pooled, factors, strict=True))

    with pytest.raises(ModelError, match=f"It runs with --size-multiple {needed}$"):
        screen(Function(pyramid), Size(331, 250))


MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


@pytest.mark.parametrize(
    "scaled",
    [lambda x: (x - MEAN) / DEVIATION, lambda x: 2 * x - 1, lambda x: 255 * x, lambda x: x - 0.5],
    ids=["ImageNet", "-1 to 1", "0 to 255", "centred"],
)
def test_a_result_in_another_range_is_refused_unless_the_range_is_stated(scaled, caplog):
    with pytest.raises(ModelError, match="--output-range"):
        screen(Function(scaled))
    screen(Function(scaled), value_range=(0, 1), channel_order="rgb", output_range=(0, 1))
    assert "far outside 0 to 1" in caplog.text


def test_a_result_is_built_in_the_range_that_is_given(build, tmp_path, caplog):
    module = Function(lambda x: x - 1)  # Half the brightness, from -1 to 1.
    for model in (module, to_onnx(module, tmp_path / "a.onnx")):
        with Restorer(build(model, output_range=(-1, 1)).path) as restore:
            assert np.array_equal(restore(noise()), noise() // 2)
    assert "far outside" not in caplog.text


def test_a_dehazer_that_overshoots_a_little_is_let_pass(caplog):
    screen(Function(lambda x: (x - 0.15) / 0.75))
    assert not caplog.text


def into_bins(x):
    values = x.flatten(2)
    return torch.zeros_like(values).scatter(2, (15 * values).long(), values).view_as(x) + x / 2


def onto_rows(x):
    y = x[0, 0].clone()
    y[torch.tensor([3, 3])] = x[0, 1, :2]
    return (x + y) / 2


@pytest.mark.parametrize(("function", "node"), [(into_bins, "ScatterElements"), (onto_rows, "ScatterND")])
def test_a_scatter_with_clashes_is_named(function, node, build, caplog):
    with pytest.raises(ModelError, match=f"same place: network/{node}\\."):
        build(Function(function), target="orin")
    assert build(Function(function)) and f"same place: network/{node}." in caplog.text


def test_a_scatter_that_undoes_a_sort_or_repeats_one_value_builds(build):
    def harmless(x):
        values, order = x.sort(3)
        return x.scatter(3, order, values / 2).scatter(2, order.clamp(max=1)[:, :, :8], 0.0)

    with Restorer(build(Function(harmless), target="orin").path, "cpu") as restore:
        assert np.array_equal(restore(noise())[2:], noise()[2:] // 2)
