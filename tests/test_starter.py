import re

import numpy as np

import networks
import weather
from networks.checkpoints import STARTER_PATH
from runtime.bundle.folder import Bundle
from runtime.bundle.parity import psnr
from runtime.media.images import read_image, write_image
from tests.helpers import command, succeeds


def test_it_is_small_and_suits_int8():
    assert STARTER_PATH.stat().st_size < 8e6
    assert not np.any(np.array(networks.load("starter").config.widths) % 32)


def test_the_demo_builds_an_engine_and_clears_each_weather(tmp_path):
    succeeds(command("export.demo", "--out", tmp_path))
    manifest = Bundle(tmp_path / "bundle").manifest
    # At this size the white frame passes only with its ties shuffled.
    assert manifest.graphs[0].engines and manifest.sort == "sampled"
    before, after = (np.hsplit(row, 3) for row in np.vsplit(read_image(tmp_path / "before-after.jpg"), 2))
    for scene, raw, restored in zip(weather.ordinary_scenes(640, 360), before, after, strict=True):
        assert psnr(restored, scene.clean) > psnr(raw, scene.clean) + 3, scene.name


def test_its_attention_matters_and_it_leaves_clear_weather_alone(tmp_path):
    write_image(tmp_path / "a.png", weather.ordinary_scenes(320, 180)[2].clean)

    def scores(*options):
        printed = succeeds(command("training.evaluate", "starter", "--clean", tmp_path, *options))
        return {kind: float(out) for kind, out in re.findall(r"(\w+): .* ([\d.]+) dB out", printed)}

    whole, ablated = scores(), scores("--without-attention")
    assert whole["clear"] > 32 and np.mean(list(whole.values())) > np.mean(list(ablated.values())) + 1
