import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.helpers import ROOT

MAY_IMPORT = {
    "runtime": set(),
    "networks": set(),
    "weather": set(),
    "onnx_graphs": {"runtime"},
    "calibration": {"runtime", "onnx_graphs"},
    "export": {"runtime", "networks", "weather", "onnx_graphs", "calibration"},
    "detection": {"runtime", "weather"},
    "training": {"networks", "runtime", "weather", "export", "detection"},
}
OURS = {*MAY_IMPORT, "benchmarks"}
MAY_IMPORT["benchmarks"] = OURS
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in OURS
    for path in (ROOT / package).rglob("*.py")
}


def imports_of(module):
    """Late imports, and those for annotations alone, count too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def packages_imported_by(folder):
    return {name.partition(".")[0] for x in MODULES if f"{x}.".startswith(f"{folder}.") for name in imports_of(x)}


@pytest.mark.parametrize("package", sorted(OURS))
def test_a_package_imports_only_what_it_may(package):
    assert packages_imported_by(package) & OURS <= MAY_IMPORT[package] | {package}


@pytest.mark.parametrize("folder", ["runtime", "export.engines"])
def test_what_runs_on_a_board_needs_neither_torch_nor_onnx(folder):
    assert not packages_imported_by(folder) & {"torch", "onnx", "onnx_ir", "onnxscript"}


@pytest.mark.parametrize("depth", [2, 3], ids=["folders", "modules"])
def test_the_imports_have_no_cycle(depth):
    needs = defaultdict(set)
    for module in MODULES:
        for name in set(imports_of(module)) & set(MODULES):
            importer, imported = (".".join(x.split(".")[:depth]) for x in (module, name))
            needs[importer] |= {imported} - {importer}
    assert len(list(TopologicalSorter(needs).static_order())) > 50  # It raises on a cycle, and names it.


def test_importing_the_runtime_loads_no_backend_and_no_media():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "from runtime import *; import sys; print(*sys.modules)"], text=True
    )
    assert not {"onnxruntime", "tensorrt_rtx", "cuda.bindings", "av", "runtime.media"} & set(loaded.split())


@pytest.mark.parametrize("folder", ["runtime.live", "runtime.ros2"])
def test_the_vehicles_path_imports_no_media(folder):
    reached, waiting = set(), [name for name in MODULES if name.startswith(folder)]
    while waiting:
        module = waiting.pop()
        reached.add(module)
        waiting += set(imports_of(module)) & set(MODULES) - reached
    assert "runtime.restorer" in reached and not [name for name in reached if name.startswith("runtime.media")]
