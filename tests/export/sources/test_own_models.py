"""Models that the toolkit has never seen, as ONNX files and as modules."""

import warnings

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import export
import networks
import weather
from calibration.plan import read_plan
from export.passes.shorten_sorts import sorts
from export.writing.graph_files import load_graph
from networks import restore_frame
from networks.layers.common import ChannelNorm
from runtime import FairweatherError, ModelError, ParityError
from runtime.bundle.parity import psnr
from runtime.fit import restore_picture
from runtime.frames import Size
from runtime.live import LivePipeline
from runtime.restorer import Restorer
from tests.helpers import Function, halve_red, noise, red_halved, run_main, small, to_onnx

QUICK = {"size": "64x48", "target": "cpu", "gate_frames": 2}
ENGINE = {**QUICK, "target": "rtx3090", "tensorrt": "rtx"}


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.down = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.Hardswish())
        self.squeeze = nn.Linear(16, 16)
        self.up = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(16, 3, 3, padding=1))

    def forward(self, x):
        y = self.down(x)
        return x + 0.5 * self.up(y * self.squeeze(y.mean((2, 3))).sigmoid().view(x.shape[0], -1, 1, 1))


def restored(bundle, frame):
    with Restorer(bundle.path, "cpu") as restore:
        return restore(frame)


@pytest.mark.parametrize(
    ("dynamo", "opset", "dynamic"),
    [(False, 9, False), (False, 11, True), (False, 17, True), (True, 18, True), (True, 22, False)],
)
def test_an_onnx_file_of_any_exporter_and_opset(dynamo, opset, dynamic, tmp_path):
    network = Denoiser().eval()
    path = to_onnx(network, tmp_path / "my model.ONNX", dynamo=dynamo, opset=opset, dynamic=dynamic)
    size = Size(40, 30) if dynamic else Size(64, 48)
    bundle = export.build_bundle(path, tmp_path / "b", **{**ENGINE, "size": [size] * dynamic})
    assert bundle.manifest.graphs[0].size == size and bundle.manifest.graphs[0].engines
    assert psnr(restored(bundle, noise(size)), restore_frame(network, noise(size))) > 50
    assert '"up.1/Conv"' in (bundle.path / "plan.json").read_text()


@pytest.mark.parametrize(
    ("name", "layer"), [("histoformer", "encoder.0.0.attention.qkv"), ("dehazeformer", "stages.1.1.qk")]
)
def test_a_whole_network_from_the_torchscript_exporter(name, layer, tmp_path):
    """Its paddings and windows are computed from shapes, in long chains that must all be folded."""
    path = to_onnx(small(name), tmp_path / "a.onnx", opset=13, dynamic=name == "dehazeformer")
    bundle = export.build_bundle(path, tmp_path / "b", **{**ENGINE, "gate_frames": 1})
    assert bundle.manifest.graphs[0].engines and f"{layer}/Conv" in read_plan(bundle.path / "plan.json").layers


def test_external_data_is_read_and_a_change_in_it_is_seen(tmp_path):
    model = onnx.load(to_onnx(halve_red(), tmp_path / "a.onnx"))
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="a.data", size_threshold=0)
    options = ["--out", tmp_path / "b", "--target", "cpu", "--gate-frames", 1]
    assert "64x48 passed" in run_main("export.build_engine", tmp_path / "a.onnx", *options)
    (tmp_path / "a.data").write_bytes(np.eye(3, dtype=np.float32).tobytes())
    bundle = export.build_bundle(tmp_path / "a.onnx", tmp_path / "b", target="cpu", gate_frames=1)
    np.testing.assert_array_equal(restored(bundle, noise()), noise())
    (tmp_path / "a.data").unlink()
    with pytest.raises(ModelError, match=r"external data.*a\.data"):
        export.build_bundle(tmp_path / "a.onnx", tmp_path / "b", **QUICK)


def test_an_fp16_file_is_taken_in_fp32(tmp_path):
    path = to_onnx(halve_red().half(), tmp_path / "a.onnx", example=torch.rand(1, 3, 48, 64).half())
    np.testing.assert_array_equal(
        restored(export.build_bundle(path, tmp_path / "b", **QUICK), noise()), red_halved(noise())
    )


