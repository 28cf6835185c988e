import json

import pytest

from tests.helpers import run_main
from tests.runtime.media.test_steady_video import pumping, write_tracks
from tests.scenes import street


def test_the_video_benchmark_sees_a_jump_and_what_each_setting_does_to_it(pumping_bundle, tmp_path):
    video = write_tracks(tmp_path / "a.mp4", [street()] * 4 + [pumping(street())] * 8)
    run_main(
        "benchmarks.video", pumping_bundle, video, "--every", 3, "--time", "--traffic", "--json", tmp_path / "a.json"
    )
    scores, traffic = (table["rows"] for table in json.loads((tmp_path / "a.json").read_text())["results"]["tables"])
    plain, smoothed, carried, both = scores
    assert [row["restored"] for row in scores] == [12, 12, 4, 4] and plain["times_as_fast"] == 1
    assert [plain["largest_jump"], carried["largest_jump"]] == pytest.approx([30, 30], abs=1)
    assert max(smoothed["largest_jump"], both["largest_jump"]) < 3
    assert [row["contrast_gained"] for row in scores] == pytest.approx([1.3] * 4, abs=0.05)
    # Two of the twelve frames are carried across the switch, and are 30 levels off.
    assert (carried["worst_psnr"], carried["psnr"]) == pytest.approx((18.6, 18.6 + 7.8), abs=0.5)
    every_third = traffic[2]
    assert every_third["mean_gb"] == pytest.approx((every_third["restored_gb"] + 2 * every_third["carried_gb"]) / 3)
    assert traffic[0]["mean_gb"] < every_third["restored_gb"] < traffic[1]["mean_gb"]
