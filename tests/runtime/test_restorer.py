"""What holds on every backend: ONNX Runtime for real, and both TensorRTs on a stand-in GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from runtime import FairweatherError, FrameError, NonFiniteError
from runtime.fit import restore_picture
from runtime.frames import Size
from runtime.restorer import Restorer
from tests.helpers import SMALL, Function, build_module, noise, red_halved


@pytest.fixture(params=["cpu", "classic", "rtx"])
def open_bundle(request, tmp_path):
    if request.param == "cpu":
        return lambda bundle: Restorer(bundle, "cpu")
    gpu = request.getfixturevalue("gpu")
    return lambda bundle: Restorer(gpu.with_engine(bundle, tmp_path, request.param))


@pytest.fixture
def restore(open_bundle, red_halver):
    with open_bundle(red_halver()) as restorer:
        yield restorer


def test_views_give_what_their_copies_give(restore):
    large = noise(Size(100, 70))
    frozen = noise()
    frozen.flags.writeable = False
    for frame in (noise()[..., ::-1], large[5:53, 7:71], large[:48, :64], np.asfortranarray(noise()), frozen):
        before = frame.copy()
        np.testing.assert_array_equal(restore(frame), red_halved(before))
        np.testing.assert_array_equal(frame, before)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (noise(Size(96, 54)), r"uint8 \(54, 96, 3\).*\(48, 64, 3\).*--size"),
        (noise() / 255, r"float64 \(48, 64, 3\).*uint8 \(48, 64, 3\)"),
        (noise().transpose(2, 0, 1), r"\(3, 48, 64\).*\(48, 64, 3\).*channels last"),
        (None, "not NoneType"),
    ],
)
def test_a_wrong_frame_is_refused_and_the_next_works(frame, message, restore):
    restore(noise())
    with pytest.raises(FrameError, match=message):
        restore(frame)
    np.testing.assert_array_equal(restore(noise()), red_halved(noise()))


def test_out_is_filled_and_checked(restore):
    out = np.zeros((48, 128, 3), np.uint8)[:, ::2]
    assert restore(noise(), out=out) is out
    np.testing.assert_array_equal(out, red_halved(noise()))
    with pytest.raises(FrameError, match=r"out is float32 \(48, 64, 3\), but the result is uint8"):
        restore(noise(), out=out.astype(np.float32))


@pytest.mark.parametrize("own_cameras", [False, True])
def test_two_threads_keep_every_result(own_cameras, restore):
    def work(first):
        camera = restore.camera() if own_cameras else restore
        return [camera(noise(seed=number)) for number in range(first, first + 500)]

    with ThreadPoolExecutor(2) as pool:
        results = [result for half in pool.map(work, (0, 500)) for result in half]
    assert all(np.array_equal(result, red_halved(noise(seed=number))) for number, result in enumerate(results))


def test_made_used_and_closed_on_three_threads(open_bundle, red_halver):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second, ThreadPoolExecutor(1) as third:
        restore = first.submit(open_bundle, red_halver()).result()
        camera = restore.camera()
        np.testing.assert_array_equal(second.submit(restore, noise()).result(), red_halved(noise()))
        third.submit(restore.close).result()
    restore.close()
    for closed in (restore, camera):
        with pytest.raises(FairweatherError, match="closed"):
            closed(noise())


def test_a_non_finite_result_raises_and_the_next_frame_is_unaffected(open_bundle, tmp_path):
    bundle = build_module(
        Function(lambda x: x * (x.amax(dim=(1, 2, 3)) / x.amax(dim=(1, 2, 3)))), tmp_path / "nan-on-black"
    )
    with open_bundle(bundle.path) as restore:
        with pytest.raises(NonFiniteError):
            restore(np.zeros_like(noise()))
        np.testing.assert_array_equal(restore(noise()), noise())


def test_each_size_of_a_bundle_is_served(open_bundle, red_halver):
    with open_bundle(red_halver(sizes=(SMALL, Size(32, 32)))) as restore:
        for size in (SMALL, Size(32, 32), SMALL):
            np.testing.assert_array_equal(restore(noise(size)), red_halved(noise(size)))


def test_fitting_is_explicit_and_keeps_the_pictures_size(restore):
    small, large = noise(Size(17, 9)), np.full((100, 90, 3), (200, 100, 50), np.uint8)
    np.testing.assert_array_equal(restore_picture(restore, small, "pad"), red_halved(small))
    np.testing.assert_array_equal(restore_picture(restore, large, "resize"), red_halved(large))
    with pytest.raises(FrameError, match=r"17x9, but the bundle has 64x48.*--fit pad or --fit resize"):
        restore_picture(restore, small)
    with pytest.raises(FrameError, match="too large to pad"):
        restore_picture(restore, large, "pad")
