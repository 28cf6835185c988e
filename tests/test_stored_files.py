"""What released versions wrote still opens. tests/fixtures/README.md lists the files."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
import torch
from PIL import Image

import export
import networks
import weather
from benchmarks.subjects.subject import open_subject
from calibration.plan import PLAN_FORMAT, read_plan
from export.passes.classic_rules import tensorrt_faults
from export.writing.graph_files import load_graph
from runtime.bundle.choices import EXACT, LEAN, THOROUGH
from runtime.bundle.folder import Bundle
from runtime.bundle.parity import psnr
from runtime.files import sha256_of
from runtime.frames import Size
from runtime.media.images import read_image
from runtime.restorer import Restorer
from tests.helpers import ROOT, command, noise, red_halved, refusal, run_main, save, small
from training.data import split_scenes
from training.loop import Run, train
from training.recipes import RECIPES
from training.samples import _compress, validation_frames, vary_colours
from training.scoring import score

FIXTURES = ROOT / "tests" / "fixtures"
CHECKPOINT = FIXTURES / "compact-histoformer" / "weights.safetensors"
FRAME, RESTORED = (read_image(CHECKPOINT.with_name(name)) for name in ("frame.png", "restored.png"))


def test_a_bundle_of_format_1():
    folder, frame = FIXTURES / "bundle-format-1", noise(Size(16, 16))
    assert all(map(Bundle(folder).is_intact, Bundle(folder).manifest.files))
    np.testing.assert_allclose(Restorer(folder, "cpu")(frame), red_halved(frame), atol=1)
    assert read_plan(folder / "plan.json").named("fp16") == ["layers.0/Conv"]


def test_a_bundle_of_format_2_serves_reports_and_takes_an_engine(tmp_path):
    folder = shutil.copytree(FIXTURES / "bundle-format-2", tmp_path / "bundle")
    with Restorer(folder, "cpu") as restore, np.load(folder / "32x24.goldens.npz") as goldens:
        assert psnr(restore(goldens["frames"][1]), goldens["references"][1]) > 45
    assert run_main("runtime.verify", folder, "--backend", "cpu").count("32x24 passed") == 3
    assert "88.3% of multiply-accumulates" in run_main("calibration.report", folder)
    run_main("export.build_engine", folder, "--target", "rtx3090", "--tensorrt", "rtx")
    manifest = Bundle(folder).manifest
    assert (manifest.precision, manifest.work_size.width) == ("int8", 24) and manifest.graphs[0].engines


@pytest.mark.parametrize("version", [3, 4, 5])
def test_a_bundle_with_a_fallback_serves_and_takes_an_engine(version, tmp_path):
    folder = shutil.copytree(FIXTURES / f"bundle-format-{version}", tmp_path / "bundle")
    assert "32x24 passed" in run_main("runtime.verify", folder, "--backend", "cpu")
    run_main("export.build_engine", folder, "--target", "rtx3090", "--tensorrt", "rtx")
    manifest = Bundle(folder).manifest
    assert manifest.graphs[0].engines and (manifest.lowering, list(manifest.candidates)) == (EXACT, ["fp16", "careful"])


def test_that_bundles_plan_gives_the_same_weights_again(tmp_path):
    stored = Bundle(FIXTURES / "bundle-format-2")
    options = {"size": "32x24", "work_size": "24x16", "target": "cpu", "gate_frames": 1}
    again = export.build_bundle(CHECKPOINT, tmp_path / "b", plan=stored.path / "plan.json", **options)
    assert again.manifest.files["weights.bin"] == stored.manifest.files["weights.bin"]


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("plans-*/*.json")), ids=lambda x: f"{x.parent.name}-{x.stem}")
def test_a_plan_still_builds(path, tmp_path):
    name, version = path.stem, int(path.parent.name[-1])
    options = {"size": "64x48", "target": "cpu", "gate_frames": 1, "plan": path, "max_loss": 3}
    bundle = export.build_bundle(save(small(name), tmp_path / "a.safetensors"), tmp_path / "b", **options)
    old, new = read_plan(path), read_plan(bundle.path / "plan.json")
    old = old.without([x for x in old.layers if ".windows.meta." in x])  # They are now computed before the export.
    assert tensorrt_faults(load_graph(bundle.path / "64x48.onnx"), for_board=True) == []
    assert (old.format, new.format) == (version, PLAN_FORMAT) and bundle.manifest.int8_share > 0
    assert [new.layers[x].range for x in new.named("int8")] == [old.layers[x].range for x in old.named("int8")]
    assert len(new.equalisation) == len(old.equalisation) and len(new.input_means) == len(old.input_means)
    # Window attention is now part of the block that holds it.
    old_blocks, new_blocks = ({re.split(r"/|\.windows", x)[0] for x in plan.named("fp32")} for plan in (old, new))
    assert old_blocks <= new_blocks


def test_a_checkpoint_restores_as_it_did():
    network = networks.load(CHECKPOINT)
    assert network.name == "compact-histoformer" and network.config.widths == (4, 18)
    assert psnr(networks.restore_frame(network, FRAME), RESTORED) > 55 > psnr(FRAME, RESTORED) + 10


def sample_of_that_release(scene, side, rng):
    """With the same data again, only a lost weight, moment or step could make the run end elsewhere."""
    frame, is_native = vary_colours(scene.read().frame, rng), rng.random() < 0.15
    height, width = frame.shape[:2]
    span = side if is_native else side + round((min(height, width) - side) * rng.random() ** 0.5)
    left, top, direction = rng.integers(width - span + 1), rng.integers(height - span + 1), rng.choice([-1, 1])
    clean = Image.fromarray(frame).resize((side, side), Image.Resampling.BICUBIC, (left, top, left + span, top + span))
    clean = np.asarray(clean)[:, ::direction]
    kind = rng.choice(list(weather.KINDS), p=[0.15, 0.3, 0.07, 0.13, 0.13, 0.05, 0.08, 0.06, 0.03])
    degraded = weather.add_weather(clean, kind, rng)
    if kind != "clear" and rng.random() < 0.3:
        degraded = _compress(degraded, quality=int(rng.integers(70, 96)))
    return [degraded, clean]


def test_a_stopped_run_resumes_to_the_weights_that_it_would_have_reached(tmp_path):
    stored = FIXTURES / "training-run"
    out = shutil.copytree(stored / "stopped", tmp_path / "run")
    recipe = replace(RECIPES["steady"], epochs=4, batch=2, crops=(16,))
    run = Run(recipe, split_scenes([stored / "frames"], []), out, str(CHECKPOINT), save_every=2, validate_every=4)
    best_psnr = train(replace(run, sample=sample_of_that_release))
    scores = score(networks.load(out / "best.safetensors"), validation_frames(run.scenes.validation))
    assert best_psnr == pytest.approx(np.mean([min(x.psnr, 40) for x in scores.values()]), abs=0.01)
    stopped, resumed, finished = (
        torch.nn.utils.parameters_to_vector(networks.load(path).parameters()).detach()
        for path in (stored / "stopped" / "last.safetensors", out / "last.safetensors", stored / "finished.safetensors")
    )
    assert (resumed - finished).norm() < 0.1 * (stopped - finished).norm()


@pytest.mark.parametrize(
    ("sort", "metadata", "lowering"),
    [
        ("exact", {}, EXACT),
        ("sampled", {}, THOROUGH),
        ("sampled", {"fairweather.sampling": "lean", "fairweather.shuffles_ties": "1"}, LEAN.but(shuffles_ties=True)),
    ],
)
def test_an_older_bundles_lowering_is_read_from_its_graph(sort, metadata, lowering, tmp_path):
    folder = shutil.copytree(FIXTURES / "bundle-format-2", tmp_path / "bundle")
    model, manifest = ir.load(folder / "32x24.onnx"), json.loads((folder / "manifest.json").read_text())
    model.metadata_props.update(metadata)
    ir.save(model, folder / "32x24.onnx")
    manifest["sort"], manifest["files"]["32x24.onnx"] = sort, sha256_of(folder / "32x24.onnx")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert open_subject(str(CHECKPOINT), Bundle(folder)).lowering == lowering


def test_a_stored_bundle_gets_the_devices_budget_and_a_gpu_chooses_its_engine(building_gpu, tmp_path):
    folder = shutil.copytree(FIXTURES / "bundle-format-1", tmp_path / "bundle")
    (golden, *_) = Bundle(folder).manifest.graphs[0].goldens
    assert (golden.budget["psnr"], golden.device_budget["psnr"], golden.device_budget["colour_shift"]) == (49, 46, 1.5)
    assert "(chosen)" in run_main("export.build_engine", folder, "--target", "local")
    assert Restorer(folder).backend == "tensorrt"


def test_a_stored_engine_is_still_served(gpu, tmp_path):
    folder = shutil.copytree(FIXTURES / "bundle-format-2", tmp_path / "bundle")
    manifest = json.loads((folder / "manifest.json").read_text())
    gpu.build(folder / "32x24.onnx", folder / "a.engine", None)
    engine = {"file": "a.engine", "tensorrt": "classic", "version": "10.16.0", "compute_capability": "8.6"}
    manifest["graphs"][0]["engines"], manifest["files"]["a.engine"] = [engine], sha256_of(folder / "a.engine")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with Restorer(folder) as restore:
        assert (restore.backend, restore.precision) == ("tensorrt", "int8")


def test_a_stored_bundle_whose_gate_was_blind_serves_and_is_never_said_to_pass(tmp_path, caplog):
    folder = shutil.copytree(FIXTURES / "bundle-format-1", tmp_path / "bundle")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["graphs"][0]["goldens"][0]["floor"]["psnr"] = 22
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert Restorer(folder, "cpu")(noise(Size(16, 16))).any() and "is not proved" in caplog.text
    result = command("runtime.verify", folder)
    assert "is not proved" in refusal(result) and "passed" not in result.stdout
