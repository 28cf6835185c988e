"""Arguments that the benchmarks share."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import get_args

from benchmarks.report.machine import CORES
from runtime.arguments import add_topic_argument, positive_float, positive_int
from runtime.errors import FrameError
from runtime.fit import Fit
from runtime.frames import Size, parse_size

EXTRAS = ("benchmarks", "build", "cpu")
SOURCE_HELP = "a checkpoint, an ONNX file, 'starter', 'dark-channel[-sky]', or a network's name for random weights"


def size(text: str) -> Size:
    try:
        return parse_size(text)
    except FrameError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--json", type=Path, metavar="FILE", help="the results, with hardware and versions")
    parser.add_argument("--html", type=Path, metavar="FILE", help="a report in one self-contained page")
    return parser


def add_models(parser: argparse.ArgumentParser, metavar: str = "MODEL") -> None:
    parser.add_argument("sources", nargs="*", default=["starter"], metavar=metavar, help=f"each: {SOURCE_HELP}")


def add_checkpoints(parser: argparse.ArgumentParser) -> None:
    help = "what the bundles were built from: once for all, or once for each"
    parser.add_argument("--checkpoint", action="append", default=[], metavar="MODEL", help=help)


def add_plot(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--plot", type=Path, default=Path(default), metavar="FILE.png", help=f"default: {default}")


def add_fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fit", choices=get_args(Fit), help="how a bundle takes a frame of a size that it lacks")


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    add_models(parser, "MODEL|BUNDLE")
    add_checkpoints(parser)
    parser.add_argument("--work-size", type=size, metavar="WxH", help="restore at this lower resolution")


def add_timing_arguments(parser: argparse.ArgumentParser, seconds: float) -> None:
    add = parser.add_argument
    add("--seconds", type=positive_float, default=seconds, help=f"the time budget of each case; default: {seconds}")
    add("--threads", type=positive_int, default=CORES, help="the same for every case; default: all cores")


def add_detector(parser: argparse.ArgumentParser) -> None:
    from detection import add_detector_arguments

    add = parser.add_argument
    help = "an ONNX file, a function as FILE.py:NAME, or a Transformers name or folder; default: %(default)s"
    add("--detector", default="facebook/detr-resnet-50", help=help)
    add_detector_arguments(parser)
    add("--confidence", type=share, default=0.5, help="the least that counts as a detection; default: 0.5")


def add_detection_arguments(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument
    help = "frames in bad weather: a folder, a video or a recording"
    add("--images", "--frames", type=Path, required=required, metavar="PATH", help=help)
    add_topic_argument(parser)
    add("--rate", type=positive_float, metavar="HZ", help="each folder of images is a video at this frame rate")
    add("--most", type=positive_int, metavar="N", help="frames to score; default: 1000, or all if they have boxes")
    add("--boxes", type=Path, metavar="PATH", help="VOC or YOLO files, or a COCO file; default: any beside the frames")
    add("--no-boxes", action="store_true", help="count objects, even if there are boxes beside the frames")
    add("--clear", type=Path, metavar="DIR", help="the same scenes in clear weather, where they exist")
    add_detector(parser)


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")
    return float(text)
