import json

import pytest
from torch import nn

import networks
import weather
from export.sources.work_size import AtWorkSize
from export.writing.summary import summarise
from runtime import BundleError
from runtime.backends import devices
from runtime.bundle.folder import Bundle
from runtime.bundle.parity import psnr
from runtime.frames import Size
from runtime.media.images import write_image
from tests.helpers import SMALL, halve_red, red_halved, run_main, save, small, to_onnx


def tables(folder, *arguments):
    run_main("benchmarks.engine", *arguments, "--json", folder / "a.json", "--plot", folder / "a.png")
    assert (folder / "a.png").read_bytes().startswith(b"\x89PNG")
    found = json.loads((folder / "a.json").read_text())["results"]["tables"]
    return {" ".join(table["title"].split()[:3]).rstrip(":"): table["rows"] for table in found}


def test_a_models_engine_stands_beside_its_stock_exports(tmp_path):
    found = tables(tmp_path, save(small("dehazeformer"), tmp_path / "a.safetensors"), "--size", "640x360")
    ours, stock = found["The engine of"]
    assert (ours["engine"], stock["engine"]) == ("Ours, no sort, FP16", "Stock export, FP16")
    assert 0 < ours["traffic_gb"] < stock["traffic_gb"]
    for rows in ([x for x in found["Traffic by kind"] if x["engine"] == ours["engine"]], found["Traffic by block"]):
        assert sum(row["kernels"] for row in rows) == ours["kernels"]
        assert sum(row["traffic_mb"] for row in rows) == pytest.approx(1000 * ours["traffic_gb"], abs=0.02)
    assert "stages.1" in [row["block"] for row in found["Traffic by block"]]
    times = {row["gpu"]: row[ours["engine"]] for row in found["Estimated ms a"]}
    assert times["Jetson AGX Orin 64 GB"] == pytest.approx(1000 * ours["traffic_gb"] / 205, rel=0.02)


def test_an_int8_engine_with_sorts_at_a_work_size(tmp_path):
    options = ["--size", "640x480", "--work-size", "560x420", "--precision", "int8"]
    found = tables(tmp_path, save(small("compact"), tmp_path / "a.safetensors"), *options)
    ours, stock = found["The engine of"]
    assert (ours["engine"], ours["sorts_in_series"]) == ("Ours, sampled, INT8", 4)
    assert "does not build" in stock["note"]
    # Every convolution can take INT8, so the table must account for each.
    convolutions = [layer for layer in small("compact").modules() if isinstance(layer, nn.Conv2d)]
    assert sum(row["int8_layers"] for row in found["Where Q/DQ did"]) == len(convolutions)


def test_an_onnx_file_is_its_own_stock_export(tmp_path):
    file = to_onnx(small("aodnet"), tmp_path / "a.onnx", dynamic=True)
    ours, stock = tables(tmp_path, file, "--size", "96x64")["The engine of"]
    assert ours["gflop"] == stock["gflop"] > 0


def test_a_bundle_and_its_summary_give_the_same_engine(red_halver, tmp_path):
    path = red_halver(target="orin")
    found = tables(tmp_path, path)
    ours, stock = found["The engine of"]
    (line,) = (line for line in summarise(Bundle(path)).splitlines() if line.startswith("An estimate, not a meas"))
    assert f"AGX Orin 64 GB's peak rates: FP16 {found['Estimated ms a'][1][ours['engine']]:.3g} ms at 64x48" in line
    assert f"in {ours['kernels']} kernels" in line and "--checkpoint" in stock["note"]
    for options, cause in ((["--size", "32x32"], "has 64x48, not 32x32"), (["--precision", "int8"], "not int8")):
        with pytest.raises(BundleError, match=cause):
            run_main("benchmarks.engine", path, *options)


def test_a_summary_says_when_it_can_give_no_estimate(red_halver, monkeypatch):
    bundle = Bundle(red_halver(target="orin"))
    monkeypatch.setattr(devices, "import_tensorrt", lambda _: None)
    assert "No estimate of its speed: TensorRT-RTX is needed" in summarise(bundle)


def test_quality_stands_against_traffic_at_full_and_at_half_size(tmp_path):
    frame = weather.ordinary_scenes(64, 48)[0].frame
    clean = red_halved(frame).round().astype(frame.dtype)
    for name, picture in (("0_rain.png", frame), ("0_clean.png", clean)):
        write_image(tmp_path / name, picture)
    model = to_onnx(halve_red(), tmp_path / "$a^.onnx", dynamic=True)
    options = ["--size", "64x48", "--json", tmp_path / "a.json", "--plot", tmp_path / "out" / "a.png"]
    run_main("benchmarks.budget", model, "--pairs", tmp_path, *options)
    full, half = json.loads((tmp_path / "a.json").read_text())["results"]["tables"][0]["rows"]
    assert (full["works_at"], half["works_at"]) == ("64x48", "32x24")
    for row, network in ((full, halve_red()), (half, AtWorkSize(halve_red(), Size(32, 24), [SMALL]))):
        # PSNR is printed to 0.01 dB.
        assert row["psnr"] == pytest.approx(psnr(networks.restore_frame(network, frame), clean), abs=0.01)
    assert full["psnr"] > half["psnr"]
    assert full["Jetson AGX Orin 64 GB"] == pytest.approx(1000 * full["traffic_gb"] / 205, rel=0.06)
    assert (tmp_path / "out" / "a.png").read_bytes().startswith(b"\x89PNG")
