import json
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import tensorrt_rtx

from benchmarks.gpu import engines, one_convolution
from benchmarks.gpu.checks import Check, all_checks, run_check
from runtime.backends import devices
from tests.helpers import ROOT, snapshot
from tests.stand_ins import like


@pytest.mark.skipif(not devices.find_gpus(), reason="there is no GPU")
@pytest.mark.parametrize("check", all_checks(), ids=lambda check: check.name)
def test_on_a_real_gpu(check):
    found = run_check(check, 600)
    if found["status"] == "skipped":
        pytest.skip(found["detail"])
    assert found["status"] == "passed", found["detail"]


@pytest.mark.parametrize(
    ("function", "arguments", "needs", "status", "detail"),
    [
        ("string:capwords", ("a b",), ("json",), "passed", "A B"),
        ("json:loads", ("{",), (), "failed", "JSONDecodeError"),
        ("os:abort", (), (), "failed", "status -6"),
        ("signal:pause", (), (), "skipped", "stopped unfinished"),
        ("os:abort", (), ("no_such.module",), "skipped", "not installed: no_such.module"),
    ],
)
def test_a_check_that_fails_crashes_or_hangs_costs_only_its_own_row(function, arguments, needs, status, detail):
    found = run_check(Check("a check", function, needs, arguments), 2 if function == "signal:pause" else 60)
    assert found["status"] == status and detail in found.get("detail", found.get("figures"))


def test_the_cuda_checks_and_the_forms_need_only_pytorch_numpy_and_the_bindings():
    absent = [
        "pydantic",
        "PIL",
        "tqdm",
        "onnx",
        "onnx_ir",
        "onnxscript",
        "onnxruntime",
        "safetensors",
        "pytest",
        "scipy",
    ]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
        "import benchmarks.gpu_check, benchmarks.gpu.cuda_code\n"
        "from benchmarks.gpu.forms import half_form, networks, torch\n"
        "image = torch.rand(1, 3, 32, 32).half()\n"
        "print(list(half_form(networks.PRESETS['aodnet']().eval(), image)(image).shape))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[1, 3, 32, 32]\n"


def test_with_no_gpu_the_script_says_what_it_skipped_and_does_not_claim_success(tmp_path):
    (tmp_path / "benchmarks.py").write_text("raise SystemExit('the wrong module')")
    environment = {**os.environ, "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        [ROOT / "scripts" / "check-gpu"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1 and "nothing could be checked" in result.stderr
    report = json.loads((tmp_path / "gpu-report.json").read_text())
    assert report["checks"] == {x.name: {"status": "skipped", "detail": "there is no NVIDIA GPU"} for x in all_checks()}


@pytest.mark.skipif(bool(devices.find_gpus()), reason="there is a GPU")
def test_tensorrt_rtx_is_asked_and_its_refusal_is_reported_in_its_own_words():
    (attempt,) = (check for check in all_checks() if "one convolution" in check.name)
    engine_check = Check("engines", "benchmarks.gpu.engines:choose_and_verify", (), ("rtx", ""))
    for found in (run_check(attempt, 60), run_check(engine_check, 60)):
        assert found["status"] == "skipped"
        assert re.match(r"TensorRT-RTX [\d.]+ refuses to build here: IBuilder::.*Error Code", found["detail"])


@pytest.mark.parametrize(("gain", "is_right"), [(2, True), (1, False)])
def test_the_convolution_must_give_its_result(gain, is_right, gpu, monkeypatch):
    @like(tensorrt_rtx.IExecutionContext)
    class Context:
        def set_tensor_address(self, name, address):
            maps[name] = gpu.driver.memory[address].view(np.float32)

        def execute_async_v3(self, stream):
            gpu.driver.enqueue(stream, lambda: np.copyto(maps["result"], gain * maps["image"] + 1))
            return True

    maps, engine = {}, SimpleNamespace(create_execution_context=Context)
    library = gpu.tensorrts["rtx"]
    library.ILogger = tensorrt_rtx.ILogger
    library.Runtime = lambda logger: SimpleNamespace(deserialize_cuda_engine=lambda plan: engine)
    monkeypatch.setattr(one_convolution, "_build", lambda *_: b"plan")
    with nullcontext() if is_right else pytest.raises(AssertionError):
        assert one_convolution.try_rtx()["errors_logged"] == []


def test_the_engine_check_chooses_and_verifies_on_a_copy(building_gpu, red_halver):
    bundle = red_halver(target="orin")
    before = snapshot(bundle)
    found = json.loads(json.dumps(engines.choose_and_verify("classic", str(bundle))))
    assert any("(chosen)" in line for line in found["choice"]) and found["backend"]["name"] == "tensorrt"
    assert snapshot(bundle) == before
    assert all(golden["room_db"] > 0 for golden in found["sizes"]["64x48"]["goldens"])
