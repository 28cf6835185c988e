"""That timings are taken, counted and labelled rightly. Nothing here asserts a speed."""

import json

import onnx_ir as ir
import pytest
import torch

from benchmarks.papers import measured
from benchmarks.report.results import Results
from benchmarks.subjects.graphs import our_graph
from benchmarks.subjects.subject import open_subject
from benchmarks.timing import runs
from benchmarks.timing.cuda_graph import half_form
from benchmarks.timing.graph_tables import costs
from benchmarks.timing.harness import OUT_OF_MEMORY, Case, time_cases
from benchmarks.timing.latency_table import bundle_cases, latency_rows, our_cases
from calibration.int8.placement import int8_layers
from networks.architectures.dehazeformer import DehazeFormer
from onnx_graphs import Builder, tidy
from runtime.backends.devices import Gpu
from runtime.bundle.choices import EXACT
from runtime.bundle.folder import Bundle
from tests.helpers import SMALL, noise, run_main, save, small


def case(name, *arguments):
    return Case(name, f"tests.benchmarks.timing.runs:{name}", arguments)


def timed_case(kind, milliseconds, on_gpu=False):
    return Case("any name", kind=kind, on_gpu=on_gpu, runs=[(milliseconds / 1000,) * 2])


def test_cases_take_turns_within_their_budget_and_a_failure_costs_only_its_own_row(tmp_path):
    log = tmp_path / "log"
    cases = [case("steady", 0.001, log), case("killed"), case("steady", 0.002, log), case("greedy"), case("broken")]
    time_cases(cases, [noise()] * 5, 1, 0.3)
    fast, killed, slow, greedy, broken = (x.figures() for x in cases)
    assert (fast["compute_ms"], fast["frame_ms"], fast["p99_ms"], fast["fps"]) == (0.5, 1, 1, 1000)
    # Each fills its budget of 0.3 s, and overruns it by one turn at most, which is 100 runs.
    assert 300 <= fast["runs"] <= 400 and 150 <= slow["runs"] <= 250
    assert "0.002\n0.001\n" in log.read_text().split("\n", 4)[4]
    assert (killed["note"], greedy["note"], broken["note"]) == (OUT_OF_MEMORY, OUT_OF_MEMORY, "failed: no such kernel")


def test_the_peak_of_memory_is_that_of_the_runs_and_not_of_opening():
    cases = [case("holding", 0, 0), case("holding", 0, 200), case("holding", 400, 0)]
    time_cases(cases, [noise()] * 3, 1, 2)
    idle, running, opening = (timed.peak_mb for timed in cases)
    # A user sizes a board's memory by it, so it must be right to a tenth.
    assert running - idle == pytest.approx(200, abs=20) and opening - idle == pytest.approx(0, abs=20)


def test_a_run_longer_than_the_budget_is_taken_once_and_called_cold(tmp_path):
    slow = case("steady", 9, tmp_path / "log")
    time_cases([slow], [noise()], 1, 1)
    assert (slow.figures()["runs"], slow.figures()["p99_ms"]) == (1, None) and "cold" in slow.figures()["note"]


def test_the_command_times_what_is_here_and_says_why_not_the_rest(tmp_path):
    checkpoint = save(small("compact"), tmp_path / "a.safetensors")
    options = ["--size", "512x384", "--seconds", 0.2, "--cases", "eager", "stock", "exact", "sampled", "--threads", 1]
    run_main("benchmarks.latency", checkpoint, *options, "--json", tmp_path / "a.json")
    report = json.loads((tmp_path / "a.json").read_text())
    rows = {row["case"]: row for row in report["results"]["tables"][0]["rows"]}
    timed = {name: row for name, row in rows.items() if "frame_ms" in row and "(cpu)" in name}
    assert {"Ours, exact, ONNX Runtime (cpu), FP32", "Ours, sampled, ONNX Runtime (cpu), FP32"} < set(timed)
    stock = timed["Stock export, ONNX Runtime (cpu), FP32"]
    assert all(row["times_stock"] == round(stock["frame_ms"] / row["frame_ms"], 2) for row in timed.values())
    assert all(row["compute_ms"] <= row["frame_ms"] for row in timed.values())
    assert report["machine"]["gpus"] or "no NVIDIA GPU" in rows["Ours, TensorRT, each precision"]["note"]
    assert report["machine"]["packages"]["torch"]


