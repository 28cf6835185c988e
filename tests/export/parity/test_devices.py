"""Correct devices are served: emulated ones, and a second compiler."""

import json
import sys

import numpy as np
import pytest

import export
from export.parity.emulated_devices import EmulatedDevice, emulated_devices
from onnx_graphs import open_session
from runtime.backends.checks import check_goldens
from tests.export.passes.test_shorten_sorts import top_k_graph
from tests.helpers import run_main, trained_checkpoint

SIZES = {"starter": "320x180", "histoformer-small": "128x96", "dehazeformer-t": "96x64"}


@pytest.fixture(scope="module", params=SIZES)
def bundle(request, tmp_path_factory):
    checkpoint = trained_checkpoint(request.param)
    out = tmp_path_factory.mktemp("devices") / "b"
    return export.build_bundle(checkpoint, out, size=SIZES[request.param], target="orin")


def test_emulated_devices_differ_and_none_is_refused(bundle, tmp_path):
    run_main("benchmarks.margins", bundle.path, "--devices", 4, "--seed", 100, "--json", tmp_path / "a.json")
    (table,) = json.loads((tmp_path / "a.json").read_text())["results"]["tables"]
    assert [row["served"] for row in table["rows"]] == [True] * 4
    assert len({row["room_for_a_device_db"] for row in table["rows"]}) > 1


def test_openvino_meets_the_goldens_of_every_candidate(bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino.tools.ovc", None)  # Importing its converter sends a usage report.
    import openvino

    class Runner:
        def __init__(self, path):
            self.model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

        def run(self, frame, out):
            results = self.model(frame)
            return results["restored"], bool(results["finite"][0])

    for candidate in bundle.manifest.candidates.values():
        (graph,) = candidate.graphs
        checks = check_goldens(bundle, graph, Runner(bundle.file(graph.onnx)))
        assert [check.breaches for check in checks] == [[]] * 8


def test_thirty_devices_hold_every_combination_once():
    assert len(set(map(str, emulated_devices(30)))) == 30


@pytest.mark.parametrize(("ties", "order"), [("in order", [0, 1, 2, 3]), ("reversed", [3, 2, 1, 0])])
def test_a_device_has_its_own_order_of_ties(ties, order):
    model = EmulatedDevice(ties=ties).emulating(top_k_graph((1, 4), np.float32, 4, 1, False))
    assert open_session(model).run(None, {"keys": np.ones((1, 4), np.float32)})[1].tolist() == [order]
