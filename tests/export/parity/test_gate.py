"""The gate, proved on trained weights: it accepts correct networks and rejects wrong ones."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import weather
from export.candidates.ladder import Leeway, Rung, next_rung
from export.forms.exact_attention import ExactAttention
from export.forms.sampled_attention import SampledAttention
from export.forms.table import deployable
from export.forms.tone_curve import refine, tabulate
from export.parity import gate
from export.parity.reference import Reference
from export.parity.sort_noise import HalfKeySorts
from networks import restore_frame
from networks.layers.histogram_attention import HistogramAttention, HistogramPaths
from runtime.bundle.choices import EXACT, LEAN, THOROUGH
from runtime.bundle.formats import Formats
from runtime.bundle.parity import device_budget
from runtime.errors import ParityError
from tests.export.forms.test_forms import SAMPLED_TOLERANCE
from tests.helpers import TRAINED, halve_red, noise, relative_error, trained

#: Large enough for each network to have maps that are sampled.
SIZES = {"first-starter": (640, 400), "histoformer-small": (256, 160)}


@pytest.fixture(scope="module", params=TRAINED)
def checkpoint(request):
    return request.param


@pytest.fixture(scope="module")
def network(checkpoint):
    return trained(checkpoint)


@pytest.fixture(scope="module")
def cases(network, checkpoint):
    scenes = gate.gate_scenes(weather.ordinary_scenes(*SIZES[checkpoint]), 10)
    return gate.prepare_cases(scenes, Reference(network, checkpoint), Formats(), [x.name for x in scenes])


def on_a_device(cases):
    return [replace(case, budget=device_budget(case.budget)) for case in cases]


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
    "fp16 keys": lambda network: with_half_keys(network, "in order"),
    "fp16 activations": with_half_activations,
    "reversed ties": lambda network: with_half_keys(network, "reversed"),
    "another shuffle": lambda network: with_half_keys(network, "shuffled", seed=7),
    "thorough samples": lambda network: through(deployable(network, THOROUGH)),
    "lean samples": lambda network: through(deployable(network, LEAN)),
}


@pytest.mark.parametrize("name", CORRECT)
def test_accepts(name, network, cases):
    names = [golden.name for golden in gate.judge(CORRECT[name](network), cases)]
    assert names == ["fog", "night", "pedestrian", "rain", "sky", "white", "flat", "snow", "black", "stripes"]


def test_accepts_float64(network, cases):
    """On three frames, as it is slow."""
    assert len(gate.judge(through(copy.deepcopy(network).double()), cases[:3])) == 3


def test_a_sampled_graph_passes_at_other_pixels_too(checkpoint, network, cases):
    """A user's frames meet the samples anywhere, so a pass must not be the luck of which pixels were sampled.

    With the samples moved, `--sort sampled` must still find a graph within the gate's own budget. The starter must
    keep its fast lean samples. A chaotic network may take the build's next step, as docs/parity.md says, but only
    after a near miss: one that a device would still serve.
    """
    moved = LEAN.but(sample_offset=1)
    restore = through(deployable(network, moved))
    results = {case.scene.name: restore(case) for case in cases}
    assert not np.array_equal(results["fog"], through(deployable(network, LEAN))(cases[0]))

    def with_lean_samples(case):
        return results[case.scene.name]

    gate.judge(with_lean_samples, on_a_device(cases))
    try:
        gate.judge(with_lean_samples, cases)
    except gate.Refusal as refusal:
        assert checkpoint != "first-starter", refusal
        following = next_rung(Rung(moved), refusal, Leeway(shuffling_ties=True, more_samples=True))
        gate.judge(through(deployable(network, following.lowering)), cases)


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
        v = self.v_dwconv(self.v(x))
        q, k, samples = self._sample(x, v.flatten(2))
        q, k, sample = (part[:: len(samples)] for part in (q, k, samples))
        start, span = sample[..., :1], (sample[..., -1:] - sample[..., :1]).clamp(min=1e-12)
        product, _ = self._both_paths(q, k, sample, sample[..., [0, -1]], x[0, 0].numel())
        return self.lookup(v, start, span, refine(tabulate(sample, product, start, 1023 / span, 1024), 4096))

    monkeypatch.setattr(SampledAttention, "mix", mix)
    return through(deployable(network, THOROUGH))


WRONG = {
    "two grey levels": lambda *_: lambda case: np.minimum(case.reference, 253) + 2,
    "a shift of one pixel": lambda *_: lambda case: np.roll(case.reference, 1, axis=1),
    "a mirror image": lambda *_: lambda case: case.reference[:, ::-1],
    "erased lamps": lambda *_: erase_lamps,
    "a plain softmax": plain_softmax,
    "no attention in the first block": lambda network, _: without_attention(network, 0),
    "no attention in the last block": lambda network, _: without_attention(network, -1),
}


@pytest.mark.parametrize("name", WRONG)
def test_rejects_even_at_a_devices_budget(name, network, cases, monkeypatch):
    with pytest.raises(ParityError, match=r"frame '\w+': .* is [\d.]+ (dB|levels); it must be at (least|most) [\d.]+"):
        gate.judge(WRONG[name](network, monkeypatch), on_a_device(cases[:8]))


def test_rejects_the_clamp_short_cut(monkeypatch):
    """At a size where the pedestrian escapes the sample. The starter's result hardly depends on its tails."""
    network, scenes = trained("histoformer-small"), gate.gate_scenes(weather.ordinary_scenes(480, 270), 3)
    cases = gate.prepare_cases(scenes[2:], Reference(network, None), Formats())
    gate.judge(through(deployable(network, THOROUGH)), cases)
    with pytest.raises(ParityError, match="frame 'pedestrian': mean error over the small objects"):
        gate.judge(clamped_to_the_sample(network, monkeypatch), on_a_device(cases))


