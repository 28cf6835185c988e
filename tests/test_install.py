"""The README's commands, run from a wheel, in a folder that has packages of its own."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
import torch

from runtime.errors import install_command
from runtime.media.images import read_image, write_image
from tests.helpers import ROOT, command, noise, refusal, small, succeeds


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("install")
    unwanted = shutil.ignore_patterns(".*", "demo", "docs", "tests", "__pycache__")
    source, site, home = shutil.copytree(ROOT, root / "source", ignore=unwanted), root / "site", root / "detector"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", root, source], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *root.glob("*.whl")], check=True)
    shutil.rmtree(source)
    for package in ("models", "utils"):
        (home / package).mkdir(parents=True)
        (home / package / "__init__.py").write_text("raise SystemExit('the wrong package')")

    def run(*words):
        environment = {**os.environ, "PYTHONPATH": str(site), "PATH": f"{site / 'bin'}:{os.environ['PATH']}"}
        return succeeds(subprocess.run(words, cwd=home, env=environment, capture_output=True, text=True))

    run.home, run.site = home, site
    return run


def test_the_wheel_holds_the_starter_and_the_reports_page(run):
    assert (run.site / "networks/weights/starter.safetensors").is_file() and (
        run.site / "benchmarks/report/page.html"
    ).is_file()
    assert str(run.site) in run(sys.executable, "-c", "import runtime; print(runtime.__file__)")


def test_the_readmes_commands(run):
    readme = (ROOT / "README.md").read_text()
    torch.save(small("aodnet").state_dict(), run.home / "model.pth")
    (run.home / "photos").mkdir()
    write_image(run.home / "photos" / "a.jpg", noise())
    lines = re.findall(r"^python (-m .*)", readme, re.M)
    assert len(lines) >= 4
    for line in lines:
        run(sys.executable, *shlex.split(line, comments=True))
    assert read_image(run.home / "restored" / "a.png").shape == noise().shape
    (program,) = re.findall(r"```python\n(.*?)```", readme, re.S)
    before = "import numpy; frame = numpy.zeros((720, 1280, 3), 'uint8')\n"
    assert run(sys.executable, "-c", f"{before}{program}print(clean.shape)") == "(720, 1280, 3)\n"
    assert all(os.access(ROOT / script, os.X_OK) for script in re.findall(r"^(scripts/\S+)", readme, re.M))


def test_the_launcher_works_beside_an_export_py(run):
    shadow = run.home / "export.py"
    shadow.write_text("raise SystemExit('the wrong module')")
    printed = run("fairweather", "export.doctor")
    shadow.unlink()
    assert re.search(r"rtx3090 +yes, with TensorRT", printed) and re.search(r"cpu +yes", printed)


def test_the_doctor_on_a_bare_install_gives_the_commands():
    printed = succeeds(command("export.doctor", without=("torch", "onnxruntime", "polygraphy", "tensorrt_rtx", "av")))
    assert all(install_command(extras) in printed for extras in ("video", "rtx", "build,cpu,engine"))
    assert "there is no NVIDIA GPU" in printed


def test_a_missing_extra_gets_a_command_that_names_real_extras():
    words = shlex.split(refusal(command("benchmarks.latency", without=("tabulate", "torch"))).partition("run: ")[2])
    assert words == [
        sys.executable,
        "-m",
        "pip",
        "install",
        f"fairweather[benchmarks,build]=={metadata.version('fairweather')}",
    ]
    assert {"benchmarks", "build"} < set(metadata.metadata("fairweather").get_all("Provides-Extra"))


def test_every_link_in_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if heading else []
            assert not heading or heading in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles], (
                page.name,
                heading,
            )
