import importlib
import io
import os
import subprocess
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import onnx_ir as ir
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

import networks
from calibration.fp16.emulation import round_every_half
from calibration.plan import Plan
from export.build import build
from export.engines.kernels import list_kernels
from export.forms.tracing import network_graph
from export.passes.order import deployed_graph
from export.passes.take_frames import take_frames
from export.request.request import Request
from export.writing.graph_files import save_graphs
from networks.architectures.aodnet import AodNet
from networks.architectures.compact import CompactConfig, CompactHistoformer
from networks.architectures.dehazeformer import DehazeFormer, DehazeFormerConfig
from networks.architectures.enhancer import Enhancer
from networks.architectures.gcanet import GcaNet, GcaNetConfig
from networks.architectures.histoformer import Histoformer
from networks.architectures.local_global import LocalGlobalConfig, LocalGlobalDehazer
from networks.architectures.removeweather import RemoveWeather, RemoveWeatherConfig
from networks.architectures.transweather import TransWeather, TransWeatherConfig
from networks.architectures.two_stage import TwoStageConfig, TwoStageRestorer
from networks.architectures.unet import UNetConfig
from networks.layers.histogram_attention import HistogramAttention
from onnx_graphs import open_session
from runtime.bundle.choices import LEAN
from runtime.bundle.formats import Formats
from runtime.frames import Size

ROOT = Path(__file__).parents[1]
SMALL = Size(64, 48)


def shared(path):
    """Reference material that is not part of the repository."""
    path = ROOT.parent / "shared" / path
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path


TRAINED = ("first-starter", "histoformer-small")


def trained_checkpoint(name):
    """The starters are in every clone. The small Histoformer is far more chaotic."""
    if name == "first-starter":
        return ROOT / "tests" / "fixtures" / "first-starter.safetensors"
    return name if name == "starter" else shared(f"checkpoints/{name}.pth")


def trained(name):
    return networks.load(trained_checkpoint(name))


def small_removeweather(**settings):
    ones = (1, 1, 1, 1)
    sizes = {"widths": (8, 16, 16, 32), "depths": ones, "decoder_depths": ones, "generator_depth": 1}
    return RemoveWeather(RemoveWeatherConfig(**{**sizes, **settings}))


def small_compact():
    network = CompactHistoformer(CompactConfig((8, 16), (1, 0), (0, 1)))
    nn.init.normal_(network.gain_and_offset.weight, std=0.02)
    return network


def small_two_stage():
    network = TwoStageRestorer(
        TwoStageConfig(CompactConfig((8, 16), (1, 0), (0, 1)), CompactConfig((4,), (1,), (0,), 1))
    )
    for stage in network.children():
        nn.init.normal_(stage.gain_and_offset.weight, std=0.02)
    return network


def small_enhancer():
    network = Enhancer(CompactConfig((4, 8), (0, 1), (0, 0), 1))
    for head in (network.gain_and_offset, network.band_gains):
        nn.init.normal_(head.weight, std=0.02)
    return network


SMALL_NETWORKS = {
    "removeweather": small_removeweather,
    "removeweather-paper": lambda: small_removeweather(multi_scale_feed_forward=True, summed_queries=True),
    "histoformer": lambda: Histoformer(UNetConfig(6, (1, 1, 1, 1), (1, 2, 4, 8), 1)),
    "local-global": lambda: LocalGlobalDehazer(
        LocalGlobalConfig(8, (1, 1, 1, 1), (1, 2, 4, 8), 1, (8, 8, 16), (1, 1, 1))
    ),
    "compact": small_compact,
    "two-stage": small_two_stage,
    "enhancer": small_enhancer,
    "transweather": lambda: TransWeather(TransWeatherConfig((8, 16, 24, 32), (1, 1, 1, 1), 1)),
    "gcanet": lambda: GcaNet(GcaNetConfig(8)),
    "aodnet": AodNet,
    "dehazeformer": lambda: DehazeFormer(
        DehazeFormerConfig((8, 8, 16, 8, 8), (1, 2, 1, 1, 1), (1, 2, 4, 1, 1), (0, 1, 1, 0, 0))
    ),
}


