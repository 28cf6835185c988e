"""A build's options. The command and the function share one parser, so they refuse the same, in the same words."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from export.request.request import CHOICES, DEFAULT_GATE_FRAMES, MOST_GATE_FRAMES, Request, check_yuv_options
from export.sources.conventions import Conventions, add_convention_arguments
from runtime.arguments import add_topic_argument, positive_float
from runtime.bundle.formats import Formats
from runtime.errors import FairweatherError
from runtime.frames import parse_size

if TYPE_CHECKING:
    from torch import nn

_FLAGS = ("keep_frames", "stable_sorts")


def add_build_arguments(parser: argparse.ArgumentParser) -> None:
    """The parser leaves out what is not given."""

    def choose(option: str, help: str) -> None:
        parser.add_argument(option, type=str.lower, choices=CHOICES[option[2:].replace("-", "_")], help=help)

    add = parser.add_argument
    add("--checkpoint-key", metavar="KEY", help="which of several sets of weights in the checkpoint")
    add("--size", action="append", metavar="WxH", help="may be repeated; default: that of --frames, else 1280x720")
    choose("--target", "default: rtx3090; local is whichever GPU this machine has")
    choose("--tensorrt", "default: the one that can build for the target here")
    choose("--precision", "default: fp16, or fp32 for the cpu")
    choose("--sort", "default: auto, the fastest lowering that passes the gate")
    choose("--candidate", "make the engine from this graph; default: the fastest that passes on the GPU")
    add("--frames", type=Path, metavar="DIR|VIDEO", help="your own frames, for calibration and the gate")
    add_topic_argument(parser, argparse.SUPPRESS)
    add("--keep-frames", action="store_true", help="store three of them in the bundle, in place of built-in goldens")
    add("--ground-truth", type=Path, metavar="DIR", help="clean frames that match --frames by name")
    add("--gate-frames", type=int, metavar="N", help=f"1 to {MOST_GATE_FRAMES}; default: {DEFAULT_GATE_FRAMES}")
    add("--max-loss", type=positive_float, metavar="DB", help="the PSNR that INT8 may cost; default: 0.3")
    add("--plan", type=Path, metavar="FILE", help="use this precision plan, such as a bundle's plan.json")
    choose("--input-format", "default: that of a recording's camera in --frames, else rgb")
    choose("--output-format", "default: bgr for bgr input, else rgb; tensor is float CHW")
    choose("--yuv-matrix", "default: bt601")
    choose("--yuv-range", "default: limited")
    add("--work-size", metavar="WxH", help="restore at this lower resolution; it changes the picture")
    add_convention_arguments(parser)


def make_request(model: str | Path | nn.Module, out: str | Path, options: dict[str, Any]) -> Request:
    """From parsed options."""
    options = dict(options)
    key = options.pop("checkpoint_key", None)
    if key is not None:
        if not isinstance(model, str | Path):
            raise FairweatherError("--checkpoint-key is for a checkpoint's file")
        model = f"{model}#{key}"
    stated, sizes = frozenset(options), tuple(map(parse_size, options.pop("size", ())))
    if options.get("input_format") == "bgr":
        options.setdefault("output_format", "bgr")
    names = ("input_format", "output_format", "yuv_matrix", "yuv_range")
    formats = Formats(**{name.removesuffix("_format"): options.pop(name) for name in names if name in options})
    if "input_format" in stated or "frames" not in stated:  # Else the frames may yet show a YUV camera.
        check_yuv_options(formats, stated)
    options["topics"] = tuple(options.pop("topic", ()))
    if "work_size" in options:
        options["work_size"] = parse_size(options["work_size"])
    conventions = Conventions.taken_from(options)
    return Request(Path(out), model, sizes, formats=formats, conventions=conventions, stated=stated, **options)


class _RaisingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise FairweatherError(message)


def parse_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    """Such as size=["720p"], input_format="nv12" or value_range=(-1, 1). None stands for the default."""
    parser = _RaisingParser(argument_default=argparse.SUPPRESS, allow_abbrev=False, add_help=False)
    add_build_arguments(parser)
    return vars(parser.parse_args([word for name, x in keywords.items() if x is not None for word in _words(name, x)]))


def _words(name: str, value: Any) -> Iterator[str]:
    option, is_sequence = f"--{name.replace('_', '-')}", isinstance(value, Sequence) and not isinstance(value, str)
    if name in _FLAGS and isinstance(value, bool):
        yield from [option] * value
    elif is_sequence and name in ("value_range", "output_range"):
        yield from (option, *(f" {x}" for x in value))  # With the space, -1e3 is no option.
    elif is_sequence and name.endswith("size") and any(isinstance(x, Integral) for x in value):
        yield f"{option}={'x'.join(map(str, value))}"
    elif is_sequence and name in ("size", "topic"):
        yield from (word for each in value for word in _words(name, each))
    else:
        yield f"{option}={value}"
