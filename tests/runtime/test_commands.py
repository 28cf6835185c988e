import json
import shutil

import numpy as np

from runtime.bundle.folder import Bundle, write_manifest
from runtime.media.images import read_image, write_image
from tests.helpers import command, noise, red_halved, refusal, snapshot, succeeds

NO_BUILD_TOOLS = ("torch", "onnx", "onnx_ir", "onnxscript", "scipy", "skimage", "av")


def test_one_corrupt_file_among_a_hundred(red_halver, tmp_path):
    frames = tmp_path / "frames"
    frames.mkdir()
    for number in range(100):
        write_image(frames / f"{number}.png", noise(seed=number))
    (frames / "42.png").write_bytes((frames / "42.png").read_bytes()[:500])
    assert "42.png cannot be read" in refusal(
        command("runtime.restore", red_halver(), frames, "--out", tmp_path / "out")
    )
    assert len(list((tmp_path / "out").glob("*.png"))) == 99
    np.testing.assert_array_equal(read_image(tmp_path / "out" / "43.png"), red_halved(noise(seed=43)))


def test_a_copied_read_only_bundle_runs_without_the_build_tools(red_halver, tmp_path):
    bundle = shutil.copytree(red_halver(), tmp_path / "copy")
    for path in (*bundle.iterdir(), bundle):
        path.chmod(0o555)
    before = snapshot(bundle)
    source = tmp_path / "frame.png"
    write_image(source, noise()[:20])
    options = ["--out", tmp_path / "out", "--fit", "pad", "--compare"]
    succeeds(command("runtime.restore", bundle, source, *options, without=NO_BUILD_TOOLS))
    np.testing.assert_array_equal(
        read_image(tmp_path / "out" / "frame.png"), np.hstack([noise(), red_halved(noise())])[:20]
    )

    options = ["--report", tmp_path / "report.json", "--seconds", "0.01"]
    assert "passed night" in succeeds(command("runtime.verify", bundle, *options, without=NO_BUILD_TOOLS))
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["passed"] and report["backend"]["name"] == "cpu" and report["system"]["onnxruntime"]
    assert report["sizes"]["64x48"]["latency_ms"]["p50"] > 0 and snapshot(bundle) == before


def test_verify_fails_on_any_golden(red_halver, tmp_path):
    bundle = Bundle(shutil.copytree(red_halver(), tmp_path / "copy"))
    bundle.manifest.graphs[0].goldens[1].budget["colour_shift"] = -1
    write_manifest(bundle.path, bundle.manifest)
    assert "frame 'night'" in refusal(command("runtime.verify", bundle.path))


def test_tensorrt_without_a_gpu_is_one_message(red_halver):
    assert "has none" in refusal(command("runtime.verify", red_halver(), "--backend", "tensorrt"))
