"""The options that say how a detector is read, for every command that takes one."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from detection.classes import Classes, read_names
from detection.detector import Detector, open_detector
from runtime.frames import parse_size


def add_detector_arguments(parser: argparse.ArgumentParser) -> None:
    """All but --detector itself, whose default differs between commands."""
    add = parser.add_argument
    add("--merge", action="append", default=[], metavar="NAME=A,B", help="score these classes as one; may be repeated")
    add("--classes", action="append", default=[], metavar="A,B", help="score only these, named as after merging")
    add("--names", type=Path, metavar="FILE", help="the detector's classes, if it names none: one a line, or data.yaml")
    add("--detector-size", metavar="WxH", help="its input, if that is free; default: its own, or 640x640")


def classes_from(args: argparse.Namespace) -> Classes:
    return Classes.parse(args.merge, args.classes)


def detector_from(args: argparse.Namespace, given: str | Callable[..., Any] | None = None) -> Detector:
    """`given` stands in for --detector."""
    names = read_names(args.names) if args.names else None
    size = parse_size(args.detector_size) if args.detector_size else None
    return open_detector(args.detector if given is None else given, classes_from(args), names, size)
