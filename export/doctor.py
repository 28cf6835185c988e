"""Show what is installed, and which targets can be built and which backends can run on this machine."""

from __future__ import annotations

import argparse

from export.readiness import describe_readiness
from runtime.errors import run_command


def main() -> None:
    argparse.ArgumentParser(prog="python -m export.doctor", description=__doc__).parse_args()
    print("\n".join(describe_readiness()))


if __name__ == "__main__":
    run_command(main)
