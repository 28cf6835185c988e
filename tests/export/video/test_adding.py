import shutil

import numpy as np
import pytest

import export
from export.writing.summary import summarise
from runtime import BundleError, LivePipeline, ParityError, Restorer, VideoRestorer
from runtime.backends.onnx_backend import OnnxStep
from runtime.bundle.field_steps import STEPS
from runtime.bundle.folder import Bundle
from runtime.bundle.goldens import load_goldens
from runtime.bundle.parity import psnr
from tests.helpers import ROOT, run_main, snapshot
from tests.runtime.media.test_steady_video import pumping, write_tracks
from tests.scenes import pumping_dehazer, street

FIXTURES = ROOT / "tests" / "fixtures"


def test_a_build_says_that_a_tone_curve_can_be_carried_and_needs_no_smoothing(red_halver):
    told = summarise(Bundle(red_halver()))
    assert "explains 100% of its change" in told and "--every suits it" in told and "would gain little" in told


def test_a_build_sees_on_the_users_video_that_smoothing_would_help(tmp_path):
    frames = [pumping(street(number)) if number % 2 else street(number) for number in range(12)]
    video = write_tracks(tmp_path / "drive.mp4", frames)
    bundle = export.build_bundle(pumping_dehazer(), tmp_path / "b", frames=video, target="cpu", gate_frames=1)
    assert (bundle.manifest.video.smooth, bundle.manifest.video.jump) == (0, pytest.approx(30, abs=1))
    assert "8 frames of your video" in summarise(bundle) and "--smooth 1 would help" in summarise(bundle)
    assert "drive" not in (bundle.path / "manifest.json").read_text()


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5, 6])
def test_an_upgrade_adds_the_field_and_changes_nothing_else(version, tmp_path, caplog):
    folder = shutil.copytree(FIXTURES / f"bundle-format-{version}", tmp_path / "bundle")
    before, old = snapshot(folder), Bundle(folder)
    frame = load_goldens(old, old.manifest.graphs[0])[0][0]
    with Restorer(folder, "cpu") as restorer:
        expected = restorer(frame)
        np.testing.assert_array_equal(VideoRestorer(restorer)(frame, 0).frame, expected)
        with pytest.raises(BundleError, match=r"run: python -m export\.upgrade"):
            VideoRestorer(restorer, smooth=1)
        with LivePipeline(restorer, deadline=30) as live:
            live.submit(frame)
            assert live.get().status == "restored" and "Late frames will be raw" in caplog.text

    assert "has the field's graphs" in run_main("export.upgrade", folder)
    after = snapshot(folder)
    assert [name.name for name in before if before[name] != after[name]] == ["manifest.json"]
    added = {"format", "seal", "files", "video"}
    assert Bundle(folder).manifest.model_dump(exclude=added) == old.manifest.model_dump(exclude=added)
    assert "passed the field's 5 steps" in run_main("runtime.verify", folder, "--backend", "cpu")
    with Restorer(folder, "cpu") as restorer:
        video = VideoRestorer(restorer, smooth=1)
        np.testing.assert_array_equal([video(frame, 0).frame, video(frame, 0.1).frame][0], expected)
        assert psnr(video(frame, 0.2).frame, expected) > 50
    run_main("export.upgrade", folder)
    assert snapshot(folder) == after


def test_an_upgrade_gives_an_engine_its_steps_from_the_real_builder(tmp_path):
    folder = shutil.copytree(FIXTURES / "bundle-format-5", tmp_path / "bundle")
    run_main("export.build_engine", folder, "--target", "rtx3090", "--tensorrt", "rtx")
    (old,) = Bundle(folder).manifest.graphs[0].engines
    assert "finish it" not in run_main("export.upgrade", folder)
    bundle = Bundle(folder)
    (engine,) = bundle.manifest.graphs[0].engines
    assert (old.step_files, engine.file, list(engine.step_files)) == ({}, old.file, list(STEPS))
    assert all(map(bundle.is_intact, bundle.manifest.files))


def test_a_gpu_records_no_step_that_it_miscompiles(building_gpu, red_halver, tmp_path):
    folder = shutil.copytree(red_halver(), tmp_path / "bundle")
    building_gpu.tamper_with_step = lambda graph, result: result // 2 if "adjust" in graph else result
    with pytest.raises(ParityError, match="adjust step does not match"):
        run_main("export.build_engine", folder, "--target", "local")
    with Restorer(folder) as restorer, pytest.raises(BundleError, match=r"lacks the field's engines .*build_engine"):
        VideoRestorer(restorer, every=2)
    building_gpu.tamper_with_step = lambda graph, result: result
    assert "Built the field's 5 small engines" in run_main("export.build_engine", folder, "--target", "local")
    with Restorer(folder) as restorer:
        video = VideoRestorer(restorer, every=2)
        assert [video(street(), number / 30).status for number in range(2)] == ["restored", "carried"]


def test_verify_fails_a_step_that_is_one_level_off(red_halver, monkeypatch):
    run = OnnxStep.run

    def a_level_off(self, inputs, out):
        run(self, inputs, out)
        out += "own_field" in inputs

    monkeypatch.setattr(OnnxStep, "run", a_level_off)
    with pytest.raises(ParityError, match="adjust step does not match"):
        run_main("runtime.verify", red_halver(), "--backend", "cpu")
