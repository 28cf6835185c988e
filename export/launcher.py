"""The `fairweather` command. Unlike `python -m`, it works beside a user's own export.py or benchmarks.py."""

from __future__ import annotations

import runpy
import sys

_PACKAGES = ("benchmarks", "calibration", "export", "runtime", "training")


def main() -> None:
    module = sys.argv[1] if len(sys.argv) > 1 else ""
    if module.partition(".")[0] not in _PACKAGES:
        sys.exit("usage: fairweather MODULE [ARGUMENT]..., as for python -m. Try: fairweather export.doctor")
    del sys.argv[1]
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except ImportError as error:
        sys.exit(f"error: {error}")
