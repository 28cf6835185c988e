import errno
import json
import logging
import re
import signal
import stat
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import networks
import weather
from calibration.plan import read_plan
from export.build import build
from export.engines.finishing import finish_bundle
from export.forms.tone_curve import Lookup
from export.parity import gate
from export.parity.reference import Reference
from export.passes.classic_rules import tensorrt_faults
from export.request.request import Request
from export.writing import staging
from export.writing.graph_files import load_graph
from export.writing.summary import summarise
from networks.layers.common import ChannelNorm
from networks.layers.histogram_attention import HistogramAttention
from runtime import BundleError, FairweatherError, ParityError
from runtime.bundle.choices import EXACT, LEAN, THOROUGH
from runtime.bundle.folder import Bundle
from runtime.bundle.goldens import load_goldens
from runtime.bundle.parity import psnr
from runtime.frames import Size
from runtime.media.images import write_image
from runtime.restorer import Restorer
from tests.helpers import (
    ROOT,
    SMALL,
    SMALL_NETWORKS,
    Function,
    build_module,
    command,
    halve_red,
    noise,
    refusal,
    run_main,
    save,
    small,
    snapshot,
    succeeds,
)

RTX = {"target": "rtx3090", "tensorrt": "rtx"}


def quick(checkpoint, out, **options):
    return build(Request(out, checkpoint, **{"sizes": (SMALL,), "target": "cpu", "gate_frames": 1, **options})).bundle


@pytest.fixture
def checkpoint(tmp_path):
    return save(small("compact"), tmp_path / "weights.safetensors")


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_every_network_builds_an_fp16_engine(name, tmp_path):
    bundle = quick(save(small(name), tmp_path / "a.safetensors"), tmp_path / "b", sizes=(Size(70, 50),), **RTX)
    (graph,) = bundle.manifest.graphs
    (engine,) = graph.engines
    assert (bundle.manifest.precision, engine.tensorrt, engine.compute_capability) == ("fp16", "rtx", "8.6")
    assert "-rtx-" in engine.file
    onnx.checker.check_model(bundle.file(graph.onnx), full_check=True)
    model = onnx.load(bundle.file(graph.onnx))
    assert {node.domain for node in model.graph.node} == {""}
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in model.graph.initializer}
    assert str(ROOT).encode() not in bundle.file(graph.onnx).read_bytes()
    for path in bundle.path.glob("*.onnx"):
        assert tensorrt_faults(load_graph(path), for_board=True) == []


def attention_network():
    torch.manual_seed(0)
    block = HistogramAttention(3, 1)
    block.qkv.weight.data *= 4
    return Function(lambda x, block: x + 0.3 * block(x), block)


LARGE = {"sizes": (Size(131, 127),), "gate_frames": 1}


@pytest.mark.parametrize(("asked", "taken"), [("auto", "sampled"), ("exact", "exact")])
def test_both_lowerings_build(asked, taken, tmp_path):
    manifest = build_module(attention_network(), tmp_path / "b", sort=asked, **LARGE, **RTX).manifest
    assert (manifest.sort, manifest.lowering) == (taken, LEAN if taken == "sampled" else EXACT) and manifest.graphs[
        0
    ].engines


def test_a_failing_sampled_lowering_gives_way_only_under_auto(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Lookup, "forward", lambda self, v, start, *_: v.flatten(2) + start + 3)
    with pytest.raises(ParityError, match=r"sampled graph fails the parity gate: frame 'fog': PSNR is [\d.]+ dB"):
        build_module(attention_network(), tmp_path / "b", sort="sampled", **LARGE)
    assert list(tmp_path.iterdir()) == []
    assert build_module(attention_network(), tmp_path / "b", **LARGE).manifest.sort == "exact"
    assert "Taking thorough samples" in caplog.text and "Taking the exact lowering" in caplog.text


