"""Build a verified engine from the starter weights, and restore the built-in frames with it."""

from __future__ import annotations

import argparse
import logging
from pathlib import Path

import numpy as np

from export.engines.targets import TARGETS
from export.request.request import Request
from runtime.backends.devices import find_gpus
from runtime.errors import run_command
from runtime.fit import restore_picture
from runtime.frames import Frame, parse_size
from runtime.media.images import write_image
from runtime.restorer import Restorer

logger = logging.getLogger("fairweather.export")


def before_and_after(restorer: Restorer) -> Frame:
    """The built-in fog, rain and snow in a row, above the same restored."""
    import weather

    before = [scene.frame for scene in weather.ordinary_scenes(*restorer.sizes[0])]
    return np.vstack([np.hstack(before), np.hstack([restore_picture(restorer, frame) for frame in before])])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m export.demo", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")
    parser.add_argument("--size", default="640x360", metavar="WxH", help="default: 640x360")
    parser.add_argument("--target", choices=TARGETS, help="default: this machine's GPU, or rtx3090 if it has none")
    args = parser.parse_args()

    logger.info("Loading PyTorch")
    from export.build import build
    from export.writing.summary import summarise

    target = args.target or ("local" if find_gpus() else "rtx3090")
    built = build(Request(args.out / "bundle", sizes=(parse_size(args.size),), target=target))
    print(summarise(built.bundle, built.engines))
    logger.info("Restoring the built-in fog, rain and snow")
    picture = args.out / "before-after.jpg"
    with Restorer(built.bundle.path) as restorer:
        write_image(picture, before_and_after(restorer))
    print(f"Wrote {picture}, on the {restorer.backend} backend")


if __name__ == "__main__":
    run_command(main)
