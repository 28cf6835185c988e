"""A GPU's choice among a bundle's candidates, on a stand-in GPU."""

import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest

from export.build import build
from export.request.request import Request
from export.writing.summary import summarise
from runtime.bundle.folder import Bundle
from runtime.errors import BackendError, BundleError, ParityError
from runtime.restorer import Restorer
from tests.helpers import SMALL, halve_red, noise, red_halved, run_main, snapshot


@pytest.fixture
def bundle(red_halver, tmp_path):
    return shutil.copytree(red_halver(target="orin", precision="int8", max_loss=3), tmp_path / "bundle")


def finish(bundle, *options):
    return run_main("export.build_engine", bundle, "--target", "local", *options)


def engines(bundle):
    found = Bundle(bundle).manifest.graphs[0].engines
    assert sorted(path.name for path in bundle.glob("*.engine")) == sorted(
        file for engine in found for file in engine.files
    )
    return [(engine.candidate, engine.aux_streams, engine.multiprocessors) for engine in found]


def test_the_fastest_that_passes_is_recorded_and_served(bundle, building_gpu):
    times = {"64x48.onnx": 5, "64x48.fp16.onnx": 8, "64x48.careful.onnx": 20}
    building_gpu.milliseconds = lambda graph, aux_streams: times[graph] - aux_streams
    table = finish(bundle)
    assert table.count("passed") == building_gpu.events["built"] == 6 and "no faster" not in table
    assert re.search(r"int8 +INT8 +yes +passed, 3.00 ms at 64x48 \(chosen\)", table)
    assert engines(bundle) == [("int8", True, 82)] and Restorer(bundle).precision == "int8"
    assert "Up to date" in finish(bundle) and building_gpu.events["built"] == 6


def test_int8_that_is_no_faster_gives_way_to_fp16_and_is_held_to_fp16s_budget(bundle, building_gpu):
    building_gpu.milliseconds = lambda graph, aux_streams: (4 if "fp16" in graph else 6) + aux_streams
    assert "INT8 is no faster than FP16 on this GPU: 6.00 ms against 4.00" in finish(bundle)
    assert engines(bundle) == [("fp16", False, 82)] and Restorer(bundle).precision == "fp16"
    assert "Graph: fp16" in run_main("runtime.verify", bundle)
    building_gpu.tamper = lambda restored, finite: (np.minimum(restored, 253) + 2, finite)
    with pytest.raises(ParityError):
        Restorer(bundle)


def test_a_refused_engine_names_the_command_that_mends_it_and_the_runtime_changes_nothing(bundle, building_gpu):
    finish(bundle)
    building_gpu.miscompiles, before = {"64x48.onnx", "64x48.fp16.onnx"}, snapshot(bundle)
    with pytest.raises(ParityError, match="run: ") as refused:
        Restorer(bundle)
    assert snapshot(bundle) == before
    _, _, module, *arguments = shlex.split(str(refused.value).partition("run: ")[2])
    assert run_main(module, *arguments).count("FAILED: at 64x48, frame 'fog'") == 4
    assert engines(bundle) == [("careful", False, 82)]
    np.testing.assert_array_equal(Restorer(bundle)(noise()), red_halved(noise()))


def test_nothing_is_recorded_if_nothing_passes(bundle, building_gpu):
    building_gpu.miscompiles, before = {path.name for path in bundle.glob("*.onnx")}, snapshot(bundle)
    with pytest.raises(ParityError, match=r"(?s)no engine passes on this GPU.*careful.*FAILED"):
        finish(bundle)
    assert snapshot(bundle) == before


def test_a_candidate_can_be_pinned_and_must_still_pass(bundle, building_gpu):
    finish(bundle, "--candidate", "careful")
    assert engines(bundle) == [("careful", False, 82)] and "Up to date" in finish(bundle, "--candidate", "careful")
    building_gpu.miscompiles = {"64x48.fp16.onnx"}
    with pytest.raises(ParityError, match="Leave --candidate out"):
        finish(bundle, "--candidate", "fp16")
    with pytest.raises(BundleError, match="no candidate 'fp32'; it has int8, fp16, careful"):
        finish(bundle, "--candidate", "fp32")
    finish(bundle)
    assert engines(bundle) == [("int8", False, 82)]


def test_a_graph_that_needs_no_auxiliary_streams_is_built_once(bundle, building_gpu):
    building_gpu.aux_streams = 0
    assert finish(bundle).count("passed") == building_gpu.events["built"] == 3


def test_each_kind_of_orin_gets_an_engine_of_its_own(bundle, building_gpu):
    agx = building_gpu.device = replace(building_gpu.device, compute_capability="8.7", multiprocessors=16)
    run_main("export.build_engine", bundle)
    building_gpu.device = replace(agx, multiprocessors=8)
    with pytest.raises(BackendError, match=r"8\.7, 16 multiprocessors\. This machine has .*8 multiprocessors"):
        Restorer(bundle)
    assert "Up to date" not in run_main("export.build_engine", bundle)
    assert [count for _, _, count in engines(bundle)] == [16, 8]
    for board in (agx, building_gpu.device):
        building_gpu.device = board
        assert Restorer(bundle).backend == "tensorrt"


def test_a_first_build_on_the_gpu_chooses_too_and_ends_with_the_table(building_gpu, tmp_path):
    building_gpu.miscompiles = {"64x48.onnx"}
    built = build(Request(tmp_path / "b", halve_red(), (SMALL,), gate_frames=2))
    assert engines(tmp_path / "b") == [("careful", False, 82)], built.engines
    assert re.search(r"careful +FP32 +no +passed.*chosen", summarise(built.bundle, built.engines))
