import json
import shutil

import numpy as np
import png
import pytest
from PIL import Image

from runtime import FrameError
from runtime.bundle.parity import psnr
from runtime.media.batch import plan_tasks
from runtime.media.images import read_image, write_image
from tests.helpers import command, noise, red_halved, refusal, shared, snapshot, succeeds

NO_BUILD_TOOLS = ("torch", "onnx", "onnx_ir", "onnxscript", "scipy", "skimage", "av")


def test_one_corrupt_file_among_a_hundred(red_halver, tmp_path):
    (frames := tmp_path / "frames").mkdir()
    for number in range(100):
        write_image(frames / f"{number}.png", noise(seed=number))
    (frames / "42.png").write_bytes((frames / "42.png").read_bytes()[:500])
    assert "42.png cannot be read" in refusal(
        command("runtime.restore", red_halver(), frames, "--out", tmp_path / "out")
    )
    assert len(list((tmp_path / "out").iterdir())) == 99
    np.testing.assert_array_equal(read_image(tmp_path / "out" / "43.png"), red_halved(noise(seed=43)))


def test_a_copied_read_only_bundle_runs_without_the_build_tools(red_halver, tmp_path):
    bundle = shutil.copytree(red_halver(), tmp_path / "copy")
    for path in (*bundle.iterdir(), bundle):
        path.chmod(0o555)
    before = snapshot(bundle)
    write_image(source := tmp_path / "frame.png", noise()[:20])
    options = ["--out", tmp_path / "out", "--fit", "pad", "--compare"]
    succeeds(command("runtime.restore", bundle, source, *options, without=NO_BUILD_TOOLS))
    np.testing.assert_array_equal(
        read_image(tmp_path / "out" / "frame.png"), np.hstack([noise(), red_halved(noise())])[:20]
    )

    options = ["--report", tmp_path / "report.json", "--seconds", "0.01"]
    assert "passed night" in succeeds(command("runtime.verify", bundle, *options, without=NO_BUILD_TOOLS))
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["passed"] and report["backend"]["name"] == "cpu" and report["system"]["onnxruntime"]
    assert report["sizes"]["64x48"]["latency_ms"]["p50"] > 0 and snapshot(bundle) == before


def test_verify_fails_on_any_golden(red_halver, tmp_path):
    path = shutil.copytree(red_halver(), tmp_path / "copy") / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["graphs"][0]["goldens"][1]["budget"]["colour_shift"] = -1
    path.write_text(json.dumps(manifest))
    assert "frame 'night'" in refusal(command("runtime.verify", path.parent))


def test_tensorrt_without_a_gpu_is_one_message(red_halver):
    assert "has none" in refusal(command("runtime.verify", red_halver(), "--backend", "tensorrt"))


def test_no_result_takes_anothers_name(tmp_path):
    names = ["a.png", "a.jpg", "a-jpg.png", "B.JPG", "rue d'été.png", "left/c.png", "._a.jpg", ".DS_Store", "notes.txt"]
    for name in (*names, "../other/B.JPG"):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    out = tmp_path / "in" / "out"
    tasks = plan_tasks([tmp_path / "in", tmp_path / "other", tmp_path / "in" / "a.png"], out)
    assert {str(task.source.relative_to(tmp_path)): str(task.target.relative_to(out)) for task in tasks} == {
        "in/a.png": "a-png.png",
        "in/a.jpg": "a-jpg-2.png",
        "in/a-jpg.png": "a-jpg.png",
        "in/B.JPG": "B-JPG.png",
        "other/B.JPG": "B-JPG-2.png",
        "in/rue d'été.png": "rue d'été.png",
        "in/left/c.png": "left/c.png",
    }


def test_results_never_go_among_their_inputs(tmp_path):
    (inner := tmp_path / "inner").mkdir()
    (inner / "a.jpg").touch()
    for given in (inner, inner / "a.jpg", tmp_path):
        with pytest.raises(FrameError, match="choose another --out"):
            plan_tasks([given], inner)


def palette_image():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    return image


@pytest.mark.parametrize(
    ("image", "name", "shown"),
    [
        (Image.new("L", (4, 4), 90), "a.png", (90, 90, 90)),
        (palette_image(), "a.png", (200, 100, 50)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 128)), "a.png", (127, 127, 127)),
        (Image.new("I;16", (4, 4), 90 * 257), "a.png", (90, 90, 90)),
        (Image.new("I;16", (4, 4), 90 * 257), "a.tif", (90, 90, 90)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "a.JPG", (0, 255, 255)),
    ],
)
def test_a_file_is_read_as_a_viewer_shows_it(image, name, shown, tmp_path):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.full((4, 4, 3), shown))


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise()).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), np.rot90(noise(), -1))


def test_every_awkward_file_is_restored(red_halver, tmp_path):
    folder = shared("data/awkward")
    succeeds(command("runtime.restore", red_halver(), folder, "--fit", "resize", "--out", tmp_path))
    sources = [path for path in folder.rglob("*") if path.suffix in (".png", ".jpg")]
    assert len(list(tmp_path.rglob("*.png"))) == len(sources) > 60


def test_every_png_of_the_suite_is_read_as_another_decoder_composes_it():
    for path in shared("data/awkward/pngsuite").glob("*.png"):
        width, height, rows, info = png.Reader(bytes=path.read_bytes()).asRGBA()
        values = np.array(list(rows)).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        over_white = 255 * (values[..., :3] * values[..., 3:] + 1 - values[..., 3:])
        np.testing.assert_allclose(read_image(path), over_white, atol=2, err_msg=path.name)


def test_every_exif_orientation_of_one_photo_comes_out_upright():
    upright, *others = map(read_image, sorted(shared("data/awkward/exif").glob("*.jpg")))
    assert all(psnr(other, upright) > 25 for other in others)
