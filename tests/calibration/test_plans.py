import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibration.plan import PLAN_FORMAT, Layer, Plan, PlanError, read_plan
from runtime.frames import Size
from tests.damage import damaged_bytes, damaged_json
from tests.helpers import build_module

NAMES = st.text(min_size=1, max_size=12)
VECTORS = st.dictionaries(NAMES, st.lists(st.floats(1e-3, 6e4), max_size=4), max_size=3)
LAYERS = st.builds(Layer, precision=st.sampled_from(["fp32", "fp16", "int8"]), range=st.none() | st.floats(1e-4, 6e4))
PLANS = st.builds(Plan, layers=st.dictionaries(NAMES, LAYERS, max_size=4), equalisation=VECTORS, input_means=VECTORS)
EXAMPLE = Plan(layers={"a/Conv": Layer(precision="int8", range=2.0)}, equalisation={"a/Conv": [1.0]}).to_text()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("plans") / "plan.json"


@given(
    plan=PLANS,
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    indent=st.sampled_from([None, 4, "\t"]),
)
def test_any_plan_reads_back_however_it_was_saved(path, plan, encoding, newline, indent):
    text = json.dumps(json.loads(plan.to_text()), indent=indent, sort_keys=True, ensure_ascii=False)
    path.write_text(text, encoding, newline=newline)
    assert read_plan(path) == plan


@given(content=damaged_json(json.loads(EXAMPLE)) | damaged_bytes(EXAMPLE.encode()))
def test_a_damaged_plan_is_a_plan_or_a_message(path, content):
    path.write_bytes(content)
    try:
        plan = read_plan(path)
    except PlanError as error:
        assert str(path) in str(error)
    else:
        assert all(layer.range is None or 0 < layer.range <= 65504 for layer in plan.layers.values())


def test_a_newer_plan_is_refused_by_version(path):
    path.write_text(json.dumps({"format": PLAN_FORMAT + 1, "nodes": []}))
    with pytest.raises(PlanError, match=f"has format {PLAN_FORMAT + 1}.*upgrade"):
        read_plan(path)


def test_a_plan_fits_sizes_at_which_its_layers_are_merged(tmp_path):
    from tests.export.test_build import attention_network

    options = {"precision": "int8", "gate_frames": 1}
    plan = build_module(attention_network(), tmp_path / "a", **options).path / "plan.json"
    assert "layers.0.qk/Conv" in read_plan(plan).named("int8")
    large = build_module(attention_network(), tmp_path / "b", plan=plan, sizes=(Size(200, 160),), **options)
    assert large.manifest.sort == "sampled" and b"layers.0.qk/Conv\x22" not in large.file("200x160.onnx").read_bytes()