def test_one_frame_that_the_gate_cannot_see_on_is_not_counted_and_takes_the_exact_lowering(tmp_path, monkeypatch):
    answer, fog = Reference.answer, weather.ordinary_scenes(131, 127)[0].frame

    def chaotic_in_fog(self, frame, objects, is_built_in):
        restored, floor = answer(self, frame, objects)
        return restored, {**floor, "psnr": 22.0} if np.array_equal(frame, fog) else floor

    monkeypatch.setattr(Reference, "answer", chaotic_in_fog)
    bundle = build_module(attention_network(), tmp_path / "b", **{**LARGE, "gate_frames": 4})
    assert bundle.manifest.sort == "exact" and "on 4 frames, on a CPU; 1 of them too chaotic" in summarise(bundle)
    assert "on 3 of 4 stored frames" in run_main("runtime.verify", bundle.path, "--backend", "cpu")


@pytest.mark.parametrize("gain", [1, 0.12], ids=["a floor under 25 dB", "a mirror image would pass"])
def test_a_model_that_the_gate_cannot_see_is_refused(gain, tmp_path):
    """Each pixel gets a random value by its rank among many ties."""
    values = torch.rand(1, 3, 64 * 48, generator=torch.Generator().manual_seed(0))

    def by_rank(x):
        return 0.4 + gain * values.scatter(2, (4 * x).floor().flatten(2).argsort(2), values).view_as(x)

    with pytest.raises(ParityError, match=r"no graph of this model can be proved.* ([\d.]+) dB from itself") as refused:
        build_module(Function(by_rank), tmp_path / "b")
    assert (float(re.search(r"([\d.]+) dB", str(refused.value))[1]) < 25) == (gain == 1) and not list(
        tmp_path.iterdir()
    )


def test_hard_frames_pass_and_leave_the_next_frame_alone(checkpoint, tmp_path):
    bundle = quick(checkpoint, tmp_path / "b", precision="fp16", gate_frames=10)
    goldens = json.loads((bundle.path / "manifest.json").read_text())["graphs"][0]["goldens"]
    assert {"black", "white", "flat", "night"} < {golden["name"] for golden in goldens}
    with Restorer(bundle.path, "cpu") as restore, np.load(bundle.path / "64x48.goldens.npz") as stored:
        for golden, frame, reference in zip(goldens, stored["frames"], stored["references"], strict=True):
            np.testing.assert_array_equal(reference, networks.restore_frame(networks.load(checkpoint), frame))
            assert golden["budget"]["psnr"] == pytest.approx(min(golden["floor"]["psnr"] - 1, 49))
            assert psnr(restore(frame), reference) >= golden["budget"]["psnr"]
    with Restorer(bundle.path, "cpu") as restore:
        before = restore(noise())
        for scene in weather.hard_scenes(noise()):
            restore(scene.frame)
        np.testing.assert_array_equal(restore(noise()), before)
    assert psnr(before, networks.restore_frame(networks.load(checkpoint), noise())) > 45


@pytest.mark.parametrize("count", [0, -1, 11])
def test_there_is_no_build_without_the_gate(count, checkpoint, tmp_path):
    with pytest.raises(FairweatherError, match="--gate-frames must be from 1 to 10"):
        quick(checkpoint, tmp_path / "b", gate_frames=count)


def test_sizes_share_their_weights(checkpoint, tmp_path):
    one, two = (quick(checkpoint, tmp_path / str(n), sizes=(SMALL, Size(32, 32))[:n]) for n in (1, 2))
    assert (one.path / "weights.bin").read_bytes() == (two.path / "weights.bin").read_bytes() != b""


def test_weights_with_the_same_bytes_in_two_types_build(tmp_path):
    """512 zeros in FP16 are 256 zeros in FP32."""
    layers = nn.Sequential(nn.Conv2d(3, 256, 1), ChannelNorm(256), nn.Conv2d(256, 512, 1), nn.Conv2d(512, 3, 1))
    nn.init.zeros_(layers[2].bias)
    network = Function(lambda x, layers: x + 0.1 * layers(x), layers)
    assert build_module(network, tmp_path / "b", sizes=(Size(8, 8),), **RTX).manifest.graphs[0].engines


