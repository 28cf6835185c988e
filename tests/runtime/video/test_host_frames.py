import sys
from typing import get_args

import numpy as np
import pytest

from runtime.bundle.field_steps import Layout
from runtime.bundle.formats import Formats, InputFormat
from runtime.frames import Size
from runtime.video.host_frames import HostFrames, load_converter, sampled_rows
from tests.helpers import SMALL

CASES = [*map(Formats, get_args(InputFormat)), *(Formats(x, "bgr", "bt709", "full") for x in ("nv12", "yuyv", "uyvy"))]


@pytest.mark.parametrize("has_opencv", [True, False])
@pytest.mark.parametrize("formats", CASES, ids=lambda x: f"{x.input}-{x.yuv_matrix}")
def test_the_raw_frame_is_new_and_is_what_the_network_saw(formats, has_opencv, monkeypatch):
    if not has_opencv:
        monkeypatch.setitem(sys.modules, "runtime.video.opencv_colours", None)
    monkeypatch.setattr("runtime.video.host_frames.load_converter", load_converter.__wrapped__)
    padded = np.random.default_rng(0).integers(16, 256, formats.input_shape(Size(70, 48)), np.uint8)
    frame = padded[:, : SMALL.width]
    raw = HostFrames(Layout(formats, SMALL)).raw(frame)
    np.testing.assert_allclose(formats.output_to_rgb(raw).astype(int), formats.input_to_rgb(frame), atol=formats.is_yuv)
    assert raw.flags.c_contiguous and not np.shares_memory(raw, frame)


@pytest.mark.parametrize("height", [1, 2, 3, 17, 1080])
def test_the_sampled_rows_lie_within_the_frame_and_span_it(height):
    rows = sampled_rows(Size(8, height)).tolist()
    assert rows == sorted(set(rows)) and rows[0] <= height / 8 and 7 / 8 * height - 2 <= rows[-1] < height
