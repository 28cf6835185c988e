"""Runs a module in a network namespace that has only the loopback address, so that no middleware reaches further."""

import fcntl
import os
import runpy
import socket
import struct
import subprocess
import sys
from pathlib import Path

_SET_FLAGS, _UP = 0x8914, 1
_UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")


def on_loopback(module, *arguments, python=sys.executable, **environment):
    """What it printed. Whatever it started ends with it."""
    import pytest

    if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no network namespace")
    command = [*_UNSHARE, python, "-m", "tests.loopback", module, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), **environment}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=240)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
