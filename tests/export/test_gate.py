"""The gate, proved on trained weights: it accepts correct networks and rejects wrong ones."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import networks
import weather
from export import gate
from export.deployable import deployable
from export.reference import Reference
from export.sampled_attention import SampledAttention
from export.sampling import LEAN, THOROUGH
from export.sort_noise import HalfKeySorts
from export.tone_curve import refine, tabulate
from networks import restore_frame
from networks.histogram_attention import HistogramAttention, HistogramPaths
from runtime.errors import ParityError
from runtime.formats import Formats
from tests.helpers import halve_red, noise, shared

SIZE = (256, 160)


@pytest.fixture(scope="module")
def network():
    return networks.load(shared("checkpoints/histoformer-small.pth"))


@pytest.fixture(scope="module")
def cases(network):
    scenes = gate.gate_scenes(weather.ordinary_scenes(*SIZE), 10)
    return gate.prepare_cases(scenes, Reference(network, "histoformer-small"), Formats())


def through(network):
    return lambda case: restore_frame(network, case.scene.frame)


def with_half_keys(network, ties, seed=0):
    def restore(case):
        with HalfKeySorts(ties, seed):
            return restore_frame(network, case.scene.frame)

    return restore


def with_half_activations(network):
    network = copy.deepcopy(network)
    for module in network.modules():
        module.register_forward_hook(lambda _, __, output: output.half().float())
    return through(network)


CORRECT = {
    "float64": lambda network: through(copy.deepcopy(network).double()),
    "fp16 keys": lambda network: with_half_keys(network, "in order"),
    "fp16 activations": with_half_activations,
    "reversed ties": lambda network: with_half_keys(network, "reversed"),
    "another shuffle": lambda network: with_half_keys(network, "shuffled", seed=7),
    "thorough samples": lambda network: through(deployable(network, THOROUGH)),
    "lean samples": lambda network: through(deployable(network, LEAN)),
    "lean samples at other pixels": lambda network: through(deployable(network, replace(LEAN, offset=1))),
}


@pytest.mark.parametrize("name", CORRECT)
def test_accepts(name, network, cases):
    names = [golden.name for golden in gate.judge(CORRECT[name](network), cases)]
    assert names == ["fog", "night", "pedestrian", "rain", "sky", "white", "flat", "snow", "black", "stripes"]


def erase_lamps(case):
    restored = case.reference.copy()
    for x, y, width, height in case.scene.objects if case.scene.name == "night" else ():
        restored[y : y + height, x : x + width] = restored[y - 8, x - 8]
    return restored


def without_attention(network, index):
    network = copy.deepcopy(network)
    blocks = [module for module in network.modules() if isinstance(module, HistogramAttention)]
    nn.init.zeros_(blocks[index].project_out.weight)
    return through(network)


def plain_softmax(network, monkeypatch):
    def weights(self, q, k, bin_wise):
        return self.scores(self.cut(q, bin_wise), self.cut(k, bin_wise), self.temperature).softmax(-1)

    monkeypatch.setattr(HistogramPaths, "weights", weights)
    return through(network)


def clamped_to_the_sample(network, monkeypatch):
    """The short cut with no tails: values beyond the sample's range get the result at its end."""

    def mix(self, x):
        if not self.sampling.samples(x[0, 0].numel(), self.heads):
            return super(SampledAttention, self).mix(x)
        v = self.v_dwconv(self.v(x)).flatten(2)
        qk, samples = self._sample(x, v)
        q1, k1, q2, k2, sample = (part[:1] for part in (*qk, samples))
        start, span = sample[..., :1], (sample[..., -1:] - sample[..., :1]).clamp(min=1e-12)
        product = self.path(q1, k1, sample, True) * self.path(q2, k2, sample, False)
        return self.lookup(v, start, span, refine(tabulate((sample - start) * (1023 / span), product, 1024)))

    monkeypatch.setattr(SampledAttention, "mix", mix)
    return through(deployable(network, THOROUGH))


WRONG = {
    "two grey levels": lambda *_: lambda case: np.minimum(case.reference, 253) + 2,
    "a shift of one pixel": lambda *_: lambda case: np.roll(case.reference, 1, axis=1),
    "erased lamps": lambda *_: erase_lamps,
    "a plain softmax": plain_softmax,
    "no attention in the first block": lambda network, _: without_attention(network, 0),
    "no attention in the last block": lambda network, _: without_attention(network, -1),
    "the clamp short cut": clamped_to_the_sample,
}


@pytest.mark.parametrize("name", WRONG)
def test_rejects(name, network, cases, monkeypatch):
    with pytest.raises(ParityError, match=r"frame '\w+': .* is [\d.]+ (dB|levels); it must be at (least|most) [\d.]+"):
        gate.judge(WRONG[name](network, monkeypatch), cases[:8])


@pytest.mark.parametrize(("ties", "expected"), [("in order", [3, 1, 0, 2]), ("reversed", [3, 1, 2, 0])])
def test_the_floors_sorts_round_their_keys_but_not_their_values(ties, expected):
    x = torch.tensor([1.0001, -2.0, 1.0, -3.0])
    with HalfKeySorts(ties):
        values, order = x.sort()
    assert order.tolist() == expected and torch.equal(values, x[expected])


def test_a_network_without_sorts_runs_once_has_a_perfect_floor_and_is_cached(own_cache):
    network, runs = halve_red(), []
    network.register_forward_hook(lambda *_: runs.append(1))
    first, second = (Reference(network, "same").answer(noise()) for _ in range(2))
    assert len(runs) == 1 and np.array_equal(first[0], second[0]) and first[1] == second[1]
    assert (first[1]["psnr"], first[1]["largest_pooled_error"]) == (100, 0)
    Reference(network, "other weights").answer(noise())
    assert len(runs) == 2
