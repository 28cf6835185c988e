import json
import os
import shutil

import numpy as np
import pytest

from calibration.plan import read_plan
from runtime import BundleError, FrameError, Restorer
from runtime.bundle import Bundle
from runtime.sizes import Size, parse_size
from tests.helpers import ROOT, noise, red_halved


@pytest.fixture
def bundle(red_halver, tmp_path):
    return shutil.copytree(red_halver(), tmp_path / "bundle")


@pytest.mark.parametrize("name", ["64x48.onnx", "64x48.goldens.npz"])
def test_a_truncated_file_is_refused(name, bundle):
    os.truncate(bundle / name, 100)
    with pytest.raises(BundleError, match=f"{name} is truncated or changed.*repeat the build"):
        Restorer(bundle, "cpu")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "has format 2, and this fairweather reads up to 1"),
        ({"weights": "../secret"}, "weights: String should match"),
        ({"graphs": []}, "graphs: List should have at least 1"),
        ({"files": {}}, "has no hash"),
    ],
)
def test_a_manifest_that_is_not_ours_is_refused(change, cause, bundle):
    path = bundle / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **change}))
    with pytest.raises(BundleError, match=cause):
        Bundle(bundle)


@pytest.mark.parametrize("text", ["1280x720", "1280X720", "1280×720", "720p", " 720P ", "1280 x 720"])
def test_sizes_as_people_type_them(text):
    assert parse_size(text) == (1280, 720)


@pytest.mark.parametrize("text", ["0x0", "100000x100000", "8000x8000", "-4x4", "1280", "12.5x7", ""])
def test_sizes_that_are_refused(text):
    with pytest.raises(FrameError):
        parse_size(text)


def test_a_stored_bundle_of_format_1_still_opens():
    """Never rebuild this fixture: it stands for the bundles that users have kept."""
    folder, frame = ROOT / "tests" / "fixtures" / "bundle-format-1", noise(Size(16, 16))
    assert all(map(Bundle(folder).is_intact, Bundle(folder).manifest.files))
    np.testing.assert_allclose(Restorer(folder, "cpu")(frame), red_halved(frame), atol=1)
    assert read_plan(folder / "plan.json").named("fp16") == ["layers.0/Conv"]
