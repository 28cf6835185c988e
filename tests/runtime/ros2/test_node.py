import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from runtime import FrameError
from runtime.ros_images import pixels_of
from tests.helpers import Function, build_module, command, refusal
from tests.loopback import on_loopback

ROS = Path(sys.prefix, "ros")


@pytest.fixture(scope="module")
def found(red_halver, tmp_path_factory):
    if not (ROS / "installed").exists():
        pytest.skip("scripts/install-ros has not run")
    folder = tmp_path_factory.mktemp("ros")
    negative = build_module(Function(lambda x: 1 - x), folder / "negative").path
    environment = {
        "python": ROS / "bin" / "python",
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_HOME": str(folder),
    }
    return json.loads(on_loopback("tests.runtime.ros2.peer", red_halver(), negative, **environment).splitlines()[-1])


def test_padded_images_come_back_restored_with_their_headers_and_status(found):
    layout = {"index": "0", "layout": ["rgb8", 64, 48, 192]}
    assert found["front"] == {"status": "restored", "change": "20.0", "colours": [[60, 10, 20]], **layout}
    assert found["rear"] == {"status": "over-limit", "change": "42.0", "colours": [[252, 10, 20]], **layout}


def test_another_encoding_is_refused_with_its_cause(found):
    assert found["mono"]["status"] == "refused" and "mono8" in found["mono"]["detail"]


def test_diagnostics_count_each_camera(found):
    front, rear = (found["diagnostics"][f"/fairweather: {x}"] for x in ("/front/image_raw", "/rear"))
    assert (front["restored"], rear["restored"], rear["over_limit"]) == ("1", "0", "1")
    assert found["silent"] == "No frames come" and found["diagnostics"]["/fairweather"]["backend"] == "cpu"


def test_a_swap_answers_truly(found):
    assert found["bad swap"][::2] == [False, [[60, 130, 120]]] and "Still serving" in found["bad swap"][1]
    assert found["good swap"][::2] == [True, [[135, 125, 135]]]


def test_it_ends_cleanly(found):
    assert found["exit"] == 0
    assert "error: the parameter bundle" in found["no bundle"] and "Traceback" not in found["no bundle"]


def test_without_ros_it_says_what_to_do():
    assert "setup.bash" in refusal(command("runtime.ros2", without=("rclpy",)))


@pytest.mark.parametrize("height", [4, 6])
def test_nv12_whether_or_not_the_height_counts_its_colour(height):
    image = SimpleNamespace(encoding="NV12", width=6, height=height, step=8, data=bytes(range(48)))
    np.testing.assert_array_equal(pixels_of(image)[1], np.arange(48).reshape(6, 8)[:, :6])


@pytest.mark.parametrize("fault", [{"step": 11}, {"data": bytes(47)}, {"height": 0}, {"encoding": "32FC1"}])
def test_an_image_that_contradicts_itself_is_refused(fault):
    with pytest.raises(FrameError):
        pixels_of(
            SimpleNamespace(**{"encoding": "rgb8", "width": 4, "height": 4, "step": 12, "data": bytes(48), **fault})
        )
