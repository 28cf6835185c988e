import re
import shutil
from functools import partial

import pytest
import torch
from torch import nn

import networks
import weather
from networks.architectures.compact import CompactConfig, CompactHistoformer
from runtime import FairweatherError
from runtime.frames import Size
from runtime.media.images import write_image
from tests.helpers import SMALL, Function, command, halve_red, noise, run_main, save, small, snapshot, succeeds, to_onnx
from tests.videos import write_video
from training import retuning
from training.agreement import WithCoarseTwin, disagreement
from training.distillation import distil
from training.recipes import Recipe

GATE_SIZE = Size(240, 240)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Seven frames, a student, and a teacher whose second block can be coarse."""
    folder = tmp_path_factory.mktemp("data") / "frames"
    folder.mkdir()
    for index, scene in enumerate(list(weather.calibration_scenes(*SMALL))[:7]):
        write_image(folder / f"{index}.png", scene.clean)
    save(small("compact"), folder.with_name("student.safetensors"))
    teacher = CompactHistoformer(CompactConfig((4,), (0,), (2,), heads=1))
    nn.init.normal_(teacher.gain_and_offset.weight, std=0.02)
    save(teacher, folder.with_name("teacher.safetensors"))
    return folder.parent


@pytest.fixture
def a_second_a_step(monkeypatch):
    """So that a run's length does not depend on this machine's speed. Its crops are small."""
    real = Recipe.share_done
    monkeypatch.setattr(Recipe, "share_done", lambda self, step, per_epoch, _=0: real(self, step, per_epoch, step))
    monkeypatch.setattr("training.distillation.DISTILLING", Recipe("", {"rmse": 1}, 5e-3, 1, 2, (32,)))


def figures(report, title):
    """Frames, input, before, after, worst before and worst after."""
    row = re.search(rf"^{title} +([\d. ]+)$", report, re.MULTILINE)[1]
    return [float(figure) for figure in row.split()]


def test_a_student_learns_an_onnx_teacher_from_unlabelled_frames(data, tmp_path, a_second_a_step):
    teacher = to_onnx(halve_red(), tmp_path / "a.onnx", dynamic=True)
    options = ["--student", data / "student.safetensors", "--weather", "haze", "--minutes", 2, "--out", tmp_path / "d"]
    report = run_main("training.distil", teacher, "--frames", data / "frames", *options)
    count, _, before, after, worst_before, worst_after = figures(report, "against the teacher")
    assert count == 2 and worst_before < worst_after < after
    assert after > before + 6  # It ends at least halfway to the teacher.
    assert figures(report, "against the frame under synthetic haze")[0] == 1 and "The teacher scores" in report
    assert networks.load(tmp_path / "d" / "best.safetensors").config.widths == (8, 16)
    assert "Deploy it with" in report


def test_the_teacher_runs_once_on_each_whole_frame_though_the_run_is_stopped(tmp_path, a_second_a_step):
    seen = []

    def darken(x):
        seen.append(x.shape[2:])
        if len(seen) == 3:
            raise KeyboardInterrupt
        return x / 2

    def run():
        return distil(Function(darken), video, "compact-small", tmp_path / "d", minutes=0.05, most_frames=4)

    video = write_video(tmp_path / "drive.mp4")
    with pytest.raises(KeyboardInterrupt):
        run()
    first = run()
    weights = first.checkpoint.read_bytes()
    assert run() == first and first.checkpoint.read_bytes() == weights
    # Four to learn from, three held out, and the one that was stopped.
    assert len(seen) == 8 and set(seen) == {SMALL[::-1]}


def test_a_folder_that_holds_anything_else_is_left_alone(data, tmp_path, a_second_a_step):
    distil(halve_red(), data / "frames", "compact-small", tmp_path / "d", minutes=0.01)
    other = shutil.copytree(data / "frames", tmp_path / "other")
    write_image(other / "3.png", noise())
    before = snapshot(tmp_path)
    with pytest.raises(FairweatherError, match="frames was"):
        distil(halve_red(), other, "compact-small", tmp_path / "d", minutes=0.01)
    with pytest.raises(FairweatherError, match="teacher was"):
        distil("starter", data / "frames", "compact-small", tmp_path / "d", minutes=0.01)
    with pytest.raises(FairweatherError, match="is not empty"):
        distil("starter", data / "frames", "compact-small", tmp_path)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("teacher", "student", "message"),
    [
        ("dark-channel", "same", "Train a small network from it"),
        ("starter", "dark-channel", "no weights to train"),
        (nn.Upsample(scale_factor=2), "starter", "a student keeps the size"),
    ],
)
def test_what_cannot_be_distilled_is_refused(teacher, student, message, data, tmp_path):
    with pytest.raises(FairweatherError, match=message):
        distil(teacher, data / "frames", student, tmp_path)


def test_two_processes_share_the_teachers_work_and_stop_together(data, tmp_path):
    launch = "--nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1".split()  # noqa: SIM905
    options = ["--frames", data / "frames", "--student", data / "student.safetensors", "--minutes", 0.01]
    result = command("torch.distributed.run", *launch, "-m", "training.distil", "starter", *options, "--out", tmp_path)
    assert succeeds(result).count("against the teacher") == 1 and len(list(tmp_path.glob("lessons/*"))) == 12


def retuned(data, out, **options):
    return distil(data / "teacher.safetensors", data / "frames", "same", out, sizes=[GATE_SIZE], **options)


def test_weights_that_pass_the_real_gate_are_not_changed(data, tmp_path, monkeypatch):
    monkeypatch.setattr(retuning, "Request", partial(retuning.Request, gate_frames=1))
    done = retuned(data, tmp_path)
    start, end = (networks.load(path).state_dict() for path in (data / "teacher.safetensors", done.checkpoint))
    assert done.refusal is None and all(torch.equal(start[key], end[key]) for key in start)


@pytest.fixture
def verdicts(monkeypatch, a_second_a_step):
    """What the gate will say, in turn."""
    said = []
    monkeypatch.setattr(retuning, "_refusal", lambda *_: said.pop(0))
    monkeypatch.setattr(retuning, "RETUNING", Recipe("", {"rmse": 0.01}, 2e-3, 1, 1, (32,)))
    return said


def test_retuning_brings_the_lowering_closer_and_stops_at_the_first_pass(data, tmp_path, verdicts):
    def apart(path):
        image = torch.tensor(weather.ordinary_scenes(32, 32)[0].frame).permute(2, 0, 1)[None] / 255
        own, coarse = WithCoarseTwin(networks.load(path), 240 * 240)(image)
        return (own - coarse).norm()

    verdicts += ["too far", None]
    done = retuned(data, tmp_path, minutes=2)
    assert done.refusal is None and not (tmp_path / "round-2").exists()
    # That is 2 dB closer, which is about what a trained network misses the gate by.
    assert apart(done.checkpoint) < 0.8 * apart(data / "teacher.safetensors")
    assert retuned(data, tmp_path, minutes=2) == done


def test_a_round_that_forgets_the_teacher_is_dropped(data, tmp_path, verdicts, monkeypatch):
    monkeypatch.setattr(retuning, "RETUNING", Recipe("", {"rmse": -1}, 0.02, 1, 1, (32,)))
    verdicts += ["too far", None]
    done = retuned(data, tmp_path, minutes=1)
    assert re.match(r"too far; and .*round-1 was dropped", done.refusal)
    assert done.checkpoint.read_bytes() == (tmp_path / "round-0" / "best.safetensors").read_bytes()


def test_disagreement_sees_a_lamp_and_not_what_is_clipped():
    same = torch.full((1, 3, 128, 128), 0.5)
    lamp = same.clone()
    lamp[..., :4, :4] += 0.1
    assert disagreement(same, lamp) > 4 * disagreement(same, same) == 4 * disagreement(same + 1, lamp + 1)
