"""Past each limit, a refusal that fits in little memory and little processor time."""

import os
import resource

import onnx
import pytest

from export.forms.tracing import network_graph
from export.passes.classic_rules import classic_faults
from export.passes.order import deployed_graph
from networks.architectures.histoformer import Histoformer
from runtime.bundle.choices import EXACT, LEAN
from runtime.frames import parse_size
from tests.helpers import Function, command, halve_red, refusal, to_onnx


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def sparse(path, size):
    path.touch()
    os.truncate(path, size)
    return path


def huge_external_data(folder):
    model = onnx.load(to_onnx(halve_red(), folder / "a.onnx"))
    onnx.save(model, folder / "a.onnx", save_as_external_data=True, location="a.data", size_threshold=0)
    model.graph.initializer[0].dims[0] = 1 << 28
    (folder / "a.onnx").write_bytes(model.SerializeToString())
    return folder / "a.onnx"


PAST = {
    "frame": (lambda _: ["--size", "100000x100000"], "outside the limits"),
    "checkpoint": (lambda folder: [sparse(folder / "a.pth", 9 << 30)], "limit of 8 GiB"),
    "external data": (lambda folder: [huge_external_data(folder)], "limit is 1,900 MiB"),
    "plan": (lambda folder: ["--plan", sparse(folder / "a.json", 9 << 30)], "limit of 64 MiB"),
}


@pytest.mark.parametrize("name", PAST)
def test_a_build_past_a_limit(name, tmp_path):
    arguments, cause = PAST[name]
    options = ["--target", "cpu", "--out", tmp_path / "b"]
    assert cause in refusal(command("export.build_engine", *arguments(tmp_path), *options, preexec_fn=capped))


def test_a_manifest_past_its_limit(tmp_path):
    sparse(tmp_path / "manifest.json", 9 << 30)
    assert "limit of 4 MiB" in refusal(command("runtime.verify", tmp_path, preexec_fn=capped))


@pytest.mark.parametrize("lowering", [EXACT, LEAN])
def test_4k_is_within_tensorrts_limits_for_the_widest_block(lowering):
    network = Histoformer()
    block = Function(
        lambda x, widen, block: block(widen(x.repeat(1, 24, 1, 1))), network.reduce[0], network.refinement[0]
    )
    graph = deployed_graph(network_graph(block.eval(), lowering, parse_size("4k")).model, None)
    assert classic_faults(graph, for_board=True) == []
