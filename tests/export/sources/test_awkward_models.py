"""Models as their authors write them: each builds, or is refused with its true cause."""

import copy
import re
import runpy

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch import nn

import export
import networks
from export.forms import exporters
from export.forms.tracing import network_graph
from export.sources.conventions import Conventions
from export.sources.source import open_source
from networks.architectures.compact import CompactConfig, CompactHistoformer
from runtime import FairweatherError, ModelError, Restorer
from runtime.bundle.choices import LEAN
from runtime.frames import Size
from tests.helpers import SMALL, Function, halve_red, noise, red_halved, run_main, small, to_onnx

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
IMAGE = torch.rand(1, 3, SMALL.height, SMALL.width, generator=torch.Generator().manual_seed(0))


def restored(bundle, frame=None):
    with Restorer(bundle.path) as restore:
        return restore(noise() if frame is None else frame)


class Merging(nn.Module):
    """As reparameterised convolutions do."""

    def __init__(self):
        super().__init__()
        self.branch, self.merged = halve_red().layers[0], nn.Conv2d(3, 3, 1, bias=False).requires_grad_(False)

    def forward(self, x):
        self.merged.weight.data = (0.5 * self.branch.weight.data + 0.5 * self.branch.weight.data).detach()
        return self.merged(x)


def masking(x, layer):
    y = layer(x)
    y[y < 0] = 0
    return y * (1 + layer.weight[0, 1].item())


@pytest.mark.parametrize(
    "make",
    [Merging, lambda: Function(masking, *halve_red().layers), lambda: torch.jit.trace(halve_red(), IMAGE)],
    ids=["weight.data", "mask and item", "TorchScript"],
)
def test_the_older_exporter_takes_what_the_new_one_cannot(make, build, caplog):
    assert np.array_equal(restored(build(make())), red_halved(noise())) and "dynamo=False" in caplog.text


def test_the_module_of_a_pt2_file(build, tmp_path):
    torch.export.save(torch.export.export(halve_red(), (IMAGE,)), tmp_path / "a.pt2")
    assert np.array_equal(restored(build(torch.export.load(tmp_path / "a.pt2").module())), red_halved(noise()))


def test_a_crash_of_both_exporters_is_an_error(build, monkeypatch):
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: exporters.os.abort())
    with pytest.raises(ModelError, match="exporter crashed"):
        build(halve_red())


def test_the_exporters_process_leaves_a_gpu_alone(monkeypatch, caplog):
    """Here the first use of CUDA raises, as it does in a fork."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert len(exporters.export_module(open_source(halve_red(), Conventions()).network, SMALL).graph)
    assert "older exporter" not in caplog.text


def several(x, layer):
    return {"mask": x[:, :1], "stages": [x, layer(x)]}


def test_one_of_several_results(build, tmp_path):
    module = Function(several, *halve_red().layers)
    for model in (module, to_onnx(module, tmp_path / "a.onnx")):
        with pytest.raises(ModelError, match=r"gives 3 results.*--output N"):
            build(model)
        assert np.array_equal(restored(build(model, output=-1)), red_halved(noise()))


def test_a_model_of_one_channel_works_on_luma_and_keeps_the_colour(build, tmp_path):
    module, frame = nn.Conv2d(1, 1, 1), noise() // 2
    nn.init.ones_(module.weight)
    nn.init.constant_(module.bias, 40 / 255)
    for model in (module, to_onnx(module, tmp_path / "a.onnx", IMAGE[:, :1])):
        with pytest.raises(ModelError, match="--channel-order luma"):
            build(model)
        assert np.array_equal(restored(build(model, channel_order="luma"), frame), frame + 40)


def test_channels_last(build, tmp_path):
    module = Function(lambda x: x * torch.tensor([0.5, 1, 1]))
    with pytest.raises(ModelError, match=r"It runs with --layout nhwc$"):
        build(module)
    assert np.array_equal(restored(build(module, layout="nhwc")), red_halved(noise()))
    file = to_onnx(module, tmp_path / "a.onnx", IMAGE.permute(0, 2, 3, 1))
    assert np.array_equal(restored(build(file, size=None)), red_halved(noise()))


def model_from(source, tmp_path):
    """A model whose code is in a file of the user's, so that a message can name its lines."""
    path = tmp_path / "mine.py"
    path.write_text("import torch\nclass Middle(torch.nn.Module):\n    def forward(self, x):\n        return " + source)
    return nn.Sequential(nn.Identity(), runpy.run_path(str(path))["Middle"]())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x + torch.zeros(1, device='cuda:9')", r"in 1 \(Middle\), at mine.py line 4: .*(CUDA|cuda|NVIDIA)"),
        ("x / 2 if x.max() > 0.5 else x", r"(?s)in 1 \(Middle\), at mine.py line 4.*decides from the pixels in 1"),
        ("torch.special.i0e(x)", r"cannot export it in 1 \(Middle\), at mine.py line 4"),
        ("x[..., 2:-2, 2:-2]", "it trims the borders"),
        ("x + 0.1 * torch.randn_like(x)", "is random"),
        ("self.forward()", "missing 1 required positional argument"),
    ],
)
def test_the_true_cause_is_named_with_no_idle_hint(source, cause, build, tmp_path):
    with pytest.raises(ModelError, match=cause) as error:
        build(model_from(source, tmp_path))
    assert "--" not in str(error.value)


@pytest.mark.parametrize(("model", "way"), [({"weight": IMAGE}, "Load the weights"), (torch.sin, "Wrap it")])
def test_what_is_no_module(model, way, build):
    with pytest.raises(ModelError, match=way):
        build(model)


