import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch.nn.functional as F
from torch import nn

from export.engines.builder import run_builder
from export.engines.finishing import finish_bundle
from export.engines.targets import choose_toolchain
from runtime import BackendError
from runtime.backends import devices
from runtime.bundle.folder import Bundle
from runtime.errors import ParityError
from tests.helpers import Function, build_module, command, refusal, run_main, snapshot, succeeds


def machine(monkeypatch, capabilities, **versions):
    gpus = [devices.Gpu(i, "GPU", capability, "13.0", "", 16) for i, capability in enumerate(capabilities)]
    monkeypatch.setattr(devices, "find_gpus", lambda: gpus)
    monkeypatch.setattr(
        devices, "import_tensorrt", lambda f: versions.get(f) and SimpleNamespace(__version__=versions[f])
    )


@pytest.fixture
def bundle(red_halver, tmp_path):
    return shutil.copytree(red_halver(target="orin"), tmp_path / "bundle")


@pytest.fixture
def board(monkeypatch, tmp_path):
    def with_version(version):
        machine(monkeypatch, ["8.7"], classic=version)
        (tmp_path / "site").mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("classic_double.py"), tmp_path / "site" / "tensorrt.py")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
        monkeypatch.setenv("DOUBLE_VERSION", version)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return with_version


def test_a_bundle_is_finished_without_torch_or_onnx(bundle, tmp_path):
    # Every Python process that starts with this path, the builder's own too, is left unable to import them.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['torch', 'onnx', 'onnx_ir', 'onnxruntime']))\n"
        f"print(*sys.orig_argv, file=open({str(tmp_path / 'started')!r}, 'a'))\n"
    )
    succeeds(command("export.build_engine", bundle, "--target", "rtx3090", path=[tmp_path]))
    assert "export.child_process" in (tmp_path / "started").read_text()
    (engine,) = Bundle(bundle).manifest.graphs[0].engines
    assert Bundle(bundle).file(engine.file).stat().st_size > 1000


def test_a_boards_engine_is_not_built_on_a_desktop(bundle):
    assert "run this command on the board" in refusal(command("export.build_engine", bundle))


@pytest.mark.parametrize(("version", "flags", "aux"), [("10.3.0", [], True), ("11.4.1", ["STRICT_NANS"], False)])
def test_the_classic_builders_calls(version, flags, aux, bundle, board, tmp_path):
    board(version)
    run_builder(bundle / "64x48.onnx", tmp_path / "a.engine", choose_toolchain("orin", None), aux_streams=aux)
    # The double's engine is its record of the calls, so this also shows that the file is the engine, byte for byte.
    record = {"strongly_typed": True, "flags": flags, "outputs": ["restored", "finite"], "device": "0", "aux": aux}
    assert (tmp_path / "a.engine").read_bytes() == json.dumps(record).encode()


def test_a_builder_that_aborts_leaves_the_bundle_as_it_was(bundle, board, monkeypatch):
    board("10.3.0")
    monkeypatch.setenv("DOUBLE_FAILS", "1")
    before = snapshot(bundle)
    with pytest.raises(ParityError, match=r"(?s)no engine passes.*could not build 64x48"):
        finish_bundle(bundle)
    assert snapshot(bundle) == before


def test_a_truncated_engine_is_built_again(bundle):
    finish_bundle(bundle, "rtx3090", "rtx")
    engine = next(bundle.glob("*.engine"))
    engine.write_bytes(b"")
    assert "Built" in finish_bundle(bundle, "rtx3090", "rtx") and Bundle(bundle).is_intact(engine.name)
    assert "Up to date" in finish_bundle(bundle, "rtx3090", "rtx")


@pytest.mark.parametrize("is_recorded", [True, False], ids=["format 3", "format 2"])
def test_a_bundle_for_the_cpu_gets_no_engine_that_the_classic_rules_forbid(is_recorded, tmp_path):
    network = Function(lambda x, pool: pool(F.pad(x, (1, 1, 1, 1))), nn.MaxPool2d(2, 1, dilation=2))
    path = build_module(network, tmp_path / "b").path
    if not is_recorded:
        manifest = json.loads((path / "manifest.json").read_text())
        del manifest["tensorrt_faults"], manifest["seal"]
        (path / "manifest.json").write_text(json.dumps({**manifest, "format": 2}))
    with pytest.raises(BackendError, match=r"built for the CPU.*pooling cannot be dilated"):
        run_main("export.build_engine", path, "--target", "rtx3090")


@pytest.mark.parametrize(
    ("capabilities", "target", "asked", "expected"),
    [
        ([], "rtx3090", None, ("rtx", "8.6", None)),
        (["8.9"], "rtx3090", None, ("rtx", "8.6", None)),
        (["8.9", "8.6"], "rtx3090", None, ("classic", "8.6", 1)),
        (["8.6"], "rtx3090", "rtx", ("rtx", "8.6", 0)),
        (["8.9"], "local", None, ("classic", "8.9", 0)),
        (["11.0"], "thor", None, ("classic", "11.0", 0)),
        (["8.6"], "orin", None, None),
    ],
)
def test_the_tensorrt_that_can_build_here_is_chosen(capabilities, target, asked, expected, monkeypatch):
    machine(monkeypatch, capabilities, classic="10.16", rtx="1.7")
    chosen = choose_toolchain(target, asked)
    assert (chosen and (chosen.flavour, chosen.compute_capability, chosen.gpu and chosen.gpu.index)) == expected


@pytest.mark.parametrize(
    ("target", "asked", "cause"),
    [
        ("rtx3090", "classic", "no such GPU"),
        ("orin", "rtx", "does not run on orin"),
        ("rtx3090", None, r"fairweather\[rtx\]"),
    ],
)
def test_what_cannot_build_here_is_refused(target, asked, cause, monkeypatch):
    machine(monkeypatch, [], classic="10.16")
    with pytest.raises(BackendError, match=cause):
        choose_toolchain(target, asked)
