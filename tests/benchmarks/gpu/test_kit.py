import shutil
import sys
import zipfile

import pytest

from benchmarks.gpu import kit
from benchmarks.gpu.checks import all_checks
from benchmarks.gpu.models import time_model
from runtime import FairweatherError
from runtime.bundle.folder import Bundle
from tests.helpers import SMALL, save, small

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """Of one small network, and one made-up wheel in place of the downloads."""

    def download(wheels, python):
        wheels.mkdir()
        with zipfile.ZipFile(wheels / "library-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("library.py", "answer = 42")

    folder = tmp_path_factory.mktemp("kit")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kit, "download_libraries", download)
        patch.setattr(kit, "PIECE_BYTES", 50_000)
        pieces = kit.pack(folder / "kit", [str(save(small("aodnet"), folder / "aod.safetensors"))], SMALL, PYTHON)
    assert len(pieces) > 2 and all(piece.stat().st_size <= 50_000 for piece in pieces)
    return folder / "kit"


def test_a_kit_brings_its_libraries_and_a_model_to_verify_and_time(packed, tmp_path):
    libraries, (model,) = kit.unpack(packed, tmp_path)
    assert (libraries / "library.py").read_text() == "answer = 42"
    assert Bundle(model / "bundle").manifest.precision == "fp16"
    own = {check.name: check for check in all_checks(models=[model]) if check.name.startswith("aod.safetensors")}
    assert own["aod.safetensors on the cuda backend"].arguments == (str(model / "bundle"),) and len(own) == 4
    assert not any("skimage" in check.needs for check in own.values())
    rows = time_model(model, None, seconds=0.05)["cases"]
    assert [row.get("runs", 0) > 0 for row in rows] == [True] * 4 and rows[0]["times_ours"] == 1, rows


def test_a_missing_or_damaged_piece_is_named(packed, tmp_path):
    piece = sorted(shutil.copytree(packed, tmp_path / "kit").iterdir())[1]
    piece.write_bytes(piece.read_bytes()[::-1])
    with pytest.raises(FairweatherError, match="is damaged"):
        kit.unpack(tmp_path / "kit", tmp_path / "a")
    piece.unlink()
    with pytest.raises(FairweatherError, match=f"lacks {piece.name}$"):
        kit.unpack(tmp_path / "kit", tmp_path / "b")
