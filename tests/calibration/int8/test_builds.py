import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import weather
from calibration.frames import UserFrames
from calibration.int8 import search
from calibration.int8.budget import Int8Budget
from calibration.int8.placement import int8_layers
from calibration.plan import PlanError, read_plan
from export import build_bundle
from export.parity import gate
from networks.base import restore_frame
from runtime import FrameError, ParityError
from runtime.bundle import parity
from runtime.frames import to_frame
from runtime.media.images import write_image
from runtime.media.sources import open_frames
from runtime.restorer import Restorer
from tests.helpers import SMALL, Function, build_module, command, noise, refusal, save, small, succeeds
from tests.videos import write_video

FRAGILE, STURDY = "layers.0/Conv", "layers.1.2/Conv"


def network():
    """The picture passes through the first layer beside a huge value; the others add a small correction."""
    torch.manual_seed(0)
    fragile = nn.Conv2d(3, 3, 1, bias=False)
    fragile.weight.data = torch.eye(3)[..., None, None]
    branch = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 3, 3, padding=1))

    def function(x, fragile, branch):
        below_a_bright_row = fragile(nn.functional.pad(x, (0, 0, 1, 0), value=30.0))[:, :, 1:]
        return below_a_bright_row + 0.3 * branch(x)

    return Function(function, fragile, branch)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    options = {"precision": "int8", "gate_frames": 8, "target": "rtx3090", "tensorrt": "rtx"}
    return build_module(network(), tmp_path_factory.mktemp("int8") / "bundle", **options)


def write_frames(folder, frames):
    folder.mkdir()
    for index, frame in enumerate(frames):
        write_image(folder / f"{index}.png", frame)
    return folder


def scenes():
    return [scene.frame for scene in weather.calibration_scenes(*SMALL)][:9]


def test_the_fragile_layer_alone_stays_in_fp16(bundle):
    plan, manifest = read_plan(bundle.path / "plan.json"), bundle.manifest
    assert plan.named("fp16") == [FRAGILE] and len(plan.named("int8")) == 2
    assert manifest.int8_share == pytest.approx(1728 / 1737, abs=1e-3) and manifest.max_loss == 0.3
    assert "int8" in manifest.graphs[0].engines[0].file
    assert Restorer(bundle.path, "cpu")(noise()).shape == (48, 64, 3)


def test_a_plan_that_the_gate_refuses_gives_way_to_one_with_less_int8(tmp_path, monkeypatch):
    judge = gate.judge_graph

    def refuse_two_layers(model, *arguments):
        if len(int8_layers(model)) > 1:
            raise ParityError("refused")
        return judge(model, *arguments)

    monkeypatch.setattr(gate, "judge_graph", refuse_two_layers)
    bundle = build_module(network(), tmp_path / "b", precision="int8")
    assert len(read_plan(bundle.path / "plan.json").named("int8")) == 1


def test_the_report(bundle, tmp_path, red_halver):
    lines = succeeds(command("calibration.report", bundle.path, "--plot", tmp_path / "a.png")).splitlines()
    assert lines[1].startswith(FRAGILE) and lines[1].endswith("fp16") and lines[2].endswith("int8")
    assert all(any(line.startswith(method) for line in lines) for method in ("min-max", "percentile", "entropy"))
    assert Image.open(tmp_path / "a.png").width > 1000
    assert "holds no INT8 search" in refusal(command("calibration.report", red_halver()))


def edited(bundle, tmp_path, layers):
    plan = json.loads((bundle.path / "plan.json").read_text())
    for name, changes in layers.items():
        plan["layers"].setdefault(name, {}).update(changes)
    (tmp_path / "edited.json").write_text(json.dumps(plan))
    return tmp_path / "edited.json"


def test_a_reused_plan_gives_the_same_graph(bundle, tmp_path):
    again = build_module(network(), tmp_path / "b", plan=bundle.path / "plan.json", target="orin").manifest
    assert again.precision == "int8" and again.files["weights.bin"] == bundle.manifest.files["weights.bin"]


