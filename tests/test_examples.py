import re
import runpy
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest

from export.forms.tracing import trace
from runtime.bundle.formats import Formats
from runtime.media.images import read_image, write_image
from tests.helpers import ROOT, SMALL, Function, noise, red_halved
from tests.stand_ins import CudaArray
from tests.videos import write_video


def run_example(name, *arguments):
    runpy.run_path(ROOT / "examples" / name)["main"](*map(str, arguments))


def test_opencv_capture(gpu, red_halver, tmp_path, capsys):
    bundle = gpu.with_engine(red_halver(formats=Formats("bgr", "bgr")), tmp_path)
    run_example("opencv_capture.py", bundle, write_video(tmp_path / "a.mp4"))
    assert re.search(r"59 \w+ \(48, 64, 3\)\n.*submitted=60.* errors=0.*pending=0", capsys.readouterr().out)


def test_pycuda_stack(gpu, red_halver, tmp_path, monkeypatch):
    def to_gpu_async(array, stream):
        on_device = CudaArray(np.zeros_like(array))
        gpu.driver.enqueue(stream.handle, lambda: np.copyto(on_device.array, array))
        return on_device

    pycuda = ModuleType("pycuda")
    pycuda.driver = SimpleNamespace(Stream=lambda: SimpleNamespace(handle=7))
    pycuda.gpuarray = SimpleNamespace(to_gpu_async=to_gpu_async, empty_like=lambda x: CudaArray(np.empty_like(x.array)))
    monkeypatch.setitem(sys.modules, "pycuda", pycuda)
    monkeypatch.setitem(sys.modules, "pycuda.autoprimaryctx", ModuleType("autoprimaryctx"))
    write_image(tmp_path / "a.png", noise())
    run_example("pycuda_stack.py", gpu.with_engine(red_halver(), tmp_path), tmp_path / "a.png", tmp_path / "b.png")
    np.testing.assert_array_equal(read_image(tmp_path / "b.png"), red_halved(noise()))


def test_feed_detector(red_halver, tmp_path, capsys):
    ir.save(trace(Function(lambda x: x.mean(dim=(0, 2, 3))), SMALL), tmp_path / "detector.onnx")
    write_image(tmp_path / "a.png", np.full((100, 100, 3), (204, 102, 51), np.uint8))
    run_example(
        "feed_detector.py", red_halver(formats=Formats("rgb", "tensor")), tmp_path / "detector.onnx", tmp_path / "a.png"
    )
    printed = [float(number) for number in re.findall(r"[\d.]+", capsys.readouterr().out)]
    assert printed == pytest.approx([0.4, 0.4, 0.2], abs=1e-3)
