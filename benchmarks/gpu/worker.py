"""Makes one check, and writes what it found. A failure is its traceback and its exit status."""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path

from benchmarks.gpu.checks import Skipped


def main(function: str, *arguments: str) -> None:
    module, name = function.split(":")
    try:
        found = {"status": "passed", "figures": getattr(importlib.import_module(module), name)(*arguments[:-1])}
    except Skipped as reason:
        found = {"status": "skipped", "detail": str(reason)}
    Path(arguments[-1]).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
