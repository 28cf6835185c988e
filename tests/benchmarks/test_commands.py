"""That the benchmarks run and count rightly. Nothing here asserts a speed."""

import json
from itertools import accumulate, cycle
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import export
import networks
import weather
from benchmarks.timing import file_stages, runtime_checks
from export.parity import gate
from networks.architectures.compact import CompactConfig, CompactHistoformer
from onnx_graphs import block_of
from runtime.bundle.parity import psnr
from runtime.frames import Size
from runtime.media.images import write_image
from tests.helpers import SMALL, command, run_main, save, small, succeeds
from tests.recordings import write_recording
from tests.videos import write_video


def test_build_time_and_precision(tmp_path):
    checkpoint, scenes = (
        save(small("compact"), tmp_path / "a.safetensors"),
        list(weather.calibration_scenes(*SMALL))[2:8],
    )
    for folder in ("in", "gt"):
        (tmp_path / folder).mkdir()
        for scene in scenes:
            write_image(tmp_path / folder / f"{scene.name}.png", scene.frame if folder == "in" else scene.clean)
    options = ["--size", "64x48", "--gate-frames", 1, "--precision", "int8", "--out", tmp_path / "b"]
    built = json.loads(succeeds(command("benchmarks.build_time", checkpoint, *options)))
    assert set(built["seconds"]) == {"all", "reference", "export", "precision", "gate", "video", "engine"}

    options = [
        "--pairs",
        tmp_path / "in",
        tmp_path / "gt",
        "--baseline",
        tmp_path / "in",
        "--json",
        tmp_path / "a.json",
    ]
    succeeds(command("benchmarks.precision", tmp_path / "b", checkpoint, *options))
    report = json.loads((tmp_path / "a.json").read_text())
    network, rows = networks.load(checkpoint), {row["result"]: row for row in report["results"]["tables"][0]["rows"]}
    expected = sum(psnr(networks.restore_frame(network, scene.frame), scene.clean) for scene in scenes) / len(scenes)
    assert abs(rows["Reference, 8 bits"]["psnr"] - expected) < 1e-3 and report["machine"]["cores"]
    assert (
        rows["Ours, FP16"]["int8_share"] == 0 < rows["Ours, INT8"]["int8_share"] < rows["Plain quantiser"]["int8_share"]
    )
    assert rows["Ours, INT8"]["loss"] == pytest.approx(expected - rows["Ours, INT8"]["psnr"], abs=1e-3)


def test_the_soak_meets_every_fault_and_accounts_for_every_frame(tmp_path):
    found = runtime_checks.soak(runtime_checks.small_bundle(tmp_path, runtime_checks.SMALL), frames=600)
    assert (found["uncounted"], found["out_of_order"], found["pending"]) == (0, 0, 0)
    assert [key for key in ("restored", "carried", "errors", "non_finite", "late") if not found[key]] == []


def test_a_long_video_keeps_every_frame(tmp_path):
    rows = runtime_checks.streaming(write_video(tmp_path / "a.mp4"), tmp_path, ())
    assert [(row["frames_in"], row["frames_out"]) for row in rows] == [(60, 60), (600, 600)]


def test_each_offset_gates_a_graph_that_samples_other_pixels(tmp_path, monkeypatch):
    judge, weights = gate.judge_graph, []

    def keeping(model, *arguments):
        assert any(block_of(node).endswith(".curves") for node in model.graph)
        weights.append(b"".join(value.const_value.tobytes() for value in model.graph.initializers.values()))
        return judge(model, *arguments)

    monkeypatch.setattr(gate, "judge_graph", keeping)
    torch.manual_seed(0)
    network = CompactHistoformer(CompactConfig((4,), (0,), (1,)))
    # A new network is the identity, which passes the gate whatever its samples give.
    torch.nn.init.normal_(network.gain_and_offset.weight, std=0.1)
    checkpoint = save(network, tmp_path / "a.safetensors")
    run_main("benchmarks.offsets", checkpoint, "--size", "256x192", "--count", 2, "--json", tmp_path / "a.json")
    (table,) = json.loads((tmp_path / "a.json").read_text())["results"]["tables"]
    # A user needs the samples to be within the gate's budget wherever they lie.
    assert [(row["offset"], row["passed"]) for row in table["rows"]] == [(0, True), (1, True)]
    assert all(row["least_psnr_margin"] >= 0 for row in table["rows"])
    assert len(set(weights)) == 2

    monkeypatch.setattr(gate, "running", lambda *_: lambda case: case.reference ^ 8)
    run_main("benchmarks.offsets", checkpoint, "--size", "256x192", "--count", 1, "--json", tmp_path / "a.json")
    (table,) = json.loads((tmp_path / "a.json").read_text())["results"]["tables"]
    assert [row["passed"] for row in table["rows"]] == [False]