def test_an_edited_plan_is_obeyed_and_gated(bundle, tmp_path):
    careful = build_module(network(), tmp_path / "b", plan=edited(bundle, tmp_path, {STURDY: {"precision": "FP32"}}))
    assert careful.manifest.int8_share == pytest.approx(864 / 1737, abs=1e-4)
    with pytest.raises(ParityError, match=r"edited\.json fails the parity gate: frame 'fog'"):
        build_module(network(), tmp_path / "c", plan=edited(bundle, tmp_path, {FRAGILE: {"precision": "int8"}}))


def test_a_plan_edited_in_place_is_not_lost_to_a_rebuild(bundle, tmp_path):
    copy = shutil.copytree(bundle.path, tmp_path / "b")
    mine = shutil.copy(edited(bundle, tmp_path, {STURDY: {"precision": "fp16"}}), copy / "plan.json").read_text()
    Restorer(copy, "cpu").close()
    build_module(network(), copy)
    assert (copy / "plan.edited-1.json").read_text() == mine


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ({"layers.0/conv": {"precision": "fp16"}}, "names 'layers.0/conv'.*did you mean 'layers.0/Conv'"),
        ({STURDY: {"precision": "int4"}}, "layers.1.2/Conv > precision: Input should be 'fp32', 'fp16' or 'int8'"),
        ({STURDY: {"range": -1}}, "layers.1.2/Conv > range"),
        ({STURDY: {"range": float("nan")}}, "layers.1.2/Conv > range: Input should be a finite number"),
        ({STURDY: {"range": None}}, "layers.1.2/Conv.* with no range"),
        ({STURDY: {"rnage": 2}}, "layers.1.2/Conv > rnage"),
        ({"layers.1.1/Relu": {"precision": "int8", "range": 1}}, "only for convolutions and linear layers"),
    ],
)
def test_a_mistake_in_a_plan_is_named(layers, cause, bundle, tmp_path):
    with pytest.raises(PlanError, match=cause):
        build_module(network(), tmp_path / "b", plan=edited(bundle, tmp_path, layers))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_as_an_editor_saved_it(encoding, bundle, tmp_path):
    (tmp_path / "a.json").write_text((bundle.path / "plan.json").read_text(), encoding, newline="\r\n")
    assert read_plan(tmp_path / "a.json") == read_plan(bundle.path / "plan.json")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"layers": {},\n}', "line [12]"),
        ('{"layers": {"a": {"precision": "fp16"}, "a": {"precision": "fp32"}}}', "twice"),
    ],
)
def test_a_plan_that_is_not_plain_json(text, cause, tmp_path):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(PlanError, match=cause):
        read_plan(tmp_path / "a.json")


def test_a_budget_that_cannot_be_met_gives_the_best_figure_and_no_bundle(tmp_path):
    hopeless = network()
    hopeless.layers[1] = nn.Identity()
    with pytest.raises(ParityError, match=r"no INT8 plan meets --max-loss 0\.3: the best lost [\d.]+ dB"):
        build_module(hopeless, tmp_path / "b", precision="int8")
    assert list(tmp_path.iterdir()) == []


def test_with_ground_truth_the_budget_is_the_fall_in_psnr(tmp_path):
    """The network is far from this truth, so even its fragile layer costs little."""
    frames = write_frames(tmp_path / "frames", scenes())
    truth = write_frames(tmp_path / "truth", [noise(seed=seed) for seed in range(9)])
    options = {"frames": frames, "ground_truth": truth, "precision": "int8", "gate_frames": 8}
    manifest = build_module(network(), tmp_path / "b", max_loss=1.0, **options).manifest
    changes = [golden.psnr_change for golden in manifest.graphs[0].private_frames if golden.psnr_change is not None]
    assert manifest.int8_share == 1 and len(changes) == 3 and -1 <= np.mean(changes) < 0


def test_an_error_that_just_meets_the_budget_costs_that_much_psnr():
    rng, budget = np.random.default_rng(0), Int8Budget(0.3, quality=25)
    truth = rng.uniform(0.3, 0.7, (200, 200, 3))
    reference = truth + rng.normal(0, 10 ** (-25 / 20), truth.shape)
    floor = parity.measure(to_frame(truth), to_frame(truth))
    quantised = reference + rng.normal(0, 10 ** (-budget.for_frame(floor, hard=False)["psnr"] / 20), truth.shape)
    truth, reference, quantised = map(to_frame, (truth, reference, quantised))
    assert parity.psnr(reference, truth) - parity.psnr(quantised, truth) == pytest.approx(0.3, abs=0.02)
    assert budget.loss_of(parity.measure(quantised, reference), floor, hard=False) == pytest.approx(0.3, abs=0.02)


