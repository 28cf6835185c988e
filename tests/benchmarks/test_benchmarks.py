"""That the benchmarks run and count rightly. Nothing here asserts a speed."""

import json

import networks
import weather
from benchmarks import runtime_checks
from runtime.images import write_image
from runtime.parity import psnr
from tests.helpers import SMALL, command, save, small, succeeds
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
    assert set(built["seconds"]) == {"all", "reference", "export", "precision", "gate", "engine"}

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
    network, results = networks.load(checkpoint), report["results"]
    expected = sum(psnr(networks.restore_frame(network, scene.frame), scene.clean) for scene in scenes) / len(scenes)
    assert abs(results["fp32"]["psnr"] - expected) < 1e-3 and report["machine"]["cores"]
    assert results["fp16"]["int8_share"] == 0 < results["int8"]["int8_share"] < results["int8 everywhere"]["int8_share"]


def test_the_soak_meets_every_fault_and_accounts_for_every_frame(tmp_path):
    found = runtime_checks.soak(runtime_checks.small_bundle(tmp_path, runtime_checks.SMALL), frames=600)
    assert (found["uncounted"], found["out_of_order"], found["pending"]) == (0, 0, 0)
    assert all(found[key] for key in ("restored", "dropped"))
    assert found["errors"] + found["non_finite"] + found["late"] > 0


def test_a_long_video_keeps_every_frame(tmp_path):
    rows = runtime_checks.video_memory(write_video(tmp_path / "a.mp4"), tmp_path)
    assert [(row["frames_in"], row["frames_out"]) for row in rows] == [(60, 60), (600, 600)]
