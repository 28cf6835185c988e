import re
import subprocess
import sys
from xml.etree import ElementTree

from tests.helpers import ROOT, refusal

PACKAGE = ROOT / "ros" / "fairweather_ros"


def test_colcon_builds_a_package_whose_executable_serves(in_ros, red_halver):
    found = in_ros("colcon_workspace", ROOT, red_halver())
    assert (found["front"]["status"], found["front"]["colours"], found["exit"]) == ("restored", [[60, 10, 20]], 0)
    assert found["launch file"] == (ROOT / "runtime" / "ros2" / "restore_launch.py").read_text()


def test_the_package_has_the_projects_version():
    version = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
    assert ElementTree.parse(PACKAGE / "package.xml").findtext("version") == version


def test_in_a_python_without_fairweather_the_executable_says_what_to_do():
    result = subprocess.run([sys.executable, "-I", "-S", PACKAGE / "restore"], capture_output=True, text=True)
    assert "Activate the environment" in refusal(result)
