import pytest

from runtime import FrameError
from runtime.media.images import write_image
from runtime.media.pairs import Pair, find_pairs
from tests.helpers import noise


def folders(tmp_path, degraded, clean, same=False):
    found = tmp_path / "in", tmp_path / ("in" if same else "gt")
    for folder, names in zip(found, (degraded, clean), strict=True):
        folder.mkdir(exist_ok=True)
        for name in names:
            (folder / name).touch()
    return found


@pytest.mark.parametrize(
    "expected",
    [
        {"0_rain.png": "0_clean.png", "10_rain.png": "10_clean.png", "1_rain.png": "1_clean.png"},
        {"0001_0.8_0.2.jpg": "0001.png", "0001_1_0.08.jpg": "0001.png", "1400_3.png": "1400.png"},
        {"x-in.png": "x-gt.png", "x_2-in.png": "x_2-gt.png"},
        {"im_0002_s80_a04.png": "im_0002.png", "10_rain.png": "10_rain.png"},
        {"01_hazy.png": "01_GT.png", "rain-001.png": "norain-001.png", "A.JPG": "a.png"},
    ],
)
def test_the_public_sets_names(expected, tmp_path):
    pairs = find_pairs(*folders(tmp_path, expected, ["000_unused.png", *expected.values()]))
    assert {pair.degraded.name: pair.clean.name for pair in pairs} == expected


def test_both_in_one_folder(tmp_path):
    (pair,) = find_pairs(*folders(tmp_path, ["x-in.png"], ["x-gt.png"], same=True))
    assert (pair.degraded.name, pair.clean.name) == ("x-in.png", "x-gt.png")


@pytest.mark.parametrize(
    ("degraded", "clean", "cause"),
    [
        (["a.png"], ["b.png"], "a.png matches nothing"),
        (["frame_2.png"], ["frame.png"], "frame_2.png matches nothing"),
        (["a.png"], ["a.jpg", "a.png"], "a.png matches a.jpg and a.png"),
    ],
)
def test_nothing_is_paired_by_position_or_by_guess(degraded, clean, cause, tmp_path):
    with pytest.raises(FrameError, match=cause):
        find_pairs(*folders(tmp_path, degraded, clean))


def test_a_pair_of_two_sizes_is_named(tmp_path):
    write_image(tmp_path / "a.png", noise())
    write_image(tmp_path / "b.png", noise()[1:])
    with pytest.raises(FrameError, match=r"a\.png is 64x48.*b\.png is 64x47"):
        Pair(tmp_path / "a.png", tmp_path / "b.png").read()
