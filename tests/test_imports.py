import ast
import subprocess
import sys

import pytest

from tests.helpers import ROOT

OURS = {"runtime", "networks", "weather", "calibration", "export", "training", "benchmarks"}
MAY_IMPORT = {
    "runtime": set(),
    "networks": set(),
    "weather": set(),
    "calibration": {"runtime"},
    "export": {"runtime", "networks", "weather", "calibration"},
    "training": {"networks", "runtime", "weather"},
    "benchmarks": OURS,
}


def imported_by(package):
    names = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names.add(node.module)
    return {name.partition(".")[0] for name in names}


@pytest.mark.parametrize("package", sorted(OURS))
def test_a_package_imports_only_what_it_may(package):
    assert imported_by(package) & OURS <= MAY_IMPORT[package] | {package}


def test_the_runtime_needs_neither_torch_nor_onnx():
    assert not imported_by("runtime") & {"torch", "onnx", "onnx_ir", "onnxscript"}


def test_importing_the_runtime_loads_no_backend():
    loaded = subprocess.check_output([sys.executable, "-c", "import runtime, sys; print(*sys.modules)"], text=True)
    assert not {"onnxruntime", "tensorrt_rtx", "cuda.bindings", "av"} & set(loaded.split())
