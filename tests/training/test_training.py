import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import torch
from skimage.metrics import structural_similarity
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import networks
import weather
from runtime import FairweatherError
from runtime.files import sha256_of
from runtime.media.images import write_image
from tests.helpers import ROOT, SMALL, Function, command, noise, refusal, run_main, save, small, snapshot, succeeds
from tests.videos import write_video
from training import losses
from training.data import Batches, split_scenes
from training.loop import Run, train
from training.recipes import RECIPES, Recipe
from training.samples import pair_of_crops, validation_frames
from training.scoring import before_and_after, score

QUICK = Recipe("compact-histoformer", {"rmse": 1}, 3e-3, epochs=4, batch=2, crops=(32,), optimiser="muon")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Seven scenes, clean and paired under a plain veil, and a small network to start from."""
    folder = tmp_path_factory.mktemp("data")
    for name in ("clean", "veiled"):
        (folder / name).mkdir()
    for index, scene in enumerate(list(weather.calibration_scenes(*SMALL))[:7]):
        write_image(folder / "clean" / f"{index}_clean.png", scene.clean)
        write_image(folder / "veiled" / f"{index}_rain.png", scene.clean // 2 + 100)
    save(small("compact"), folder / "start.safetensors")
    return folder


def paired_run(data, out, recipe=QUICK, **options):
    scenes = split_scenes([], [(data / "veiled", data / "clean")])
    return Run(recipe, scenes, out, **{"init": str(data / "start.safetensors"), **options})


def arguments(data, out, epochs):
    options = ["--init", data / "start.safetensors", "--epochs", epochs, "--batch", 2, "--crops", 32, "--save-every", 3]
    return list(map(str, ["--clean", data / "clean", "--out", out, *options]))


def weights(path):
    return torch.nn.utils.parameters_to_vector(networks.load(path).parameters()).detach()


def test_fine_tuning_learns_and_its_checkpoint_deploys_as_it_is(data, tmp_path):
    run = paired_run(data, tmp_path / "run", replace(QUICK, epochs=30), validate_every=45)
    train(run)
    best = run.out / "best.safetensors"
    (result,) = score(networks.load(best), validation_frames(run.scenes.validation)).values()
    assert result.psnr > result.input_psnr + 4  # Well over half of the squared error is gone.
    with safetensors.safe_open(best, "pt") as file:
        assert json.loads(file.metadata()["config"])["widths"] == [8, 16]
        assert json.loads(file.metadata()["training"])["epochs"] == 30
    events = EventAccumulator(str(run.out / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("validation_psnr/pairs")] == [45, 90]
    assert len(events.Scalars("loss")) == 90 and events.Tags()["images"] == ["validation/pairs"]
    options = ["--out", tmp_path / "bundle", "--size", "64x48", "--target", "cpu", "--gate-frames", 1]
    assert "passed the parity gate" in succeeds(command("export.build_engine", best, *options))


def test_a_run_that_only_harms_keeps_the_first_weights_and_does_not_say_to_deploy(data, tmp_path):
    """It starts as the identity and learns to lift a veil, which the held-out frame lacks."""
    network = small("compact")
    torch.nn.init.zeros_(network.gain_and_offset.weight)
    start = save(network, tmp_path / "start.safetensors")
    veiled = shutil.copytree(data / "veiled", tmp_path / "veiled")
    shutil.copy(data / "clean" / "6_clean.png", veiled / "6_rain.png")
    options = ["--init", start, "--epochs", 8, "--batch", 2, "--crops", 32, "--learning-rate", 0.02]
    printed = run_main("training.train", "--pairs", veiled, data / "clean", *options, "--out", tmp_path / "run")
    assert torch.equal(weights(tmp_path / "run" / "best.safetensors"), weights(start))
    assert not torch.equal(weights(tmp_path / "run" / "last.safetensors"), weights(start))
    assert "did not beat its first weights" in printed and "build_engine" not in printed


def test_terms_pass_from_the_first_weights_and_from_a_teacher(data, tmp_path):
    network = small("compact")
    network.terms = "Research only"
    start = save(network, tmp_path / "start.safetensors")
    train(paired_run(data, tmp_path / "run", init=str(start), terms="CC BY-NC"))
    for name in ("best", "last"):
        assert networks.load(tmp_path / "run" / f"{name}.safetensors").terms == "Research only; CC BY-NC"


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path):
    succeeds(command("training.train", *arguments(data, tmp_path / "whole", 25)))
    killed = arguments(data, tmp_path / "killed", 25)
    command_line = [sys.executable, "-m", "training.train", *killed]
    with subprocess.Popen(command_line, cwd=ROOT, stderr=subprocess.DEVNULL) as run:
        while not (tmp_path / "killed" / "last.safetensors").exists() and run.poll() is None:
            time.sleep(0.01)
        time.sleep(0.15)
        run.kill()
    assert networks.load(tmp_path / "killed" / "last.safetensors").name == "compact-histoformer"
    resumed = command("training.train", *killed)
    assert "Worst before" in succeeds(resumed)
    assert "from step 0 " not in resumed.stderr and "from step 75 " not in resumed.stderr
    assert torch.equal(*(weights(tmp_path / name / "last.safetensors") for name in ("whole", "killed")))


def test_two_processes_train_as_one_does(data, tmp_path):
    recipe = ["--recipe", "dehazer"]
    succeeds(command("training.train", *recipe, *arguments(data, tmp_path / "one", 2)))
    launch = ["--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launch += ["--local-addr", "127.0.0.1", "-m", "training.train"]
    succeeds(command("torch.distributed.run", *launch, *recipe, *arguments(data, tmp_path / "two", 2)))
    start = weights(data / "start.safetensors")
    one, two = (weights(tmp_path / name / "last.safetensors") - start for name in ("one", "two"))
    assert (one - two).norm() < 0.05 * one.norm()  # Only the order of their sums differs.


def test_a_nan_loss_stops_the_run_and_spares_the_checkpoints(data, tmp_path, monkeypatch):
    saved, steps = {}, iter(range(99))

    def poisoned(restored, clean):
        if next(steps) < 4:
            return (restored - clean).abs().mean()
        saved.update(snapshot(tmp_path))
        return restored.mean() * torch.nan

    monkeypatch.setitem(losses.TERMS, "rmse", poisoned)
    with pytest.raises(FairweatherError, match="stopped at step 4: the loss is nan"):
        train(paired_run(data, tmp_path, save_every=3))
    checkpoints = {path: content for path, content in snapshot(tmp_path).items() if path.suffix == ".safetensors"}
    assert checkpoints.items() < saved.items()
    assert weights(tmp_path / "last.safetensors").isfinite().all()


def test_a_nan_gradient_is_never_saved(data, tmp_path, monkeypatch):
    monkeypatch.setitem(losses.TERMS, "rmse", lambda restored, clean: (0 * restored).sqrt().mean())
    with pytest.raises(FairweatherError, match="not finite"):
        train(paired_run(data, tmp_path, save_every=1))
    assert not (tmp_path / "last.safetensors").exists()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_is_used_and_learns_as_fp32_does(precision, data, tmp_path):
    def change(precision):
        train(paired_run(data, tmp_path / precision, precision=precision))
        return weights(tmp_path / precision / "last.safetensors") - weights(data / "start.safetensors")

    mixed, exact = change(precision), change("fp32")
    assert 0 < (mixed - exact).norm() < 0.5 * exact.norm()  # It ends nearer to FP32's weights than to its first.


def test_another_runs_folder_is_not_overwritten(data, tmp_path):
    train(paired_run(data, tmp_path))
    with pytest.raises(FairweatherError, match="epochs was 4, now 5"):
        train(paired_run(data, tmp_path, replace(QUICK, epochs=5)))
    (tmp_path / "resume.safetensors").unlink()
    with pytest.raises(FairweatherError, match="choose another --out"):
        train(paired_run(data, tmp_path))


def test_other_frames_of_the_same_count_are_refused_and_the_same_frames_may_move(data, tmp_path):
    train(paired_run(data, tmp_path / "run"))
    moved = shutil.copytree(data, tmp_path / "moved")
    train(paired_run(moved, tmp_path / "run"))
    write_image(moved / "veiled" / "3_rain.png", noise())
    with pytest.raises(FairweatherError, match=r"not on what is now in .*moved/veiled"):
        train(paired_run(moved, tmp_path / "run"))


def test_a_corrupt_held_out_frame_is_found_before_the_first_step(data, tmp_path):
    (shutil.copytree(data, tmp_path / "data") / "clean" / "6_clean.png").write_bytes(b"\x89PNG")
    with pytest.raises(FairweatherError, match=r"6_clean\.png cannot be read"):
        train(paired_run(tmp_path / "data", tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_a_run_that_began_with_the_first_starter_goes_on(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("networks.checkpoints.STARTER_PATH", data / "start.safetensors")
        run = paired_run(data, tmp_path, init="starter")
        train(run)
    monkeypatch.setattr("training.run_upgrade.EARLIER_STARTERS", [sha256_of(data / "start.safetensors")])
    assert train(run) > 0 and networks.load(tmp_path / "best.safetensors").config == small("compact").config


@pytest.mark.parametrize(("stage", "other"), [("particles", "veil"), ("veil", "particles")])
def test_a_stages_recipe_trains_that_stage_and_its_judgement_alone(stage, other, data, tmp_path):
    start, sources = small("two-stage"), ["--clean", data / "clean", "--foggy", data / "veiled"]
    options = ["--recipe", stage, *sources, "--epochs", 1, "--crops", 32, "--out", tmp_path / "run", "--init"]
    with pytest.raises(FairweatherError, match="has no stages"):
        run_main("training.train", *options, data / "start.safetensors")
    assert "real fog" in run_main("training.train", *options, save(start, tmp_path / "a.safetensors"))
    trained = networks.load(tmp_path / "run" / "last.safetensors").state_dict()
    changed = {key for key, value in start.state_dict().items() if not torch.equal(value, trained[key])}
    assert f"{stage}.odds.weight" in changed and not any(key.startswith(other) for key in changed)


def test_bad_data_is_one_message(data, tmp_path):
    assert "matches nothing" in refusal(command("training.train", "--pairs", data / "veiled", data, "--out", tmp_path))


def test_both_frames_of_a_pair_get_the_same_crop_and_validation_is_held_out(data):
    split = split_scenes([], [(data / "veiled", data / "clean")])
    assert (len(split.training), [scene.read().name for scene in split.validation]) == (6, ["6_rain.png"])
    for step in range(6):
        degraded, clean = Batches(split.training, QUICK, pair_of_crops)[step]
        assert (degraded - (clean / 2 + 100 / 255)).abs().mean() < 0.005


def test_before_and_after_are_of_the_weights_and_not_of_the_frames(data):
    def frames():
        return validation_frames(split_scenes([], [(data / "veiled", data / "clean")]).validation)

    unveil = Function(lambda x: 2 * (x - 100 / 255))
    table, has_gained = before_and_after(Function(torch.zeros_like), unveil, frames)
    assert has_gained and not before_and_after(unveil, unveil, frames)[1]
    row = table.splitlines()[-1]
    count, given, before, after, *worst = map(float, row.split()[1:])
    assert count == 1 and before < given < 20 < 45 < after and worst == [before, after]


def test_the_papers_schedules():
    weather_rates = [RECIPES["multi-weather"].rate_factor(10 * epoch, 10) for epoch in (0, 99, 100, 149, 150, 349)]
    assert weather_rates == [1, 1, 0.5, 0.5, 0.25, 0.25]
    assert [RECIPES["dehazer"].rate_factor(step, 10) for step in (0, 50, 100)] == pytest.approx([1, 0.5, 0])


def test_ssim_matches_scikit_image():
    scene = weather.ordinary_scenes(*SMALL)[0]
    pictures = scene.frame / 255, scene.clean / 255
    expected = structural_similarity(
        *pictures, channel_axis=2, data_range=1, gaussian_weights=True, use_sample_covariance=False
    )
    batches = [torch.tensor(picture).permute(2, 0, 1)[None] for picture in pictures]
    assert float(losses.ssim(*batches)) == pytest.approx(expected)


def test_the_multi_weather_loss_is_the_papers_sum(tmp_path, monkeypatch):
    """With VGG16's layout and random weights, so that the test downloads nothing."""
    shapes = {0: (64, 3), 2: (64, 64), 5: (128, 64), 7: (128, 128), 10: (256, 128), 12: (256, 256), 14: (256, 256)}
    torch.manual_seed(0)
    state = {f"features.{i}.weight": 0.05 * torch.randn(*shape, 3, 3) for i, shape in shapes.items()}
    state |= {f"features.{i}.bias": torch.zeros(shape[0]) for i, shape in shapes.items()}
    safetensors.torch.save_file(state, tmp_path / "vgg.safetensors")
    monkeypatch.setattr(losses.Perceptual, "_download", lambda _: tmp_path / "vgg.safetensors")
    clean = torch.rand(1, 3, 16, 16)
    perceptual = float(losses.Perceptual()(clean + 0.1, clean))
    spectrum = np.fft.fft2(np.full((16, 16), 0.1))
    expected = 0.5 * 0.1**2 + 0.04 * perceptual + 0.004 * np.mean([spectrum.real**2, spectrum.imag**2])
    loss = losses.weighted_loss(RECIPES["multi-weather"].loss, torch.device("cpu"))
    assert perceptual > 0 and float(loss(clean + 0.1, clean)) == pytest.approx(expected, rel=1e-4)


def test_steadiness_is_part_of_the_loss(data, tmp_path):
    def first_loss(steadiness):
        run = paired_run(data, tmp_path / str(steadiness), replace(QUICK, epochs=1, steadiness=steadiness))
        train(run)
        return EventAccumulator(str(run.out / "tensorboard")).Reload().Scalars("loss")[0].value

    # At least the term's own least value, and far less than the error against the clean frame.
    assert 1e-3 < (first_loss(10) - first_loss(0)) / 10 < 0.02


def test_a_video_of_clear_weather_trains_and_its_end_is_held_out(data, tmp_path):
    split = split_scenes([write_video(tmp_path / "drive.mp4")], [])
    assert [scene.read().name for scene in split.validation] == [f"drive.mp4#{i}" for i in (57, 58, 59)]
    train(Run(replace(QUICK, epochs=1, batch=19), split, tmp_path / "run", str(data / "start.safetensors")))
    assert not torch.equal(weights(tmp_path / "run" / "last.safetensors"), weights(data / "start.safetensors"))
