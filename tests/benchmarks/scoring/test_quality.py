import json
import os
import shutil

import numpy as np
import pytest
import torch
from playwright.sync_api import sync_playwright
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import export
import networks
import weather
from benchmarks.papers import cited as papers
from benchmarks.papers import measured
from benchmarks.report.results import Results
from benchmarks.report.table import Table
from benchmarks.scoring.flicker import flicker
from benchmarks.scoring.scores import score, score_pairs, two_folders
from benchmarks.subjects.subject import open_subject
from runtime import FrameError
from runtime.bundle.parity import psnr
from runtime.frames import Size
from runtime.media.images import write_image
from runtime.media.pairs import Pair
from runtime.media.sources import open_frames
from tests.helpers import SMALL, Function, noise, run_main, save, shared, small, to_onnx
from tests.videos import write_video
from training.losses import ssim

HOSTILE = "<img src=x onerror=document.title=1> & {{7*7}} é"


def tables(path):
    return json.loads(path.read_text())["results"]["tables"]


def write_set(folder, names=("a", "b")):
    for scene, name in zip(weather.ordinary_scenes(*SMALL), names, strict=False):
        for kind, frame in (("hazy", scene.frame), ("GT", scene.clean)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            write_image(folder / kind / f"{name}.png", frame)
    return folder


@pytest.mark.parametrize("channel", ["rgb", "y"])
def test_the_scores_match_scikit_image_and_wang_et_al(channel):
    scene = weather.ordinary_scenes(*SMALL)[1]
    a, b = (x.astype(float) for x in (scene.frame, scene.clean))
    if channel == "y":
        a, b = (16 + x @ np.array([[65.481], [128.553], [24.966]]) / 255 for x in (a, b))
    found, planes = (
        score(scene.frame, scene.clean, channel),
        (torch.tensor(x / 255).permute(2, 0, 1)[None] for x in (a, b)),
    )
    assert found["psnr"] == pytest.approx(peak_signal_noise_ratio(b, a, data_range=255), abs=1e-4)
    assert found["ssim"] == pytest.approx(float(ssim(*planes)), abs=1e-6)
    options = {"data_range": 255, "channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False}
    assert found["ssim"] == pytest.approx(structural_similarity(a, b, **options))


def test_dehazeformer_scores_what_its_authors_code_does(tmp_path):
    options = ["--pairs", shared("data/pairs/sots-outdoor"), "--precision", "--json", tmp_path / "a.json"]
    run_main("benchmarks.quality", shared("checkpoints/dehazeformer-t.pth"), *options)
    assert [round(row["psnr"], 2) for row in tables(tmp_path / "a.json")[0]["rows"]] == [18.24, 34.05, 34.04]


def test_pairs_that_do_not_match_are_named_and_the_rest_is_scored_at_its_own_size(tmp_path):
    folder, checkpoint = write_set(tmp_path / "set"), save(small("compact"), tmp_path / "a.safetensors")
    for name, size in {"hazy/lonely": SMALL, "hazy/odd": SMALL, "GT/odd": Size(20, 20)}.items():
        write_image(folder / f"{name}.png", noise(size))
    options = ["--pairs", folder, "--video", write_video(tmp_path / "a.mp4"), "--video-frames", 3]
    with pytest.raises(FrameError, match=r"(?s)2 left out.*lonely\.png matches nothing.*odd\.png is 64x48"):
        run_main("benchmarks.quality", checkpoint, *options, "--json", tmp_path / "a.json")
    scores, flickers = ({row["result"]: row for row in table["rows"]} for table in tables(tmp_path / "a.json"))
    scenes = weather.ordinary_scenes(*SMALL)[:2]
    expected = np.mean([psnr(networks.restore_frame(small("compact"), x.frame), x.clean) for x in scenes])
    assert list(scores) == ["Input", "Reference", "Reference, 8 bits", "Ours, FP32", "Ours, FP16"]
    # The scores are printed to 0.01 dB, and users compare precisions by them.
    assert all(row["frames"] == 2 and abs(row["psnr"] - expected) < 0.01 for row in list(scores.values())[1:])
    assert abs(scores["Input"]["psnr"] - expected) > 0.01
    assert list(flickers) == ["Reference, 8 bits", "Ours, exact, FP32"]


def test_a_bundle_alone_scores_the_frames_of_its_size(red_halver, tmp_path):
    printed = run_main("benchmarks.quality", red_halver(), "--pairs", write_set(tmp_path), "--channel", "Y")
    assert "Bundle, FP32 on" in printed and "Reference " not in printed


def test_a_case_that_runs_out_of_memory_is_named_and_the_others_are_kept(tmp_path):
    def greedy(_):
        raise MemoryError("too large")

    ways, results = {"greedy": lambda: greedy, "plain": lambda: lambda x: {"plain": x}}, Results(None, None)
    rows = score_pairs({SMALL: open_frames(*two_folders([write_set(tmp_path)]))}, lambda _: ways, "rgb", "", results)
    assert [(row["result"], row["frames"]) for row in rows] == [("Input", 2), ("plain", 2)]
    assert len(results.faults) == 2 and all("out of memory" in fault for fault in results.faults)


def test_sots_indoors_border_is_cut_off(tmp_path):
    clean = noise(Size(640, 480))
    write_image(tmp_path / "1400.png", clean)
    write_image(tmp_path / "1400_1.png", clean[10:-10, 10:-10])
    np.testing.assert_array_equal(*Pair(tmp_path / "1400_1.png", tmp_path / "1400.png").read())


def test_flicker_is_what_restoration_adds_and_not_the_scenes_motion():
    frames, offsets = [np.roll(noise() // 2, i, axis=1) for i in range(3)], iter([0, 4, 0])
    for frame in frames:
        frame[:10] = 50
    rows = flicker(frames, lambda x: {"steady": x + 9, "blinking": x + next(offsets)})
    assert [list(row.values()) for row in rows] == [["steady", 0, 0, 0], ["blinking", 4, 4, 4]]


def test_measured_rows_are_called_samples(tmp_path):
    write_set(tmp_path / "sots-outdoor")
    sots, haze = (
        measured.quality_table(x, tmp_path, [open_subject("dark-channel")], Results(None, None))
        for x in papers.QUALITY[:2]
    )
    assert [(row["method"], "sample" in row["from"]) for row in sots.rows[-3:]] == [
        ("Local-global dehazer", False),
        ("Input", True),
        ("dark-channel", True),
    ]
    assert "not comparable" in sots.note and "Nothing was measured" in haze.note


def test_the_cited_figures_are_the_papers():
    texts = [shared(f"papers/{name}.txt").read_text() for name in ("local-global-dehazing", "multi-weather")]
    for column in zip(*papers.RUNNING_TIMES.values(), strict=True):
        assert "\t".join(f"{x:.2f}" for x in column) in texts[0]
    for table in papers.QUALITY[:2]:
        assert "\t".join(f"{x:.2f}" for x, _ in table.rows.values()) in texts[0]
    rows = [f"\t{a:.2f}\t{b:.4f}" for table in papers.QUALITY[2:] for a, b in table.rows.values()]
    assert all(row in texts[1] for row in rows + [f"\t{a}\t{b}" for a, b in papers.DETECTION.values()])


def test_the_report_in_a_browser(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        assert "CI" not in os.environ
        pytest.skip("Chromium is not on the PATH")
    write_set(tmp_path / "sots-outdoor", (HOSTILE, "b"))
    with Results(None, tmp_path / "report.html") as results:
        scores = results.add(
            measured.quality_table(papers.QUALITY[0], tmp_path, [open_subject("dark-channel")], results)
        )
        times = results.add(Table(HOSTILE, HOSTILE, [{"weights": "dark-channel", "ours_s": 0.1, "note": HOSTILE}]))
        results.draw("Quality against latency", measured.quality_against_latency(times, scores))
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        url = (tmp_path / "report.html").as_uri()
        page.goto(url)
        assert [x for x in requests if not x.startswith("data:")] == [url] and page.title() == "fairweather benchmarks"
        assert page.inner_text("body").count(HOSTILE) == 5 and "The worst frames" in page.inner_text("body")
        assert page.eval_on_selector_all("img", "all => all.map(x => x.naturalWidth > 0)") == [True] * 7
        before = page.locator(".slider").first.screenshot()
        page.locator("input").first.fill("100")
        assert page.locator(".slider").first.screenshot() != before


def test_an_onnx_files_reference_has_its_bundles_conventions(tmp_path):
    path = to_onnx(Function(lambda x: x + 10), tmp_path / "a.onnx")
    bundle = export.build_bundle(path, tmp_path / "b", target="cpu", gate_frames=1, value_range=(0, 255))
    np.testing.assert_array_equal(
        networks.restore_frame(open_subject(str(path), bundle).whole, noise() // 2), noise() // 2 + 10
    )
