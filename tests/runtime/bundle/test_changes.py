"""A bundle's files can be edited or rebuilt at any time."""

import json
import shutil

import numpy as np
import pytest
import torch

from export.engines.finishing import finish_bundle
from export.parity.reference import Reference
from export.writing.staging import staged
from runtime import BundleError, FrameError, Restorer
from runtime.bundle.folder import exclusive
from runtime.bundle.formats import Formats
from tests.helpers import Function, build_module, halve_red, noise, red_halved


def test_an_open_restorer_keeps_what_it_checked(tmp_path):
    shading = torch.rand(1, 3, 48, 64, generator=torch.Generator().manual_seed(0))
    bundle = build_module(Function(lambda x: x * shading), tmp_path / "b")
    with Restorer(bundle.path) as restore:
        before = restore(noise())
        with (bundle.path / "weights.bin").open("r+b") as weights:
            weights.write(bytes((bundle.path / "weights.bin").stat().st_size))
        assert np.array_equal(restore(noise()), before)
        build_module(halve_red(), bundle.path)
        assert np.array_equal(restore.camera()(noise()), before)
        shutil.rmtree(bundle.path)
        assert np.array_equal(restore.camera()(noise()), before)


def test_an_edited_manifest_is_refused_and_a_rebuild_mends_it(red_halver, tmp_path):
    path = shutil.copytree(red_halver(formats=Formats("nv12")), tmp_path / "b") / "manifest.json"
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content, indent=8, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert Restorer(path.parent).formats.yuv_matrix == "bt601"
    for edit in ({"formats": {**content["formats"], "yuv_matrix": "bt709"}}, {"scale": 2}, {"seal": None}):
        path.write_text(json.dumps(content | edit))
        with pytest.raises(BundleError, match="has been edited"):
            Restorer(path.parent)
    assert np.array_equal(Restorer(build_module(halve_red(), path.parent).path)(noise()), red_halved(noise()))


def test_a_rebuild_and_adding_an_engine_exclude_each_other(red_halver, tmp_path):
    folder = shutil.copytree(red_halver(), tmp_path / "b")
    with exclusive(folder), pytest.raises(BundleError, match="another build"), staged(folder):
        pass
    with pytest.raises(BundleError, match="another build"), staged(folder):
        finish_bundle(folder, "rtx3090")
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_a_damaged_reference_is_computed_again(own_cache):
    reference = Reference(halve_red(), "weights")
    expected = reference.answer(noise(), is_built_in=True)
    (path,) = own_cache.glob("built-in/*")
    whole = path.read_bytes()
    for at in range(0, len(whole), len(whole) // 20):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        restored, floor = reference.answer(noise(), is_built_in=True)
        assert np.array_equal(restored, expected[0]) and floor == expected[1]


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((2, 48, 64, 3), "one frame at a time"),
        ((1, 72, 64), "no axis for a batch"),
        ((48, 64, 2), "yuyv or uyvy.*--input-format"),
        ((48, 64, 3), "rgb or bgr.*--input-format"),
        ((72 * 64,), "Reshape it"),
        ((48, 64), "lacks the rows of colour"),
        ((64, 72), "height comes first"),
        ((36, 32), "that --size too"),
    ],
)
def test_the_advice_fits_the_frame(shape, advice, red_halver):
    with pytest.raises(FrameError, match=advice):
        Restorer(red_halver(formats=Formats("nv12")))(np.zeros(shape, np.uint8))
