"""The sort pass by itself, on a model that is not about pictures."""

import numpy as np
import onnxruntime
import pytest
import torch

from export.engines.builder import run_builder
from export.engines.targets import choose_toolchain
from export.lower_sorts import lower_file
from runtime import BackendError, ModelError
from tests.helpers import Function, run_main, to_onnx

POINTS = torch.randint(50, (2, 30_000, 4), generator=torch.Generator().manual_seed(0)).float()


def best_points(points):
    order = points[..., 3].topk(20_000, dim=1).indices
    return points.gather(1, order[..., None].expand(-1, -1, 4))


def run(path, points=POINTS):
    return onnxruntime.InferenceSession(path).run(None, {"x": points.numpy()})[0]


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 11), (True, 20)])
def test_a_top_k_of_20000_then_builds_and_gives_the_same_points(dynamo, opset, tmp_path):
    source = to_onnx(Function(best_points), tmp_path / "a.onnx", example=POINTS, dynamo=dynamo, opset=opset)
    target = tmp_path / "b.onnx"
    run_main("export.lower_sorts", source, "--out", target)
    np.testing.assert_array_equal(run(target), run(source))
    toolchain = choose_toolchain("rtx3090", "rtx")
    run_builder(target, tmp_path / "b.engine", toolchain)
    with pytest.raises(BackendError, match="could not build"):
        run_builder(source, tmp_path / "a.engine", toolchain)


def test_a_dynamic_batch_stays_dynamic(tmp_path):
    source = to_onnx(Function(best_points), tmp_path / "a.onnx", example=POINTS, dynamic=[0])
    lower_file(source, tmp_path / "b.onnx", {}, keep_ties=False)
    np.testing.assert_array_equal(run(tmp_path / "b.onnx", POINTS[:1])[..., 3], run(source, POINTS[:1])[..., 3])


def test_a_dynamic_length_must_be_fixed(tmp_path):
    source = to_onnx(Function(best_points), tmp_path / "a.onnx", example=POINTS, dynamic=[1])
    for shapes, cause in [
        ({}, "fix them with --shape"),
        ({"y": [1]}, "no input 'y'"),
        ({"x": [2, 9, 5]}, "does not fit"),
    ]:
        with pytest.raises(ModelError, match=cause):
            lower_file(source, tmp_path / "b.onnx", shapes)
    with pytest.raises(ModelError, match="the model itself"):
        lower_file(source, source, {})
    run_main("export.lower_sorts", source, "--out", tmp_path / "b.onnx", "--shape", "x=2x30000x4")
    np.testing.assert_array_equal(run(tmp_path / "b.onnx"), run(source))