def test_unseen_frames_are_judged_as_the_gate_would(tmp_path):
    checkpoint = save(small("aodnet"), tmp_path / "a.safetensors")
    bundle = export.build_bundle(checkpoint, tmp_path / "b", size="64x48", target="cpu", gate_frames=1)
    options = ["--frames", write_video(tmp_path / "a.mp4"), "--most", 5, "--checkpoint", checkpoint]
    assert "5 of 5 frames are within the budget" in run_main("benchmarks.margins", bundle.path, *options)
    with mock.patch.object(gate, "running", lambda *_: lambda case: case.reference ^ 2):
        assert "0 of 5 frames are within the budget" in run_main("benchmarks.margins", bundle.path, *options)


def test_the_files_benchmark_times_a_video_and_images(red_halver, tmp_path, monkeypatch):
    seconds = {"decode": 1, "restore": 4, "encode": 2, "command": 9, "start_up": 3}
    # Each stage reads the clock at its start and at its end.
    clock = accumulate(step for duration in cycle(seconds.values()) for step in (0, duration))
    monkeypatch.setattr(file_stages, "time", SimpleNamespace(perf_counter=clock.__next__, process_time=lambda: 0))
    bundle, video = red_halver(sizes=(SMALL, Size(32, 32))), write_video(tmp_path / "a.mp4")
    options = "--files", 5, "--megabytes", 1, "--json", tmp_path / "a.json"
    with mock.patch.object(runtime_checks, "small_bundle", lambda *_: bundle):
        run_main("benchmarks.files", bundle, "--video", video, *options)
    table, copies, inputs = json.loads((tmp_path / "a.json").read_text())["results"]["tables"]
    assert len(copies["rows"]) == 4 and [row["inputs"] for row in inputs["rows"]] == [5, 50]
    assert [row["input"] for row in table["rows"]] == ["60 frames of video, 64x48", "5 JPEG files, 32x32"]
    # Less its start-up, the command took 6 s, against 4 s for the slowest stage.
    expected = {**seconds, "bound": 4, "times_slowest_stage": 1.5, "times_bound": 1.5}
    assert all(row == {"input": row["input"], **expected} for row in table["rows"])


def live_rows(folder, seconds):
    """Six cameras at 30 Hz, without faults and with them. No frame can be late, however busy this machine is."""
    options = ["--size", "64x48", "--backend-ms", 2, "--deadline-ms", 60_000, "--seconds", seconds]
    run_main("benchmarks.live", *options, "--json", folder / "a.json")
    (table,) = json.loads((folder / "a.json").read_text())["results"]["tables"]
    assert [(row["faults"], row["out_of_order"]) for row in table["rows"]] == [("no", 0), ("yes", 0)]
    return table["rows"]


def test_the_live_benchmark_accounts_for_every_frame(tmp_path):
    sound, faulty = live_rows(tmp_path, seconds=1)
    for row in (sound, faulty):
        assert 0 < round(1.8 * row["restored_percent"]) == 180 - row["carried"] - row["raw"] - row["dropped"]
    # Only a fault makes a raw frame: every 89th call is not finite, and every 97th fails.
    calls = 180 - faulty["dropped"] - faulty["carried"]
    assert (sound["raw"], faulty["raw"]) == (0, calls // 89 + calls // 97)


def test_the_live_benchmark_restores_every_frame_that_the_queues_can_hold(tmp_path):
    for row in live_rows(tmp_path, seconds=2 / 30):
        assert (row["least_camera_percent"], row["raw"], row["dropped"]) == (100, 0, 0)


def test_the_streaming_benchmark_restores_every_frame_of_a_repeated_recording(tmp_path):
    rows = runtime_checks.streaming(write_recording(tmp_path / "drive", "bag", frames=50), tmp_path, ())
    assert [(row["frames_in"], row["frames_out"]) for row in rows] == [(50, 50), (500, 500)]