@pytest.mark.parametrize("as_file", [False, True])
def test_range_order_and_multiple(as_file, tmp_path):
    """In [-1, 1] and BGR, it halves red; and it takes only sides that 8 divides."""

    def function(x):
        gain = torch.tensor([1, 1, 0.5]).view(1, 3, 1, 1)
        return (x + 1) * gain - 1 + 0 * F.interpolate(F.avg_pool2d(x, 8), scale_factor=8)

    model = to_onnx(Function(function), tmp_path / "a.onnx", dynamic=True) if as_file else Function(function)
    options, frame = {**QUICK, "size": "21x13", "value_range": (-1, 1), "channel_order": "bgr"}, noise(Size(21, 13))
    bundle = export.build_bundle(model, tmp_path / "b", size_multiple=8, **options)
    np.testing.assert_array_equal(restored(bundle, frame), red_halved(frame))
    with pytest.raises(ModelError, match="--size-multiple"):
        export.build_bundle(model, tmp_path / "c", **options)


def test_a_result_that_is_twice_the_size(tmp_path):
    network = Function(lambda x, layer: F.interpolate(layer(x), scale_factor=2), halve_red().layers[0])
    options = {**ENGINE, "size": "21x13", "size_multiple": 4, "precision": "int8", "max_loss": 3}
    bundle = export.build_bundle(to_onnx(network, tmp_path / "a.onnx", dynamic=True), tmp_path / "b", **options)
    frame = noise(Size(21, 13))
    assert bundle.manifest.scale == 2
    assert bundle.manifest.graphs[0].goldens[1].objects[0][2:] == (8, 8)
    with Restorer(bundle.path, "cpu") as restore, LivePipeline(restore, deadline=1e-9) as live:
        result = restore(frame, out=np.empty((26, 42, 3), np.uint8))
        np.testing.assert_allclose(result, red_halved(frame).repeat(2, 0).repeat(2, 1), atol=2)
        assert restore_picture(restore, frame[:10, :20], "pad").shape == (20, 40, 3)
        assert restore_picture(restore, noise(), "resize").shape == (96, 128, 3)
        live.submit(frame)
        late = live.get()
        assert late.status == "late" and late.frame.shape == (26, 42, 3)


def test_int8_for_a_file_of_one_size_larger_than_the_searchs_crops(tmp_path):
    path = to_onnx(Denoiser(), tmp_path / "a.onnx", example=torch.rand(1, 3, 64, 272))
    assert export.build_bundle(path, tmp_path / "b", target="cpu", precision="int8").manifest.int8_share > 0.9
    with pytest.raises(ModelError, match="takes only 272x64, not 64x48"):
        export.build_bundle(path, tmp_path / "c", **QUICK)


def every_kind_of_sort(x):
    flat = x.flatten(2)
    values, order = flat.sort(dim=2, descending=True)
    back = (values * torch.linspace(1, 0.8, flat.shape[2])).gather(2, order.argsort(dim=2))
    darkest = flat.transpose(1, 2).topk(4000, dim=1, largest=False).values.mean(1)[..., None, None]
    return back.view_as(x) - 0.1 * darkest + 0.05 * x.sort(dim=1).values


@pytest.mark.parametrize("dynamo", [None, False, True])
def test_long_sorts_of_every_kind_build_and_have_a_floor(dynamo, tmp_path):
    model = Function(every_kind_of_sort)
    if dynamo is not None:
        model = to_onnx(model, tmp_path / "a.onnx", example=torch.rand(1, 3, 60, 80), dynamo=dynamo)
    (graph,) = export.build_bundle(model, tmp_path / "b", **{**ENGINE, "size": "80x60"}).manifest.graphs
    assert graph.engines and 30 < graph.goldens[0].floor["psnr"] < 80