def test_on_a_gpu_every_precision_has_a_case(gpu, tmp_path):
    subject = open_subject(str(save(small("aodnet"), tmp_path / "a.safetensors")))
    cases = {x.name: x for x in our_cases(subject, SMALL, ["sampled"], ["fp32", "fp16", "int8"])}
    assert not any(cases[f"Ours, {x}, {y}"].reason for x in ("TensorRT", "TensorRT-RTX") for y in ("FP16", "INT8"))
    assert "onnxruntime-gpu" in cases["Ours, ONNX Runtime (cuda), FP16"].reason
    assert len(int8_layers(ir.load(our_graph(subject, SMALL, EXACT, "int8")))) == 5


def test_a_bundles_engine_is_timed_on_the_device_and_from_host_to_host(gpu, red_halver, tmp_path):
    bundle = Bundle(gpu.with_engine(red_halver(), tmp_path))
    engine = next(x for x in bundle_cases(bundle, SMALL) if ", TensorRT, " in x.name)
    assert min(runs.open_bundles_engine(noise(), 1, *engine.arguments)()) > 0


def test_the_form_for_a_cuda_graph_computes_the_network_in_fp16():
    network, image = small("compact"), torch.rand(1, 3, 384, 512, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected, result = network(image), half_form(network, image.half())(image.half())
    half_a_level = 0.5 / 255  # What rounding to 8 bits may cost anyway.
    assert result.dtype == torch.float16
    assert (result - expected).abs().mean() < half_a_level < (image - expected).abs().mean()


@pytest.mark.parametrize(("name", "times"), [("RTX 3090", 74.0), ("RTX 3090 Ti", None), ("H100", None)])
def test_only_the_papers_own_gpu_is_set_against_it(name, times, monkeypatch):
    cases = [timed_case("eager", 50, on_gpu=True), timed_case("ours", 10, on_gpu=True), Case("x", reason=OUT_OF_MEMORY)]
    monkeypatch.setattr(measured, "measure_latency", lambda *_: cases)
    monkeypatch.setattr(measured, "find_gpus", lambda: [Gpu(0, f"NVIDIA GeForce {name}", "8.6", "13.0", "", 82)])
    wanted = {"Local-global dehazer": "local-global-tiny", "Dark channel, sky segmentation": "dark-channel-sky"}
    table = measured.running_times(wanted, measured.SIZES[0], 1, 1, Results(None, None))
    timed, prior = table.rows
    assert (timed["paper"], timed["times_eager"], timed.get("times_the_paper")) == (0.74, 5, times)
    assert timed["weights"] == "random" and OUT_OF_MEMORY in timed["note"] and prior["paper"] == 0.98
    assert ("cannot be set against" in table.note) == (times is None)


def test_a_gpus_times_are_never_divided_by_a_cpus():
    rows = latency_rows([timed_case("eager", 90), timed_case("ours", 1, on_gpu=True), timed_case("ours", 30)])
    assert [row["times_eager"] for row in rows] == [1, None, 3]


def test_the_costs_of_a_graph_that_can_be_counted_by_hand():
    x = ir.val("x", ir.DataType.FLOAT16, (1000, 2000))
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": 20}, name="g")
    op = Builder(graph, "block")
    square = op("MatMul", x, op("Transpose", x, perm=[1, 0]))
    _, order = op.multiple(2, "TopK", op("Transpose", square, perm=[1, 0]), [100], axis=1)
    graph.outputs.append(op("GatherElements", square, order, axis=1))
    graph.extend(op.nodes)
    assert costs(tidy(ir.Model(graph, ir_version=10))) == {"millions_sorted": 0.1, "millions_scanned": 0.9, "gflop": 4}


def test_the_graph_and_growth_commands(tmp_path):
    checkpoint, sizes = save(small("aodnet"), tmp_path / "a.safetensors"), ["--size", "64x48"]
    assert all(x in run_main("benchmarks.graph", checkpoint, *sizes, "--profile") for x in ("exact", "stock", "Conv"))
    options = ["--seconds", 0.05, "--plot", tmp_path / "a.png", "--json", tmp_path / "a.json"]
    run_main("benchmarks.growth", checkpoint, *sizes, *options)
    (row,) = json.loads((tmp_path / "a.json").read_text())["results"]["tables"][0]["rows"]
    assert row["megapixels"] == 64 * 48 / 1e6 and "frame_ms" in row, row  # A plot is drawn even if nothing ran.
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_checkpoint_is_timed_in_its_forms_row_only_if_it_has_that_form(tmp_path):
    forms = {"whole": DehazeFormer(), "cut": small("gcanet")}
    whole, cut = (str(save(network, tmp_path / f"{name}.safetensors")) for name, network in forms.items())
    rows = measured.timed_subjects([open_subject(whole), open_subject(cut)], quick=True)
    assert (rows["DehazeFormer-T"], rows["GCANet"], rows["cut.safetensors"]) == (whole, "gcanet", cut)
    assert "Histoformer" not in rows
