import shlex
from dataclasses import replace

import pytest

from export.build import build
from export.candidates import int8
from export.forms.row_column_sorts import SurfaceCurve
from export.request.request import Request
from export.writing.summary import summarise
from runtime import ParityError
from runtime.bundle.choices import COARSE, LEAN
from runtime.frames import Size
from tests.helpers import build_module, two_attentions

LARGE = {"sizes": (Size(131, 127),), "gate_frames": 1}


@pytest.fixture
def wrong_table(monkeypatch):
    def steep(self, values, results, right=SurfaceCurve.forward):
        return right(self, values, results + 500 * values)

    monkeypatch.setattr(SurfaceCurve, "forward", steep)


def test_auto_takes_it_first_and_its_fallback_sorts_whole_rows(tmp_path):
    manifest = build_module(two_attentions(), tmp_path / "b", **LARGE, target="rtx3090", tensorrt="rtx").manifest
    assert (manifest.sort, manifest.lowering, manifest.passed_over) == ("coarse", COARSE, {})
    assert manifest.graphs[0].engines and not manifest.candidates["careful"].lowering.coarse


def test_when_it_fails_auto_says_why_and_how_to_earn_it(wrong_table, tmp_path):
    request = Request(tmp_path / "b", two_attentions(), target="cpu", **LARGE)
    bundle = build(request).bundle
    assert bundle.manifest.lowering == LEAN
    typed = replace(request, checkpoint="my net; rm.pth", frames=tmp_path / "a $b")
    *_, why, _, command = summarise(bundle, request=typed).splitlines()
    assert why.startswith("The faster coarse lowering was passed over: frame 'fog': PSNR is")
    options = ["--frames", str(typed.frames), "--student", "same", "--size", "131x127", "--out", "tuned"]
    assert shlex.split(command) == ["python", "-m", "training.distil", "my net; rm.pth", *options]


def test_asked_for_by_name_it_never_gives_way(wrong_table, tmp_path, monkeypatch):
    monkeypatch.setattr("export.candidates.judging.first_divergence", lambda *_: None)
    with pytest.raises(ParityError, match="the coarse graph fails the parity gate"):
        build_module(two_attentions(), tmp_path / "b", sort="coarse", **LARGE)


def test_an_int8_plan_that_fails_only_on_it_still_builds(tmp_path, monkeypatch):
    def judge_int8(job, attempt, cases, real=int8.judge_int8):
        if attempt.lowering.coarse:
            raise ParityError("too far")
        return real(job, attempt, cases)

    monkeypatch.setattr(int8, "judge_int8", judge_int8)
    plan = tmp_path / "plan.json"
    plan.write_text('{"layers": {"layers.1.v/Conv": {"precision": "int8", "range": 2}}}')
    manifest = build_module(two_attentions(), tmp_path / "b", plan=plan, **LARGE).manifest
    assert (manifest.precision, manifest.sort) == ("int8", "sampled") and "too far" in manifest.passed_over["coarse"]
