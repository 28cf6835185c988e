"""Build a verified engine from the starter weights, and restore the built-in frames with it."""

from __future__ import annotations

import argparse
from pathlib import Path

from export.request import Request
from export.summary import summarise
from export.targets import TARGETS
from runtime import Restorer
from runtime.devices import find_gpus
from runtime.errors import run_command
from runtime.images import write_image
from runtime.sizes import parse_size


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m export.demo", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")
    parser.add_argument("--size", default="640x360", metavar="WxH", help="default: 640x360")
    parser.add_argument("--target", choices=TARGETS, help="default: this machine's GPU, or rtx3090 if it has none")
    args = parser.parse_args()

    from export.build import build
    from export.showcase import before_and_after

    target = args.target or ("local" if find_gpus() else "rtx3090")
    bundle = build(Request(args.out / "bundle", sizes=(parse_size(args.size),), target=target)).bundle
    print(summarise(bundle))
    with Restorer(bundle.path) as restorer:
        write_image(picture := args.out / "before-after.jpg", before_and_after(restorer))
    print(f"Wrote {picture}, on the {restorer.backend} backend")


if __name__ == "__main__":
    run_command(main)
