import json
import shutil

import onnx
import pytest

import export
import networks
from export.sources.conventions import Conventions
from export.sources.source import open_source
from networks.checkpoints import STARTER_PATH
from networks.terms import EARLIER_STARTERS
from tests.helpers import Function, halve_red, run_main, save, small, to_onnx, trained_checkpoint


def terms(model):
    return open_source(model, Conventions()).terms


def test_the_starters_terms_follow_its_weights(tmp_path):
    older_run = tmp_path / "older.safetensors"
    older_run.write_bytes(networks.serialise(small("aodnet"), {"training": json.dumps({"init": EARLIER_STARTERS[0]})}))
    for model in (
        "starter",
        shutil.copy(STARTER_PATH, tmp_path / "renamed.safetensors"),
        trained_checkpoint("first-starter"),
        save(networks.load("starter"), tmp_path / "saved.safetensors"),
        Function(lambda x, starter: starter(x), networks.load("starter")),
        older_run,
    ):
        assert terms(model).startswith("Non-commercial"), model


@pytest.mark.parametrize("notes", [{}, {"training": "by hand"}, {"training": "[1]"}, {"training": '{"init": null}'}])
def test_other_weights_have_none(notes, tmp_path):
    (tmp_path / "own.safetensors").write_bytes(networks.serialise(small("aodnet"), notes))
    assert terms(tmp_path / "own.safetensors") is None


def test_a_bundle_states_them_and_so_do_the_commands(tmp_path):
    model = onnx.load(to_onnx(halve_red(), tmp_path / "a.onnx"))
    onnx.helper.set_model_props(model, {"model_license": "Apache-2.0"})
    onnx.save(model, tmp_path / "a.onnx")
    options = ("--target", "cpu", "--gate-frames", 1, "--out", tmp_path / "bundle")
    assert "Terms: Apache-2.0" in run_main("export.build_engine", tmp_path / "a.onnx", *options)
    assert "Terms: Apache-2.0" in run_main("runtime.verify", tmp_path / "bundle")
    assert json.loads((tmp_path / "bundle" / "manifest.json").read_text())["terms"] == "Apache-2.0"
    assert export.build_bundle(halve_red(), tmp_path / "other", size="8x8", target="cpu").manifest.terms is None