@pytest.mark.parametrize("as_file", [False, True])
def test_a_stable_sort_is_honoured(as_file, tmp_path):
    def ranks(x):
        order = (x * 4).floor().flatten(2).argsort(dim=2, **{} if as_file else {"stable": True})
        return torch.zeros_like(x).flatten(2).scatter(2, order, torch.linspace(0, 1, 4800).expand(1, 3, -1)).view_as(x)

    model = Function(ranks)
    model = to_onnx(model, tmp_path / "a.onnx", example=torch.rand(1, 3, 60, 80)) if as_file else model
    options = {**ENGINE, "size": "80x60", "precision": "fp32", "stable_sorts": as_file}
    bundle, frame = export.build_bundle(model, tmp_path / "b", **options), noise(Size(80, 60))
    expected = np.argsort(np.argsort((frame / 255 * 4).astype(int).reshape(-1, 3), 0, kind="stable"), 0) / 4799 * 255
    np.testing.assert_allclose(restored(bundle, frame).reshape(-1, 3), expected, atol=0.51)
    assert any(node.inputs[0].dtype.name == "INT64" for node in sorts(load_graph(bundle.path / "80x60.onnx")))


def test_a_module_is_left_as_it_was_and_never_mistaken_for_another(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        layer = nn.utils.weight_norm(halve_red().layers[0])
    for gain in (1, 0.5):
        network = Function(lambda x, layer, drop, gain=gain: gain * drop(layer(x)), layer, nn.Dropout()).double()
        bundle = export.build_bundle(nn.DataParallel(network), tmp_path / "b", **QUICK)
        np.testing.assert_allclose(restored(bundle, noise()), gain * red_halved(noise()), atol=0.51)
    assert network.training and layer.weight_v.dtype == torch.float64


def test_all_that_tensorrt_would_refuse_is_named_before_the_reference_runs(tmp_path, monkeypatch):
    smooth = Function(
        lambda x: F.interpolate(x, x.shape[2:], mode="bilinear", antialias=True) + 0 * x[..., :3, :3].det().sum()
    )
    network = Function(
        lambda x, pool, smooth: smooth(pool(F.pad(x, (1, 1, 1, 1)))), nn.MaxPool2d(2, 1, dilation=2), smooth
    )
    assert export.build_bundle(network, tmp_path / "cpu", **QUICK).manifest.graphs
    monkeypatch.delattr("export.parity.reference.Reference.answer")
    with pytest.raises(ModelError, match="TensorRT would refuse") as refused:
        export.build_bundle(network, tmp_path / "b", **ENGINE)
    assert all(name in str(refused.value) for name in ("layers.0/MaxPool", "layers.1/Resize", "layers.1/Det"))


def test_the_first_block_that_diverges_is_named(tmp_path):
    faulty = Function(lambda x: x * (0.9 if torch.compiler.is_exporting() else 0.8))
    network = nn.Sequential(halve_red(), nn.Sequential(halve_red(), faulty), halve_red())
    with pytest.raises(ParityError, match=r"first block that diverges is 1\.1, by 12\.5%"):
        export.build_bundle(network, tmp_path / "b", **QUICK)


def test_a_norm_whose_weights_are_folded_away_is_not_taken_for_the_fault(tmp_path):
    norm, faulty = ChannelNorm(3), Function(lambda x: x * (0.2 if torch.compiler.is_exporting() else 0.1))
    nn.init.constant_(norm.bias, 2)
    with pytest.raises(ParityError, match=r"first block that diverges is 2,"):
        export.build_bundle(nn.Sequential(norm, halve_red(), faulty), tmp_path / "b", **QUICK)


@pytest.mark.parametrize("as_file", [False, True])
def test_a_block_that_fp16_cannot_hold_stays_in_fp32(as_file, tmp_path, caplog):
    network = nn.Sequential(halve_red(), Function(lambda x: (x + 1000) * 2 - 2000), halve_red())
    model = to_onnx(network, tmp_path / "a.onnx") if as_file else network
    bundle = export.build_bundle(model, tmp_path / "b", precision="fp16", **QUICK)
    plan = read_plan(bundle.path / "plan.json")
    assert "Keeping 1 in FP32" in caplog.text and (plan.named("fp32"), len(plan.named("fp16"))) == (["1/*"], 2)
    rebuilt = export.build_bundle(model, tmp_path / "c", plan=bundle.path / "plan.json", **QUICK)
    assert rebuilt.manifest.precision == "fp16"


def test_a_result_that_suggests_the_wrong_range_is_pointed_out(tmp_path, caplog):
    export.build_bundle(Function(lambda x: x + 10), tmp_path / "b", value_range=(0, 255), **QUICK)
    assert "Is --value-range right" not in caplog.text
    export.build_bundle(Function(lambda x: x + 10), tmp_path / "b", **QUICK)
    assert "Is --value-range right" in caplog.text


@pytest.mark.parametrize(
    ("function", "example", "cause"),
    [
        (lambda x: x + 1, (4, 3, 48, 64), "must take one picture"),
        (lambda x: x[..., 2:-2, 2:-2], (1, 3, 48, 64), r"into \[1, 3, 44, 60\]"),
        (lambda x: x + x[x > 0.5].mean(), (1, 3, 48, 64), "static shapes.*\n.*NonZero"),
    ],
)
def test_a_file_that_is_not_picture_to_picture(function, example, cause, tmp_path):
    path = to_onnx(Function(function), tmp_path / "a.onnx", example=torch.rand(example))
    with pytest.raises(ModelError, match=cause):
        export.build_bundle(path, tmp_path / "b", **QUICK)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_file_that_is_not_onnx(content, tmp_path):
    (tmp_path / "a.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=r"a\.onnx"):
        export.build_bundle(tmp_path / "a.onnx", tmp_path / "b")


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("starter", {"value_range": (0, 255)}, "has its own range"),
        (nn.Identity(), {"value_range": (1, 0)}, "from black up to white"),
        (nn.Identity(), {"precision": "fp8"}, "--precision: invalid choice"),
        (nn.Identity(), {"work_size": "720p"}, "must be smaller than the frame"),
        (Function(lambda x: x if x.mean() > 0.5 else 1 - x), {}, "PyTorch cannot export it"),
    ],
)
def test_mistakes_are_named(model, options, cause, tmp_path):
    with pytest.raises(FairweatherError, match=cause):
        export.build_bundle(model, tmp_path / "b", **QUICK, **options)