@pytest.mark.parametrize("keeps", [False, True])
def test_the_users_frames_gate_the_build_and_are_stored_only_if_they_ask(keeps, checkpoint, tmp_path, caplog):
    folder = tmp_path / "secret-site" / "secret-camera"
    folder.mkdir(parents=True)
    for index, size in enumerate([Size(40, 30), SMALL, SMALL]):
        write_image(folder / f"secret-{index}.png", noise(size, index))
    options = {"sizes": (), "frames": folder.parent, "gate_frames": 8, "work_size": Size(32, 24), "keep_frames": keeps}
    with caplog.at_level(logging.INFO):
        bundle = quick(checkpoint, tmp_path / "b", **options)
    (graph,) = bundle.manifest.graphs
    assert graph.size == SMALL and "1 of them are resized to 64x48" in caplog.text and "secret-2.png" in caplog.text
    assert (graph.proof.frames, graph.proof.own_frames) == (8 if keeps else 14, 6)
    assert not any(b"secret" in content for content in snapshot(bundle.path).values())
    stored, built_in = load_goldens(bundle, graph)[0], gate.gate_scenes(weather.ordinary_scenes(*SMALL), 8)
    assert np.array_equal(stored, [scene.frame for scene in built_in]) != keeps
    assert any(np.array_equal(frame, noise(seed=2)) for frame in stored) == keeps


def test_a_rebuild_and_a_new_engine_keep_the_permissions(checkpoint, tmp_path):
    out = tmp_path / "b"
    out.mkdir(0o700)
    assert stat.S_IMODE(quick(checkpoint, out).path.stat().st_mode) == 0o700
    for path in (out, *out.iterdir()):
        path.chmod(0o750 if path.is_dir() else 0o640)
    for step in (lambda: quick(checkpoint, out, sizes=(Size(32, 32),)), lambda: finish_bundle(out, "rtx3090", "rtx")):
        step()
        assert [stat.S_IMODE(x.stat().st_mode) for x in (out, *out.iterdir())] == [0o750] + [0o640] * len(snapshot(out))
    assert list(out.glob("*.engine"))


def test_a_bundle_carries_its_fallbacks_and_they_share_weights(tmp_path):
    torch.manual_seed(0)
    wide = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.Conv2d(32, 3, 3, padding=1))
    network = Function(lambda x, block, wide: block(x) + 0.1 * wide(x), attention_network(), wide)
    bundle = build_module(network, tmp_path / "b", target="orin", precision="int8", max_loss=5, **LARGE)
    candidates = bundle.manifest.candidates
    assert [(x.name, x.precision, x.lowering) for x in candidates.values()] == [
        ("int8", "int8", LEAN),
        ("fp16", "fp16", LEAN),
        ("careful", "fp32", THOROUGH.but(shuffles_ties=True)),
    ]
    int8, fp16, careful = (x.graphs[0] for x in candidates.values())
    assert int8.goldens[0].budget["psnr"] < fp16.goldens[0].budget["psnr"] == careful.goldens[0].budget["psnr"]
    assert int8.proof.emulated_frames == fp16.proof.emulated_frames == 1

    def places(graph):
        tensors = (value.const_value for value in ir.load(bundle.file(graph.onnx)).graph.initializers.values())
        return {tensor.offset for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}

    assert places(int8) & places(fp16)


def test_a_graph_with_no_room_for_fp16_accumulators_gets_more_fp32(tmp_path, caplog):
    """Summed in FP32 the large terms cancel exactly. Summed in FP16 they take the picture's low bits with them."""
    layer = nn.Conv2d(24, 3, 1, bias=False)
    layer.weight.data.zero_()
    layer.weight.data[:, :3, 0, 0], layer.weight.data[:, 8], layer.weight.data[:, 16] = torch.eye(3), 100, -100
    block = Function(lambda x, layer: layer(F.pad(x, (0, 0, 0, 0, 0, 21), value=1.0)), layer)
    network = nn.Sequential(block, Function(lambda x, conv: x + 0 * conv(x), nn.Conv2d(3, 3, 7, padding=3)))
    assert not read_plan(build_module(network, tmp_path / "a", precision="fp16").path / "plan.json").named("fp32")
    bundle = build_module(network, tmp_path / "b", target="orin")
    assert "too little room for a GPU" in caplog.text
    assert "0.layers.0/Conv" in read_plan(bundle.path / "plan.json").named("fp32")


def test_a_rebuild_is_reused_until_one_weight_changes(checkpoint, tmp_path):
    def engine():
        bundle = quick(checkpoint, tmp_path / "b", **RTX)
        path = bundle.file(bundle.manifest.graphs[0].engines[0].file)
        return path.stat().st_mtime_ns, path.read_bytes()

    first = engine()
    assert engine() == first
    network = networks.load(checkpoint)
    network.stem.weight.data[0, 0, 0, 0] += 0.5
    save(network, checkpoint)
    assert engine()[1] != first[1]


