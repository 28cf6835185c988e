"""The field's graphs against the same formulas in NumPy and OpenCV."""

from pathlib import Path
from typing import get_args

import cv2
import numpy as np
import onnx_ir as ir
import pytest

from export.engines.kernels import list_kernels
from export.passes.classic_rules import tensorrt_faults
from export.video.step_graphs import step_graph
from runtime.backends.onnx_backend import OnnxStep
from runtime.bundle.field_steps import STEPS, Layout
from runtime.bundle.formats import Formats, InputFormat, OutputFormat
from runtime.frames import Size, enlarge
from runtime.video.field import fit_field
from tests.scenes import street

OUTPUTS = get_args(OutputFormat)
LAYOUTS = [
    *(Layout(Formats(name, OUTPUTS[index % 3]), Size(256, 144)) for index, name in enumerate(get_args(InputFormat))),
    Layout(Formats("bgr", "bgr"), Size(97, 211)),
    Layout(Formats("rgb", "tensor"), Size(128, 64), scale=2),
    Layout(Formats(), Size(7, 1)),
]


def run(name, layout, **inputs):
    model = step_graph(name, layout)
    assert tensorrt_faults(model, for_board=True) == []
    output = layout.tensor(STEPS[name][1]).empty()
    OnnxStep(Path(name), name, content=ir.to_proto(model).SerializeToString()).run(inputs, output)
    return output


def smooth_field(layout, seed):
    """As RGB, and in the result's order of channels."""
    rng, grid = np.random.default_rng(seed), layout.grid
    corners = rng.uniform(-1, 1, (6, 2, 2)).astype(np.float32)
    field = np.array([cv2.resize(each, grid) for each in corners]).reshape(2, 3, grid.height, grid.width)
    field *= np.array([0.4, 40], np.float32).reshape(2, 1, 1, 1)
    return field, field[:, ::-1] if layout.formats.output == "bgr" else field


def applied(field, raw):
    gain, offset = (cv2.resize(part.transpose(1, 2, 0), Size.of(raw)) for part in field)
    return np.clip(raw + gain * raw + offset, 0, 255)


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda x: f"{x.formats.input}-{x.formats.output}-{x.size}")
def test_each_step_is_its_formula(layout):
    formats = layout.formats
    frame = formats.rgb_to_input(street(size=layout.size))
    raw = enlarge(formats.input_to_rgb(frame), layout.scale)
    picture = street(size=layout.result_size, seed=1)
    restored = formats.rgb_to_output(picture)
    (rgb_field, field), (rgb_own, own) = smooth_field(layout, 0), smooth_field(layout, 1)

    def assert_is(result, expected):
        errors = np.abs(formats.output_to_rgb(result) - expected.astype(float))
        assert errors.max() < 2.5 and errors.mean() < 0.3, "rounding alone gives a mean of 0.25"

    assert_is(run("carry", layout, frame=frame, field=field), applied(rgb_field, raw))
    adjusted = run("adjust", layout, frame=frame, restored=restored, own_field=own, field=field)
    assert_is(adjusted, np.clip(picture + applied(rgb_field, raw) - applied(rgb_own, raw), 0, 255))

    hidden = np.random.default_rng(0).random(raw.shape) < 0.5
    mask = (formats.rgb_to_output(255 * hidden.astype(np.uint8)) > 0).astype(np.uint8)
    assert_is(run("reveal", layout, frame=frame, restored=restored, mask=mask), np.where(hidden, raw, picture))
    sources = np.random.default_rng(0).integers(frame.size, size=frame.shape, dtype=np.int32)
    np.testing.assert_array_equal(run("hide", layout, frame=frame, sources=sources), frame.ravel()[sources])

    if min(layout.size) > 1:  # A network that is a tone curve has it found again.
        toned = np.rint(raw * [0.8, 1, 1.1] + [20, -10, -30]).astype(np.uint8)
        moments = run("measure", layout, frame=frame, restored=formats.rgb_to_output(toned))
        assert_is(run("carry", layout, frame=frame, field=fit_field(moments)), toned)


@pytest.mark.parametrize("name", ["carry", "adjust"])
def test_the_real_builder_writes_no_map_of_gains(name, tmp_path):
    layout = Layout(Formats(), Size(1280, 720))
    ir.save(step_graph(name, layout), tmp_path / "step.onnx")
    picture_bytes = layout.tensor("result").empty().nbytes
    pictures = 3 if name == "adjust" else 2
    largest = max(kernel.traffic for kernel in list_kernels(tmp_path / "step.onnx").kernels)
    assert largest - pictures * picture_bytes < 4 * picture_bytes, "one map of gains, in FP32"