def small(name, seed=0):
    torch.manual_seed(seed)
    return SMALL_NETWORKS[name]().eval()


def save(network, path):
    path.write_bytes(networks.serialise(network))
    return path


class Function(nn.Module):
    """Any function of an image and some layers, as a network."""

    name = "function"

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.anchor = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return self.function(x, *self.layers)


def two_attentions(channels=3):
    """Only the second can be coarse. The first sees a corner, which is quick to export."""
    torch.manual_seed(0)
    blocks = (HistogramAttention(channels, 1) for _ in range(2))
    return Function(lambda x, first, second: x + 0.01 * (second(x) + first(x[..., :4, :4]).mean()), *blocks)


def halve_red():
    layer = nn.Conv2d(3, 3, 1, bias=False)
    layer.weight.data = torch.diag(torch.tensor([0.5, 1, 1]))[..., None, None]
    return Function(lambda x, layer: layer(x), layer)


def red_halved(frame):
    return frame * np.array([0.5, 1, 1])


def build_module(module, out, **options):
    """The whole build, for a module that no checkpoint could hold."""
    return build(Request(out, module, **{"sizes": (SMALL,), "target": "cpu", "gate_frames": 2, **options})).bundle


def run_graph(model, image):
    """A float graph's result, with FP16 rounded as on a GPU."""
    return open_session(round_every_half(model)).run(None, {"image": np.asarray(image, np.float32)})[0]


def noise(size=SMALL, seed=0):
    """Even levels, so that half of one is whole."""
    return 2 * np.random.default_rng(seed).integers(128, size=(size.height, size.width, 3), dtype=np.uint8)


def command(module, *arguments, without=(), path=(), **options):
    """`python -m module`, with the packages in `without` made unimportable."""
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({without!r}))\n"
    code += f"runpy.run_module({module!r}, run_name='__main__')"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (*path, ROOT))), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, env=environment, **options
    )


def succeeds(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(result):
    """The one message of a command that failed cleanly."""
    assert result.returncode != 0
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr.partition("error: ")[2]


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def to_onnx(module, path, example=None, dynamo=False, opset=18, dynamic=False):
    """As a user would export it. `dynamic` is True for the batch, height and width, or a list of axes."""
    example = torch.rand(1, 3, SMALL.height, SMALL.width) if example is None else example
    axes = {axis: f"axis_{axis}" for axis in ((0, 2, 3) if dynamic is True else dynamic or ())}
    free = {"dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.AUTO)]} if dynamo else {"dynamic_axes": {"x": axes}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"input_names": ["x"], "dynamo": dynamo, "opset_version": opset, "verbose": False}
        written = path.with_suffix(".onnx")
        torch.onnx.export(module.eval(), (example,), written, **options, **free)
    return written.rename(path)


def run_main(module, *arguments):
    """A command in this process, sparing PyTorch's import. Returns what it prints; raises what it would report."""
    with mock.patch.object(sys, "argv", [module, *map(str, arguments)]), redirect_stdout(printed := io.StringIO()):
        importlib.import_module(module).main()
    return printed.getvalue()


def evaluate(model, image):
    """In ONNX's own evaluator: ONNX Runtime has no convolution in float64."""
    return torch.tensor(ReferenceEvaluator(ir.to_proto(model)).run(None, {"image": image.numpy()})[0])


def relative_error(result, expected):
    return float((result - expected).norm() / expected.norm())


def engine_of(network, size, folder, lowering=LEAN):
    """The kernels of its FP16 engine, from the real builder."""
    graph = take_frames(deployed_graph(network_graph(network, lowering, size).model, Plan(layers={})), Formats())
    save_graphs({"graph.onnx": graph}, folder)
    return list_kernels(folder / "graph.onnx")
