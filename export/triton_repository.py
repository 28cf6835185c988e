"""Write a bundle's models into a Triton Inference Server model repository."""

from __future__ import annotations

import argparse
from pathlib import Path

from export.triton_models import write_repository
from runtime.bundle import Bundle
from runtime.errors import run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m export.triton_repository", description=__doc__)
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or existing repository")
    parser.add_argument("--name", default="fairweather", help="each model is called NAME_WxH")
    args = parser.parse_args()
    print("\n".join(write_repository(Bundle(args.bundle), args.out, args.name)))


if __name__ == "__main__":
    run_command(main)
