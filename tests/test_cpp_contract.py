"""docs/cpp.md, held to real graphs, the real TensorRT parser, and the real command."""

import json
import re
import shlex
from typing import get_args

import pytest
import tensorrt_rtx
import torch.nn.functional as F

from export.forms.tracing import trace
from export.passes.take_frames import take_frames
from export.writing.graph_files import save_graphs
from runtime import ParityError
from runtime.bundle.folder import Bundle
from runtime.bundle.formats import Formats, InputFormat, OutputFormat
from tests.helpers import ROOT, SMALL, Function, command, run_main

PAGE = (ROOT / "docs" / "cpp.md").read_text()
ROWS = re.findall(r"^\| `(\w+)` \|([^|]*)\| (\w+\d) \| ([^|]+) \|", PAGE, re.M)
LOGGER = tensorrt_rtx.Logger()


def promised(formats, scale):
    names, sides = (
        {"frame": formats.input, "restored": formats.output},
        {"H": SMALL.height, "W": SMALL.width, "S": scale},
    )
    rows = [row for row in ROWS if row[0] not in names or f"`{names[row[0]]}`" in row[1]]
    return [(name, dtype, eval(f"[{shape}]", sides)) for name, _, dtype, shape in rows]


def tensors_of(graph):
    """The input, then the outputs."""
    builder = tensorrt_rtx.Builder(LOGGER)
    network = builder.create_network(0)
    parser = tensorrt_rtx.OnnxParser(network, LOGGER)
    assert parser.parse_from_file(str(graph)) and network.num_inputs == 1
    tensors = [network.get_input(0), *map(network.get_output, range(network.num_outputs))]
    return [(x.name, x.dtype.name.lower().replace("float", "float32"), list(x.shape)) for x in tensors]


def test_the_tensors_of_every_format(tmp_path):
    enlarging = trace(Function(lambda x: F.interpolate(x, scale_factor=2)), SMALL)
    for index, name in enumerate(get_args(InputFormat)):
        formats = Formats(name, get_args(OutputFormat)[index % 3])
        folder = tmp_path / name
        folder.mkdir()
        save_graphs({"graph.onnx": take_frames(enlarging, formats)}, folder)
        assert tensors_of(folder / "graph.onnx") == promised(formats, 2)


@pytest.mark.parametrize("formats", [Formats(), Formats("nv12", "tensor")])
def test_the_tensors_of_a_bundle(formats, red_halver):
    bundle = Bundle(red_halver(formats=formats))
    assert tensors_of(bundle.file(bundle.manifest.graphs[0].onnx)) == promised(formats, bundle.manifest.scale)


def test_the_check_before_start(gpu, red_halver, tmp_path, monkeypatch):
    module, *arguments = shlex.split(re.search(r"^python -m (.*)", PAGE, re.M)[1])
    monkeypatch.chdir(gpu.with_engine(red_halver(), tmp_path).parent)
    run_main(module, *arguments[:-1], 0.01)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["sizes"]["64x48"]["file"] == "64x48.engine" and report["backend"]["version"] == "10.16.0"
    assert report["bundle"]["formats"]["input"] == "rgb" and report["bundle"]["checkpoint_sha256"]
    gpu.miscompiles.add("64x48.onnx")
    with pytest.raises(ParityError):
        run_main(module, *arguments[:-1], 0.01)
    # In another process there is no GPU.
    statuses = [command(module, *x).returncode for x in (["bundle"], arguments, ["--nonsense"])]
    assert statuses == [0, 1, 2]