def test_a_damaged_bundle_is_rebuilt(checkpoint, tmp_path):
    (quick(checkpoint, tmp_path / "b").path / "weights.bin").write_bytes(b"")
    assert quick(checkpoint, tmp_path / "b").is_intact("weights.bin")


def test_a_full_disk_leaves_the_old_bundle(checkpoint, tmp_path, monkeypatch):
    before = snapshot(quick(checkpoint, tmp_path / "b").path)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("export.writing.records.write_manifest", full)
    with pytest.raises(OSError, match="No space"):
        quick(checkpoint, tmp_path / "b", precision="fp16")
    assert snapshot(tmp_path / "b") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "weights.safetensors"]


def test_a_killed_build_leaves_the_old_bundle_and_the_next_clears_up(checkpoint, tmp_path):
    before = snapshot(quick(checkpoint, tmp_path / "b").path)
    arguments = [checkpoint, "--out", tmp_path / "b", "--size", "32x32", "--tensorrt", "rtx", "--gate-frames", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "export.build_engine", *arguments], stderr=subprocess.PIPE, cwd=ROOT
    ) as run:
        next(line for line in run.stderr if b"Parity gate" in line)
        run.kill()
    assert run.returncode == -signal.SIGKILL and snapshot(tmp_path / "b") == before
    quick(checkpoint, tmp_path / "b", precision="fp16")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "weights.safetensors"]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_files_that_are_not_ours_survive_a_rebuild(can_exchange, checkpoint, tmp_path, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(staging, "_RENAME_EXCHANGE", -1)
    out = quick(checkpoint, tmp_path / "b").path
    (out / "notes").mkdir()
    (out / "notes" / "mine.txt").write_text("kept")
    assert quick(checkpoint, out, sizes=(Size(32, 32),)).manifest.graphs[0].size == (32, 32)
    assert (out / "notes" / "mine.txt").read_text() == "kept" and not (out / "64x48.onnx").exists()


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_a_folder_of_other_files_is_refused(name, checkpoint, tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / name).write_text("{}")
    with pytest.raises(BundleError, match=r"not a (bundle|valid manifest)"):
        quick(checkpoint, tmp_path / "b")
    assert [path.name for path in (tmp_path / "b").iterdir()] == [name]


def test_two_builds_cannot_share_a_destination(tmp_path):
    with staging.staged(tmp_path / "b"), pytest.raises(BundleError, match="another build"):
        build_module(halve_red(), tmp_path / "b")


def test_the_command_reports_what_it_chose(tmp_path):
    torch.save({"params": {}, "params_ema": small("compact").state_dict()}, tmp_path / "a.pth")
    options = ["--size", "64×48", "--gate-frames", "1", "--input-format", "BGR", "--target", "orin"]
    printed = succeeds(command("export.build_engine", tmp_path / "a.pth", "--out", tmp_path / "my bundle", *options))
    assert "FP16, exact lowering, bgr in, bgr out" in printed
    assert f"python -m export.build_engine '{tmp_path / 'my bundle'}'" in printed
    assert Bundle(tmp_path / "my bundle").manifest.checkpoint_key == "params_ema"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--size", "0x0"], "outside the limits"),
        (["--size", "100000x100000"], "outside the limits"),
        (["--size", "big"], "write WIDTHxHEIGHT"),
        (["--yuv-range", "full"], "need a YUV --input-format"),
        ([], "not installed: torch, onnx_ir; to install it, run: "),
    ],
)
def test_the_command_refuses_before_it_loads_anything(arguments, cause, tmp_path):
    result = command("export.build_engine", "--out", tmp_path / "b", *arguments, without=("torch", "onnx_ir"))
    assert cause in refusal(result)


def test_a_bad_checkpoint_writes_nothing(tmp_path):
    (tmp_path / "a.pth").write_bytes(b"<html>")
    assert "Known networks" in refusal(command("export.build_engine", tmp_path / "a.pth", "--out", tmp_path / "b"))
    assert [path.name for path in tmp_path.iterdir()] == ["a.pth"]
