import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import networks
from detection import Box, Matches, open_detector
from runtime import FairweatherError
from runtime.frames import Size
from runtime.media.images import write_image
from runtime.media.sources import open_frames
from tests.detection.stand_ins import voc
from tests.helpers import ROOT, command, run_main, save, small, succeeds
from tests.recordings import image as message
from tests.recordings import write_recording
from tests.training import red_cars
from training.optimisers import Optimiser
from training.recipes import TUNING
from training.tuning import limits
from training.tuning.crops import boxed_crop
from training.tuning.frozen import FrozenDetector
from training.tuning.scenes import BoxedScene

SIZE = Size(160, 96)
#: How much redder than the road a car is. The detector is sure of the first, and cannot see the second.
CLEAR, FAINT = 0.32, 0.12


def road(seed, redness):
    """A frame with two cars, and their boxes."""
    rng = np.random.default_rng(seed)
    frame = rng.normal(rng.uniform(110, 130), 2, (SIZE.height, SIZE.width, 1)).repeat(3, axis=2)
    boxes = []
    for half in (0, 80):
        left, top = half + 4 * int(rng.integers(1, 12)), 4 * int(rng.integers(1, 17))
        frame[top : top + 24, left : left + 24] += 255 * redness * np.array([0.7, -0.3, -0.3])
        boxes.append(Box("car", (left, top, left + 24, top + 24)))
    return frame.astype(np.uint8), boxes


def write_set(folder, count, redness, with_boxes=True):
    (folder / "images").mkdir(parents=True)
    for index in range(count):
        frame, boxes = road(index, redness)
        write_image(folder / "images" / f"{index:02}.png", frame)
        if with_boxes:
            (folder / "boxes").mkdir(exist_ok=True)
            (folder / "boxes" / f"{index:02}.xml").write_text(voc(*((box.label, box.edges) for box in boxes)))
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_set(folder / "fog", 60, FAINT)
    write_set(folder / "few", 6, FAINT)
    write_set(folder / "clear", 24, CLEAR, with_boxes=False)
    save(small("enhancer"), folder / "start.safetensors")
    return folder


def options(out, *more, detector="model", epochs=1):
    given = ["--detector", f"{red_cars.__file__}:{detector}", "--detector-size", SIZE, "--out", out]
    return [*given, "--crops", 64, "--batch", 4, "--epochs", epochs, *more]


def tune(*arguments, **settings):
    return run_main("training.tune", *options(*arguments, **settings))


def weights(path):
    return torch.nn.utils.parameters_to_vector(networks.load(path).parameters()).detach()


def ap50_on_new_frames(restore, redness=FAINT):
    detector = open_detector(red_cars.model, size=SIZE)
    frames, truth = zip(*(road(seed, redness) for seed in range(100, 110)), strict=True)
    return Matches(truth, [detector(restore(frame)) for frame in frames]).ap50()


def restorer(path):
    return partial(networks.restore_frame, networks.load(path))


def test_with_boxes_the_detector_comes_to_see_what_it_missed(data, tmp_path):
    printed = tune(tmp_path, "--frames", data / "fog", epochs=4)
    assert "best.safetensors helps, against no restoration" in printed and "against CLAHE" in printed
    assert "build_engine" in printed
    assert ap50_on_new_frames(lambda frame: frame) == 0
    assert ap50_on_new_frames(restorer(tmp_path / "best.safetensors")) > 0.9
    assert "red_cars.py:model, whose terms may apply" in networks.load(tmp_path / "best.safetensors").terms


def test_with_no_boxes_the_detector_alone_teaches_it(data, tmp_path, monkeypatch):
    def in_fog(frame):
        return frame // 5 * 2 + 130

    monkeypatch.setitem(TUNING.loss, "rmse", 0)  # The clear picture itself must teach nothing.
    printed = tune(tmp_path, "--clear", data / "clear", epochs=12)
    assert "under synthetic weather" in printed and "patch change" in printed
    restore = restorer(tmp_path / "last.safetensors")
    assert ap50_on_new_frames(in_fog, CLEAR) == 0
    assert ap50_on_new_frames(lambda frame: restore(in_fog(frame)), CLEAR) > 0.9