def test_the_dark_channel_prior_builds_too(tmp_path):
    assert export.build_bundle("dark-channel", tmp_path / "b", **ENGINE).manifest.graphs[0].engines


@pytest.mark.parametrize("work", ["32x24", "27x19"])
def test_a_work_size_keeps_the_frames_detail(work, tmp_path):
    """A gain and an offset are all that the guided filter fits, so it carries them over whole."""
    network = Function(lambda x, layer: layer(x) + 0.1, halve_red().layers[0])
    bundle = export.build_bundle(network, tmp_path / "b", work_size=work, **ENGINE)
    # So no pixel may differ by more than the one level that rounding explains.
    np.testing.assert_allclose(restored(bundle, noise()).astype(int), restore_frame(network, noise()), atol=1)
    (layer,) = (node for node in load_graph(bundle.path / "64x48.onnx").graph if node.op_type == "Conv")
    assert (layer.name, "{3}x{2}".format(*layer.inputs[0].shape)) == ("layers.0/Conv", work)


def test_a_work_size_reports_its_cost(tmp_path):
    torch.save(small("compact").state_dict(), tmp_path / "a.pth")
    options = ["--size", "64x48", "--work-size", "32x24", "--target", "cpu", "--gate-frames", 2]
    printed = run_main("export.build_engine", tmp_path / "a.pth", "--out", tmp_path / "b", *options)
    with Restorer(tmp_path / "b", "cpu") as restore:
        (cost,) = restore.bundle.manifest.work_size.costs
        fog = np.load(tmp_path / "b" / "64x48.goldens.npz")["frames"][0]
        assert cost.psnr == pytest.approx(psnr(restore(fog), restore_frame(small("compact"), fog)), abs=0.5)
    assert f"64x48 fog: {cost.psnr:.2f} dB apart" in printed


def test_the_sky_keeps_its_haze_under_the_segmented_prior_which_builds(tmp_path):
    frame = weather.ordinary_scenes(160, 120)[0].frame.copy()
    frame[:50] = np.linspace(225, 195, 50)[:, None, None]
    plain = restore_frame(networks.load("dark-channel"), frame)
    segmented = restore_frame(networks.load("dark-channel-sky"), frame)
    assert psnr(segmented[:30], frame[:30]) > psnr(plain[:30], frame[:30]) + 10
    assert segmented[90:].std() > 1.3 * frame[90:].std()
    assert export.build_bundle("dark-channel-sky", tmp_path / "b", **ENGINE).manifest.graphs[0].engines
