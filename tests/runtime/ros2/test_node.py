from types import SimpleNamespace

import numpy as np
import pytest

from runtime import FrameError
from runtime.ros_images import pixels_of
from tests.helpers import Function, build_module, command, refusal

FRONT, REAR = "/front/image_raw", "/rear"
OK, WARN, ERROR = 0, 1, 2


@pytest.fixture(scope="module")
def found(in_ros, red_halver, tmp_path_factory):
    negative = build_module(Function(lambda x: 1 - x), tmp_path_factory.mktemp("negative") / "bundle").path
    return in_ros("serve_and_swap", red_halver(), negative)


def test_padded_images_come_back_restored_with_their_headers_and_status(found):
    layout = {"index": "0", "layout": ["rgb8", 64, 48, 192]}
    assert found["front"] == {"status": "restored", "level": OK, "change": "20.0", "colours": [[60, 10, 20]], **layout}
    assert found["rear"] == {
        "status": "over-limit",
        "level": WARN,
        "change": "42.0",
        "colours": [[252, 10, 20]],
        **layout,
    }


def test_another_encoding_is_refused_with_its_cause(found):
    assert (found["mono"]["status"], found["mono"]["level"]) == ("refused", ERROR) and "mono8" in found["mono"][
        "detail"
    ]


def test_diagnostics_count_each_camera(found):
    front, rear = (found["diagnostics"][f"/fairweather: {x}"] for x in (FRONT, REAR))
    assert (front["restored"], rear["restored"], rear["over_limit"]) == ("1", "0", "1")
    assert found["silent"] == "No frames come" and found["diagnostics"]["/fairweather"]["backend"] == "cpu"


def test_a_swap_answers_truly(found):
    assert found["bad swap"][::2] == [False, [[60, 130, 120]]] and "Still serving" in found["bad swap"][1]
    assert found["good swap"][::2] == [True, [[135, 125, 135]]]


def test_it_ends_cleanly(found):
    assert found["exit"] == 0


def test_a_misspelt_parameter_is_named_and_ros_own_are_not(found):
    assert "The parameter dedline is unknown, and is ignored. Did you mean deadline?" in found["printed"]
    assert found["printed"].count("is unknown") == 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ([], "error: the parameter bundle"),
        (["bundle:={bundle}", "every:=0"], "error: the parameter every"),
        (["bundle:={bundle}", "cameras:=[a,b]", "masks:=a.png"], "masks lists 1, and cameras 2"),
        (["bundle:={bundle}", "masks:=a.png"], "the mask a.png cannot be read"),
        (["bundel:={bundle}"], "Did you mean bundle?"),
        (["bundle:={bundle}", "qos_overrides./image_raw_restored.publisher.reliability:=often"], "often"),
        (["bundle:={bundle}", "qos_overrides./image_raw_restored.publisher.depth:=deep"], "check qos_overrides"),
        (["bundle:={bundle}", "qos_overrides./image_raw_restored.publisher.depth:=-1"], "check qos_overrides"),
    ],
)
def test_a_start_that_fails_says_why(parameters, message, in_ros, red_halver):
    ending = in_ros("start_only", *(parameter.format(bundle=red_halver()) for parameter in parameters))
    assert ending["exit"] == 1 and message in ending["printed"] and "Traceback" not in ending["printed"]


def test_both_kinds_of_subscriber_get_every_image_while_a_reliable_one_is_frozen(in_ros, red_halver):
    found = in_ros("subscribers_of_each_kind", red_halver())
    assert found["statuses"] == {FRONT: ["restored"] * 200, REAR: ["restored"] * 200} and found["exit"] == 0


def test_one_cameras_qos_can_be_overridden(in_ros, red_halver):
    assert in_ros("overridden_qos", red_halver()) == {
        "in": ["RELIABLE", "BEST_EFFORT"],
        "out": ["BEST_EFFORT", "RELIABLE"],
    }


def test_a_signal_ends_it_quietly_whenever_it_comes(in_ros, red_halver):
    for ending in in_ros("stops", red_halver()):
        complaints = [line for line in ending["printed"].splitlines() if not line.startswith(("[INFO]", "Backend: "))]
        assert (ending["exit"], complaints) == (0, [])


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