@pytest.mark.parametrize(("darkening", "can_back_off"), [(3.5, True), (9, False)])
def test_weights_that_break_a_limit_back_off_or_lose_to_the_start(darkening, can_back_off, data, tmp_path, monkeypatch):
    def redden_and_darken(self, loss, rate):
        self.network.band_gains.bias.data[4] = 2
        self.network.gain_and_offset.bias.data[4:] = -darkening

    monkeypatch.setattr(Optimiser, "step", redden_and_darken)
    start = networks.load(data / "start.safetensors")
    torch.nn.init.zeros_(start.odds.weight)  # So that it is sure of the weather.
    start = save(start, tmp_path / "start.safetensors")
    printed = tune(tmp_path / "run", "--frames", data / "few", "--init", start)
    best, last = (tmp_path / "run" / f"{name}.safetensors" for name in ("best", "last"))
    frame = road(5, FAINT)[0]
    assert restorer(last)(frame).mean() / frame.mean() < 0.7 < restorer(best)(frame).mean() / frame.mean()
    assert torch.equal(weights(best), weights(start)) != can_back_off
    assert ("build_engine" in printed) == can_back_off


def test_a_new_enhancer_backs_off_by_its_output_layers_alone(data, tmp_path, monkeypatch):
    def redden_and_darken(self, loss, rate):
        self.network.band_gains.bias.data[4] = 2
        self.network.gain_and_offset.bias.data[4:] = -3.5
        self.network.odds.bias.data[0] = 9

    monkeypatch.setattr(Optimiser, "step", redden_and_darken)
    tune(tmp_path, "--frames", data / "few")
    best = networks.load(tmp_path / "best.safetensors")
    assert best.odds.bias == 9 and -3.5 < best.gain_and_offset.bias[4] < 0


def test_a_limit_spares_one_frame_in_ten_and_yields_to_a_worse_start():
    found = limits.limits_for({"patch_change": [0] * 9 + [50], "dimmest_lamp": [200] * 10})
    assert found == {"patch_change": 8, "dimmest_lamp": 200}
    assert not limits.broken({"patch_change": [8] * 9 + [99], "dimmest_lamp": [200]}, found)
    assert len(limits.broken({"patch_change": [0] * 8 + [9, 9], "dimmest_lamp": [199]}, found)) == 2


HARMS = {
    "darker": lambda x: torch.where(x == 0.5, 0.3, x),
    "black": lambda x: x.index_fill(2, torch.tensor([60]), 0),
    "white": lambda x: x.index_fill(2, torch.tensor([60]), 1),
    "blue": lambda x: x + (x == 0.5) * torch.tensor([0, 0, 0.1])[:, None, None],
    "lamp": lambda x: x.clamp(max=0.92),
    "sign": lambda x: torch.where(x == 0.1, 0.3, x),
}


@pytest.mark.parametrize("harm", HARMS)
def test_each_harm_costs_and_a_mild_change_costs_only_in_clear_weather(harm):
    image = torch.full((1, 3, 64, 64), 0.5)
    image[..., 20:22, 20:22], image[..., :16, :8], image[..., :16, 8:16] = 1, 0.1, 0.9

    def cost(restored, has_weather=True):
        return float(limits.harm_loss(restored, image, image, torch.tensor([has_weather])))

    assert cost(HARMS[harm](image)) > 0.01
    assert cost(image + 0.03) == pytest.approx(0, abs=1e-4) and cost(image + 0.03, has_weather=False) > 0.01


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "queries", "logits"])
def test_in_each_layout_the_loss_wants_cars_where_they_are_and_nowhere_else(layout):
    module = red_cars.RedCars(layout)
    frozen = FrozenDetector(module, open_detector(module, size=SIZE), SIZE)

    def loss(redness, label=0, difficult=0):
        frame, boxes = road(0, redness)
        image = torch.from_numpy(frame[:, :80]).permute(2, 0, 1)[None] / 255
        return float(
            frozen.loss(image, torch.tensor([[[*boxes[0].edges, label, difficult]]]).float(), ["car"]).detach()
        )

    assert loss(CLEAR) < loss(FAINT) and loss(CLEAR, label=-1) > loss(FAINT, label=-1) + 0.5
    assert loss(CLEAR, difficult=1) == pytest.approx(0, abs=0.01) == loss(FAINT, difficult=1)


def test_a_crops_boxes_lie_on_its_objects(data):
    scene = BoxedScene(open_frames(data / "fog" / "images"), 3, boxes=tuple(road(3, FAINT)[1]))
    overlaps = []
    for seed in range(30):
        crop, _, rows, _ = boxed_crop(["car"], SIZE.times(2), scene, 128, np.random.default_rng(seed))
        inside = np.zeros(crop.shape[:2], bool)
        for left, top, right, bottom in rows[rows[:, 4] == 0, :4].round().astype(int):
            inside[top:bottom, left:right] = True
        is_red = crop[..., 0] > 1.12 * crop[..., 1]
        overlaps.append((inside == is_red).mean())
    assert np.median(overlaps) > 0.98