def test_the_clamp_short_cut_is_wrong_at_the_ends_of_the_starters_histogram(monkeypatch):
    network, inputs = trained("first-starter").double(), []
    block = next(module for module in network.modules() if isinstance(module, HistogramAttention))
    block.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    restore_frame(network, gate.gate_scenes(weather.ordinary_scenes(1280, 720), 3)[2].frame)

    @torch.inference_mode()
    def error_at_the_ends():
        form = SampledAttention(block, THOROUGH)
        order = form.v_dwconv(form.v(inputs[0])).flatten(2).argsort()
        ends = torch.cat([order[..., :4], order[..., -4:]], dim=2)
        result = form.mix(inputs[0]).gather(2, ends)
        expected = ExactAttention(block, EXACT).mix(inputs[0]).gather(2, ends)
        return relative_error(result, expected)

    with_tails = error_at_the_ends()
    clamped_to_the_sample(network, monkeypatch)
    assert with_tails < SAMPLED_TOLERANCE < error_at_the_ends()


@pytest.mark.parametrize(("ties", "expected"), [("in order", [3, 1, 0, 2]), ("reversed", [3, 1, 2, 0])])
def test_the_floors_sorts_round_their_keys_but_not_their_values(ties, expected):
    x = torch.tensor([1.0001, -2.0, 1.0, -3.0])
    with HalfKeySorts(ties):
        values, order = x.sort()
    assert order.tolist() == expected and torch.equal(values, x[expected])


def test_a_network_without_sorts_runs_once_has_a_perfect_floor_and_is_cached(own_cache):
    network, runs = halve_red(), []
    network.register_forward_hook(lambda *_: runs.append(1))
    first, second = (Reference(network, "same").answer(noise(), is_built_in=True) for _ in range(2))
    assert len(runs) == 1 and np.array_equal(first[0], second[0]) and first[1] == second[1]
    assert (first[1]["psnr"], first[1]["largest_pooled_error"]) == (100, 0)
    Reference(network, "other weights").answer(noise(), is_built_in=True)
    assert len(runs) == 2
