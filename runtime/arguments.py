"""Argument types that the commands share."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from runtime.backends.choice import CHOICES


def whole_number(text: str, least: int = 0) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def positive_int(text: str) -> int:
    return whole_number(text, least=1)


def positive_float(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not 0 or more seconds")
    return float(text)


def add_video_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--smooth", type=seconds, metavar="SECONDS", help="steady a video's tone; 0 is off; default: the bundle's")
    add(
        "--every",
        type=positive_int,
        default=1,
        metavar="N",
        help="the network sees one frame in N; the rest are carried",
    )


def add_bundle_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--backend", choices=CHOICES, default="auto", help="default: the fastest that can be used")
    parser.add_argument("--device", type=int, default=0, help="which GPU; default: 0")


def add_topic_argument(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    help = "which images to take from a ROS recording; may be repeated; default: its only camera"
    parser.add_argument("--topic", action="append", default=default or [], help=help)