def test_a_stopped_run_resumes_to_the_same_weights_and_only_with_the_same_detector(data, tmp_path, monkeypatch):
    given = ["--frames", data / "few", "--init", data / "start.safetensors", "--save-every", 2]
    whole = tune(tmp_path / "whole", *given, epochs=3)
    steps, step = iter(range(3)), Optimiser.step
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Optimiser, "step", lambda *arguments: (next(steps), step(*arguments)))
        tune(tmp_path / "stopped", *given, epochs=3)
    assert tune(tmp_path / "stopped", *given, epochs=3) == whole.replace("/whole/", "/stopped/")
    assert torch.equal(*(weights(tmp_path / name / "last.safetensors") for name in ("whole", "stopped")))
    with pytest.raises(FairweatherError, match=r"other settings \(detector was"):
        tune(tmp_path / "whole", *given, epochs=3, detector="other")


def test_two_processes_tune_as_one_does(data, tmp_path):
    given = ["--frames", data / "few", "--clear", data / "clear", "--most-clear", 6]
    given += ["--init", data / "start.safetensors"]
    tune(tmp_path / "one", *given)
    launch = ["--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launch += ["--local-addr", "127.0.0.1", "-m", "training.tune"]
    printed = succeeds(command("torch.distributed.run", *launch, *options(tmp_path / "two", *given)))
    assert printed.count("against CLAHE") == 1
    start = weights(data / "start.safetensors")
    one, two = (weights(tmp_path / name / "last.safetensors") - start for name in ("one", "two"))
    assert (one - two).norm() < 0.05 * one.norm()  # Only the order of their sums differs.


@pytest.mark.parametrize("name", ["two-stage", "aodnet"])
def test_other_networks_are_tuned_too(name, data, tmp_path):
    start = save(small(name), tmp_path / "start.safetensors")
    tune(tmp_path / "run", "--frames", data / "few", "--init", start)
    assert not torch.equal(weights(tmp_path / "run" / "last.safetensors"), weights(start))


@pytest.mark.parametrize(
    ("detector", "message"),
    [
        ("blind", "finds nothing in the clear frames"),
        ("detached", "no gradient passes"),
        ("after_nms", "gives only its chosen boxes"),
        ("function", "is a function. Tuning needs gradients"),
        ("model.onnx", "names no module"),
    ],
)
def test_a_detector_that_cannot_teach_is_refused(detector, message, data, tmp_path):
    with pytest.raises(FairweatherError, match=message):
        tune(tmp_path / "run", "--clear", data / "clear", detector=detector)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("files", "content", "message"),
    [
        ("03.xml", "<annotation>", "03.xml cannot be read"),
        ("*.xml", voc(("tram", (1, 1, 9, 9))), "They hold: tram"),
        ("05.xml", voc(), "held-out frames, at the end of each source, have no objects"),
    ],
)
def test_bad_boxes_are_refused(files, content, message, data, tmp_path):
    frames = shutil.copytree(data / "few", tmp_path / "set")
    for path in (frames / "boxes").glob(files):
        path.write_text(content)
    with pytest.raises(FairweatherError, match=message):
        tune(tmp_path / "run", "--frames", frames)


def test_frames_with_no_boxes_and_a_network_with_no_weights_are_refused(data, tmp_path):
    with pytest.raises(FairweatherError, match=r"found no boxes.*--clear"):
        tune(tmp_path, "--frames", data / "clear")
    with pytest.raises(FairweatherError, match="no weights to train"):
        tune(tmp_path, "--frames", data / "few", "--init", "dark-channel")


def test_the_enhancer_makes_the_same_change_at_twice_the_size():
    network, image = small("enhancer"), torch.rand(1, 3, 48, 640)
    with torch.no_grad():
        shrunk = torch.nn.functional.avg_pool2d(network(torch.nn.functional.interpolate(image, scale_factor=2)), 2)
        assert (shrunk - network(image)).abs().max() < 1e-5 < (shrunk - image).abs().mean()


def test_the_pages_commands(data, tmp_path, monkeypatch):
    """With a stand-in for the detector, and options that make them short."""
    monkeypatch.chdir(tmp_path)
    Path("my_detector.py").write_text("from tests.training.red_cars import model")
    write_recording(Path("sunny"), "bag", lambda index: {"/front/image_raw": message(road(index, CLEAR)[0])})
    shutil.copytree(data / "few", "labelled")
    shorter = {
        "training.tune": ["--detector-size", SIZE, "--crops", 64, "--epochs", 1],
        "export.build_engine": ["--size", SIZE, "--target", "cpu", "--gate-frames", 1],
    }
    lines = re.findall(r"^python -m (.*)", (ROOT / "docs" / "tuning.md").read_text(), re.M)
    for module, *arguments in map(shlex.split, lines[:3]):
        run_main(module, *arguments, *shorter[module])
    assert "my_detector.py:model, whose terms" in Path("tuned-bundle/manifest.json").read_text()