def test_a_layer_that_is_exact_only_at_its_calibrated_range_bars_no_other(tmp_path):
    identity, branch = network().layers

    def function(x, identity, branch):
        return x + 0.3 * branch(x) + 30 * (identity(x.clamp(min=1)) - 1)  # INT8 holds 1 exactly at a range of 1.

    bundle = build_module(Function(function, identity, branch), tmp_path / "b", precision="int8", target="cpu")
    assert read_plan(bundle.path / "plan.json").named("int8") == ["layers.1.0/Conv", STURDY]


@pytest.mark.parametrize("name", ["removeweather", "histoformer", "dehazeformer"])
def test_the_real_networks_build_mostly_in_int8_within_the_default_budget(name, tmp_path, monkeypatch):
    # To save time, the search tries one method. It measures DehazeFormer block by block, and the others whole.
    monkeypatch.setattr(search, "METHODS", search.METHODS[:1])
    monkeypatch.setattr(search, "_MOST_UNITS", 0)
    if name != "dehazeformer":
        monkeypatch.setattr(search, "_group", lambda names: {"all": list(names)})
    monkeypatch.setattr("export.candidates.int8_frames._FOGGED_FOR_TRIALS", 1)
    checkpoint = save(small(name), tmp_path / "a.safetensors")
    options = {"size": "64x48", "precision": "int8", "tensorrt": "rtx", "gate_frames": 1}
    manifest = build_bundle(checkpoint, tmp_path / "b", **options).manifest
    assert manifest.max_loss == 0.3 and manifest.graphs[0].engines
    assert manifest.int8_share > 0.5  # With less, INT8 at twice the rate would save under a quarter of the time.


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (lambda: [], "holds no frames"),
        (lambda: [np.zeros_like(noise())] * 9, "are blank"),
        (lambda: [scenes()[0] | noise(seed=seed) // 128 for seed in range(9)], "all alike"),
        (lambda: scenes()[:3] * 3, "too few different frames: 3"),
    ],
)
def test_frames_that_cannot_calibrate_are_refused(frames, cause, tmp_path):
    with pytest.raises(FrameError, match=cause):
        build_module(network(), tmp_path / "b", precision="int8", frames=write_frames(tmp_path / "frames", frames()))


def test_an_unreadable_frame_is_named(tmp_path):
    (write_frames(tmp_path / "frames", scenes()) / "4.png").write_text("<html>")
    with pytest.raises(FrameError, match=r"4\.png cannot be read"):
        UserFrames(open_frames(tmp_path / "frames"))


@pytest.mark.parametrize("video", [False, True])
def test_neither_the_gate_nor_the_search_scores_a_calibration_frame(video, tmp_path):
    source = write_video(tmp_path / "a.mp4") if video else write_frames(tmp_path / "frames", scenes() * 2)
    frames = UserFrames(open_frames(source))
    for_gate, for_search, for_calibration = (
        {item.frame.tobytes() for item in part(SMALL)}
        for part in (frames.for_gate, frames.for_search, frames.for_calibration)
    )
    assert [len(for_gate), len(for_search), len(for_calibration)] == ([3, 12, 45] if video else [3, 2, 4])
    assert for_gate.isdisjoint(for_search) and for_calibration.isdisjoint(for_gate | for_search)


def test_ranges_from_dark_frames_hold_on_bright_fog(tmp_path):
    frames = write_frames(tmp_path / "frames", [frame // 4 for frame in scenes()])
    bundle = build_module(network(), tmp_path / "b", precision="int8", frames=frames, gate_frames=1)
    fog = weather.in_thick_fog(noise(), np.random.default_rng(5))
    # The default budget of 0.3 dB asks for this much, on a network that scores 35 dB.
    assert parity.psnr(Restorer(bundle.path, "cpu")(fog), restore_frame(network(), fog)) > 46.5