def test_what_the_builder_would_refuse_is_named_before_the_long_work(build, tmp_path, monkeypatch):
    nodes = [helper.make_node("DeformConv", ["x", "kernel", "offsets"], ["y"], kernel_shape=[1, 1])]
    arrays = {"kernel": torch.eye(3)[..., None, None], "offsets": torch.zeros(1, 2, 48, 64)}
    x, y = (helper.make_tensor_value_info(name, 1, IMAGE.shape) for name in "xy")
    weights = [numpy_helper.from_array(array.numpy(), name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, "g", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9), tmp_path / "a.onnx")
    rounding = Function(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.02, 0, -128, 127))
    with monkeypatch.context() as patch:
        patch.setattr("export.build.prepare_all_cases", None)
        with pytest.raises(ModelError, match="DeformConv needs a plugin"):
            build(tmp_path / "a.onnx", target="rtx3090")
        with pytest.raises(ModelError, match="already quantised"):
            build(to_onnx(rounding, tmp_path / "b.onnx"), target="rtx3090")
    bundle = build(tmp_path / "a.onnx")
    with pytest.raises(FairweatherError, match=r"(?i)could not build.*plugin"):
        run_main("export.build_engine", bundle.path, "--target", "rtx3090")


def test_a_wide_sampling_grid_passes_in_fp16(build, caplog):
    def warp(x, flow):
        grid = F.affine_grid(torch.eye(2, 3)[None], [1, 3, 8, 1920], align_corners=True)
        return F.grid_sample(x, grid + flow(x).permute(0, 2, 3, 1) / 1920, padding_mode="border", align_corners=True)

    torch.manual_seed(0)
    assert build(Function(warp, nn.Conv2d(3, 2, 1)), size="1920x8", precision="fp16").manifest.precision == "fp16"
    assert "gate fails" not in caplog.text


class AuthorsOwn(nn.Module):
    """Another class with a known network's weights. Its attention is no class of ours, and so has no fast form."""

    def __init__(self, network, gain=1.0):
        super().__init__()
        self.net, self.gain = copy.deepcopy(network), gain
        for module in self.net.modules():
            module.__class__ = type("Theirs", (type(module),), {})

    def forward(self, x):
        return self.gain * self.net(x)


@pytest.mark.parametrize(("gain", "sort"), [(1.0, "sampled"), (0.99, "exact")])
def test_its_authors_class_gets_the_fast_forms_only_if_it_gives_the_same(gain, sort):
    torch.manual_seed(0)
    source = open_source(AuthorsOwn(CompactHistoformer(CompactConfig((4,), (0,), (1,))), gain), Conventions())
    assert network_graph(source.network, LEAN, Size(256, 192)).lowering.sort == sort
    assert (source.original is not None) == (sort == "sampled")


def test_the_gate_holds_that_form_to_the_module_itself(build):
    class OtherwiseWhenSmall(AuthorsOwn):
        def forward(self, x):
            return self.net(x) * (1 if x.shape[3] > 64 else 0.5)

    assert build(AuthorsOwn(small("aodnet"))).manifest.network == "AuthorsOwn"
    with pytest.raises(FairweatherError, match="fails the parity gate"):
        build(OtherwiseWhenSmall(small("aodnet")))


@pytest.mark.parametrize(("black", "white"), [(-1, 1), (0, 255)])
def test_a_wrong_range_stops_the_build_unless_it_is_asked_for(black, white, build, caplog):
    model = Function(lambda x, dehazer: black + (white - black) * dehazer((x - black) / (white - black)), Dehazer())
    with pytest.raises(ModelError, match=f"With --value-range {black} {white} it does.*--value-range 0 1$"):
        build(model)
    assert build(model, value_range=(black, white)) and "does not restore" not in caplog.text
    assert build(model, value_range=(0, 1)) and "does not restore" in caplog.text


class Dehazer(nn.Module):
    def forward(self, x):
        return torch.where(x.amin() > 0.2, 0.88 + (x - 0.88) / 0.42, x)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"max_loss": loss}, [f"--max-loss={loss}"]) for loss in (0, -1, float("inf"))),
        ({"size_multiple": 2.5}, ["--size-multiple", "2.5"]),
        ({"gate_frames": "many"}, ["--gate-frames", "many"]),
        ({"precision": "int4"}, ["--precision", "int4"]),
        ({"value_range": (1,)}, ["--value-range", "1"]),
        ({"colour": "red"}, ["--colour=red"]),
    ],
)
def test_the_function_refuses_what_the_command_refuses_in_the_same_words(options, words, build, capsys):
    with pytest.raises(SystemExit):
        run_main("export.build_engine", "--out", "nowhere", *words)
    message = capsys.readouterr().err.partition("error: ")[2].strip()
    with pytest.raises(FairweatherError, match=f"^{re.escape(message)}$"):
        build(halve_red(), **options)


def test_the_working_folder_is_no_place_for_a_bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FairweatherError, match="holds the working folder"):
        export.build_bundle(halve_red(), ".")


def test_one_of_two_sets_of_weights_is_built_and_recorded(build, tmp_path):
    torch.save({"a": small("aodnet", 1).state_dict(), "b": small("aodnet", 2).state_dict()}, tmp_path / "a.pth")
    for key, seed in (("a", 1), ("b", 2)):
        bundle = build(tmp_path / "a.pth", checkpoint_key=key)
        assert bundle.manifest.checkpoint_key == key
        np.testing.assert_allclose(restored(bundle), networks.restore_frame(small("aodnet", seed), noise()), atol=1)
