import av
import cv2
import numpy as np
import pytest

from export.forms.tracing import trace
from export.passes.classic_rules import classic_faults
from export.passes.take_frames import take_frames
from networks.architectures.compact import CompactConfig, CompactHistoformer
from onnx_graphs import open_session
from runtime import FrameError
from runtime.bundle.formats import Formats
from runtime.frames import Size
from runtime.restorer import Restorer
from tests.helpers import SMALL, Function, build_module, halve_red, noise


def run(function, frame, formats=None):
    model = take_frames(trace(Function(function), SMALL), formats or Formats())
    assert classic_faults(model, for_board=True) == []
    return open_session(model).run(["restored", "finite"], {"frame": frame})


@pytest.mark.parametrize(("value", "level"), [(-0.02, 0), (1.02, 255), (100.6 / 255, 101), (100.4 / 255, 100)])
def test_outputs_are_clamped_and_rounded(value, level):
    restored, finite = run(lambda x: x + value, np.zeros_like(noise()))
    assert (restored == level).all() and finite.tolist() == [1] and finite.dtype == np.int32


@pytest.mark.parametrize("function", [lambda x: 1 / x, lambda x: -1 / x, lambda x: x / x])
def test_one_bad_value_clears_the_flag(function):
    frame = noise() + 1
    frame[20, 30, 1] = 0
    assert run(function, frame)[1].tolist() == [0]


@pytest.mark.parametrize("source", ["rgb", "bgr"])
@pytest.mark.parametrize("target", ["rgb", "bgr", "tensor"])
def test_red_is_halved_in_each_formats_own_order(source, target, red_halver):
    pixel = (200, 100, 50) if source == "rgb" else (50, 100, 200)
    with Restorer(red_halver(formats=Formats(source, target)), "cpu") as restore:
        result = restore(np.full_like(noise(), pixel))
    if target == "tensor":
        assert (result.shape, result.dtype) == ((3, 48, 64), np.float32)
        np.testing.assert_allclose(result[:, 5, 5], np.array([100, 100, 50]) / 255, atol=1e-6)
    else:
        assert result[5, 5].tolist() == ([100, 100, 50] if target == "rgb" else [50, 100, 100])


@pytest.mark.parametrize(
    ("name", "code"),
    [("nv12", cv2.COLOR_YUV2RGB_NV12), ("yuyv", cv2.COLOR_YUV2RGB_YUYV), ("uyvy", cv2.COLOR_YUV2RGB_UYVY)],
)
def test_yuv_layouts_match_opencv(name, code):
    formats = Formats(name)
    frame = np.random.default_rng(0).integers(16, 236, formats.input_shape(SMALL), np.uint8)
    for result in (run(lambda x: x + 0, frame, formats)[0], formats.input_to_rgb(frame)):
        np.testing.assert_allclose(result.astype(int), cv2.cvtColor(frame, code), atol=1)


@pytest.mark.parametrize(("matrix", "space"), [("bt601", "ITU601"), ("bt709", "ITU709")])
@pytest.mark.parametrize(("yuv_range", "levels"), [("limited", "MPEG"), ("full", "JPEG")])
def test_yuv_colours_match_ffmpeg(matrix, space, yuv_range, levels):
    formats = Formats("nv12", yuv_matrix=matrix, yuv_range=yuv_range)
    picture = noise(Size(8, 6)).repeat(8, axis=0).repeat(8, axis=1)
    frame = av.VideoFrame.from_ndarray(picture).reformat(format="nv12", dst_colorspace=space, dst_color_range=levels)
    centres = np.s_[4::8, 4::8]
    for nv12 in (frame.to_ndarray(), formats.rgb_to_input(picture)):
        np.testing.assert_allclose(
            run(lambda x: x + 0, nv12, formats)[0][centres].astype(int), picture[centres], atol=2
        )


@pytest.mark.parametrize("order", ["rggb", "bggr", "grbg", "gbrg"])
def test_bayer_matches_opencv_to_the_last_level(order):
    formats, frame = Formats(f"bayer_{order}"), np.random.default_rng(0).integers(256, size=SMALL[::-1], dtype=np.uint8)
    expected = cv2.cvtColor(frame, getattr(cv2, f"COLOR_Bayer{order.upper()}2RGB"))
    np.testing.assert_array_equal(run(lambda x: x + 0, frame, formats)[0], expected)
    np.testing.assert_array_equal(formats.input_to_rgb(frame), expected)
    np.testing.assert_array_equal(formats.rgb_to_input(expected)[1:-1, 1:-1], frame[1:-1, 1:-1])


@pytest.mark.parametrize("name", ["nv12", "yuyv", "uyvy", "bayer_grbg"])
def test_cameras_formats_build_in_tensorrt(name, tmp_path):
    bundle = build_module(
        halve_red(), tmp_path / "b", formats=Formats(name, "tensor"), target="rtx3090", tensorrt="rtx"
    )
    assert bundle.manifest.graphs[0].engines


@pytest.mark.parametrize(
    ("name", "size"),
    [("nv12", Size(64, 47)), ("nv12", Size(63, 48)), ("yuyv", Size(63, 48)), ("bayer_rggb", Size(64, 47))],
)
def test_odd_sizes_are_refused_where_pixels_share_colour(name, size, tmp_path):
    with pytest.raises(FrameError, match=f"{name} needs an even width"):
        build_module(halve_red(), tmp_path / "b", formats=Formats(name), sizes=(size,))


def test_odd_sizes_come_back_unshifted(tmp_path):
    # An untrained head is the identity, around a network that pads to a multiple of 8.
    network = CompactHistoformer(CompactConfig((4, 4, 4), (0, 0, 0), (0, 0, 0)))
    network.gain_and_offset.bias.data[4:8] = 1e-4
    sizes = (Size(621, 461), Size(1920, 1080), Size(17, 9))
    with Restorer(build_module(network, tmp_path / "b", sizes=sizes, gate_frames=1).path, "cpu") as restore:
        for size in sizes:
            np.testing.assert_array_equal(restore(noise(size)), noise(size))
