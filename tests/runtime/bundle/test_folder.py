import json
import os
import shutil

import numpy as np
import pytest
from hypothesis import given, settings

from runtime import BundleError, FairweatherError, FrameError
from runtime.bundle.folder import Bundle
from runtime.bundle.manifest import FORMAT_VERSION
from runtime.frames import Size, parse_size
from runtime.restorer import Restorer
from tests.damage import damaged_bytes, damaged_json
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
        ({"format": 99}, f"has format 99, and this fairweather reads up to {FORMAT_VERSION}"),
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


STORED = (ROOT / "tests" / "fixtures" / "bundle-format-1" / "manifest.json").read_bytes()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return shutil.copytree(
        ROOT / "tests" / "fixtures" / "bundle-format-1", tmp_path_factory.mktemp("stored") / "bundle"
    )


@settings(max_examples=400)
@given(content=damaged_json(json.loads(STORED)) | damaged_bytes(STORED))
def test_a_damaged_manifest_is_a_message_or_restores_rightly_from_its_own_folder(stored, content):
    (stored / "manifest.json").write_bytes(content)
    try:
        with Restorer(stored, "cpu") as restore:
            frame = noise(Size(16, 16))
            result = restore(frame)
    except FairweatherError:
        return
    np.testing.assert_allclose(result, red_halved(frame), atol=1)
    assert all((stored / name).resolve().parent == stored for name in restore.bundle.manifest.files)


@pytest.mark.parametrize("name", ["../a", "/etc/passwd", "a/../../b", "..", "a\\b", "C:a", "a\n"])
def test_a_manifest_names_no_file_outside_its_bundle(name, stored):
    content = json.loads(STORED)
    content["files"][name] = content["files"]["weights.bin"]
    (stored / "manifest.json").write_text(json.dumps(content))
    with pytest.raises(BundleError, match="String should match"):
        Bundle(stored)


def test_every_bundle_is_written_in_the_current_format(red_halver):
    manifest = json.loads((red_halver() / "manifest.json").read_text())
    assert (manifest["format"], manifest["sort"], manifest["lowering"]["samples"]) == (FORMAT_VERSION, "exact", None)
