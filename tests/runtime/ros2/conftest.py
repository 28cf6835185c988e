import json
import sys
from pathlib import Path

import pytest

from tests.loopback import on_loopback

ROS = Path(sys.prefix, "ros")


@pytest.fixture(scope="session")
def in_ros(tmp_path_factory):
    """Runs one of the scenarios on the loopback address alone, and returns what it saw."""
    if not (ROS / "installed").exists():
        pytest.skip("scripts/install-ros has not run")

    def run(scenario, *arguments):
        environment = {
            "python": ROS / "bin" / "python",
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
            "ROS_HOME": str(tmp_path_factory.mktemp("ros")),
        }
        printed = on_loopback("tests.runtime.ros2.scenarios", scenario, *arguments, **environment)
        return json.loads(printed.splitlines()[-1])

    return run
