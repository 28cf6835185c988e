import numpy as np
import pytest
import torch
from skimage.data import astronaut

from export.sources.work_size import GuidedUpsampling
from runtime import Restorer, restore_picture
from runtime.bundle.formats import Formats
from runtime.bundle.parity import psnr
from runtime.frames import resize, to_frame
from tests.helpers import SMALL, Function, build_module, red_halved


def photo(width, height):
    return resize(astronaut(), width, height)


@pytest.mark.parametrize("size", [(256, 192), (100, 90), (200, 20), (40, 30)])
def test_a_resized_picture_keeps_its_detail_and_takes_the_change(size, red_halver):
    with Restorer(red_halver(), "cpu") as restorer:
        result = restore_picture(restorer, photo(*size), "resize")
    assert np.array_equal(result[..., 1:], photo(*size)[..., 1:])
    assert psnr(result, to_frame(red_halved(photo(*size)) / 255)) > 40


def test_resizing_carries_the_change_up_as_a_work_size_does(tmp_path):
    def planes(frame):
        return torch.tensor(frame / 255).permute(2, 0, 1)[None]

    large = photo(192, 144)
    with Restorer(build_module(Function(lambda x: x * x), tmp_path / "b").path, "cpu") as restorer:
        small = resize(large, *SMALL)
        expected = GuidedUpsampling()(planes(large), planes(small), planes(restorer(small)))
        result = restore_picture(restorer, large, "resize")
    np.testing.assert_allclose(result, to_frame(expected[0].permute(1, 2, 0).numpy()).astype(int), atol=1)


@pytest.mark.parametrize("pixel_format", ["nv12", "bayer_grbg"])
@pytest.mark.parametrize(("size", "fit"), [(SMALL, None), ((51, 33), "pad")])
def test_a_photo_does_not_take_a_camera_formats_loss(pixel_format, size, fit, red_halver):
    with Restorer(red_halver(formats=Formats(pixel_format)), "cpu") as restorer:
        result = restore_picture(restorer, photo(*size), fit)
    assert psnr(result, to_frame(red_halved(photo(*size)) / 255)) > 48


def test_sixteen_bits_stay(red_halver):
    deep = np.random.default_rng(0).integers(65536, size=(48, 64, 3), dtype=np.uint16)
    with Restorer(red_halver(), "cpu") as restorer:
        result = restore_picture(restorer, deep)
    assert result.dtype == np.uint16 and np.array_equal(result[..., 1:], deep[..., 1:])
    np.testing.assert_allclose(result, red_halved(deep), atol=257)
