"""What a user's own model expects of a picture."""

from __future__ import annotations

import argparse
import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, get_args

from runtime.arguments import positive_int
from runtime.errors import ModelError

#: A graph records them under this key, as JSON.
CONVENTIONS = "fairweather.conventions"
LARGEST_MULTIPLE = 512

ChannelOrder = Literal["rgb", "bgr", "luma"]
Layout = Literal["nchw", "nhwc"]


@dataclass(frozen=True)
class Conventions:
    #: The values of black and of white, going in; and coming out too, unless `output_range` says otherwise.
    value_range: tuple[float, float] = (0, 1)
    channel_order: ChannelOrder = "rgb"
    #: Frames are padded to it by reflection, and the result is cropped.
    size_multiple: int = 1
    #: Whether an ONNX file relies on the order of ties. The file itself cannot say so.
    stable_sorts: bool = False
    # The fields below stay out of the repr, since stored distillation runs hold a hash of it.
    #: By default NCHW, unless an ONNX file's shape says otherwise.
    layout: Layout | None = field(default=None, repr=False)
    #: Which of several results is the picture.
    output: int | None = field(default=None, repr=False)
    output_range: tuple[float, float] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, (black, white) in (("value", self.value_range), ("output", self.result_range)):
            if not -math.inf < black < white < math.inf:
                raise ModelError(f"the {name} range must run from black up to white, not from {black} to {white}")
        if not 1 <= self.size_multiple <= LARGEST_MULTIPLE:
            raise ModelError(f"the size multiple must be from 1 to {LARGEST_MULTIPLE}, not {self.size_multiple}")

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Conventions:
        """Made from the parsed options of `add_convention_arguments`, which it removes from `options`."""
        names = [option.name for option in fields(cls)]
        given = {name: options.pop(name) for name in names if name in options}
        for name in given.keys() & {"value_range", "output_range"}:
            given[name] = tuple(given[name])
        return cls(**given)

    @property
    def result_range(self) -> tuple[float, float]:
        return self.output_range or self.value_range

    def changes_for(self, other: Conventions) -> dict[str, Any]:
        """The options, by name, that turn these conventions into `other`."""
        changed = {}
        for name, value in asdict(other).items():
            if name != "output_range" and value != getattr(self, name):
                changed[name] = value
        if (self.output_range or other.value_range) != other.result_range:
            changed["output_range"] = other.result_range
        return changed

    def options_for(self, other: Conventions) -> str:
        """Those options as they are typed on the command line."""
        words = []
        for name, value in self.changes_for(other).items():
            typed = " ".join(f"{number:g}" for number in value) if isinstance(value, tuple) else value
            words.append(f"--{name.replace('_', '-')} {typed}")
        return " ".join(words)

    def __str__(self) -> str:
        clauses = [f"{self.channel_order.upper()} from {self.value_range[0]:g} to {self.value_range[1]:g}"]
        if self.size_multiple > 1:
            clauses.append(f"sides padded to a multiple of {self.size_multiple}")
        if self.layout == "nhwc":
            clauses.append("as NHWC")
        if self.output is not None:
            clauses.append(f"output {self.output}")
        if self.output_range:
            clauses.append(f"giving {self.output_range[0]:g} to {self.output_range[1]:g}")
        return ", ".join(clauses)


def add_convention_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a model of your own", argument_default=argparse.SUPPRESS).add_argument
    add("--value-range", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="default: 0 1")
    add("--output-range", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="default: the value range")
    add("--channel-order", type=str.lower, choices=get_args(ChannelOrder), help="default: rgb; luma is Y alone")
    add("--layout", type=str.lower, choices=get_args(Layout), help="default: nchw, or what an ONNX file's shape says")
    add("--output", type=int, metavar="N", help="which of several results is the picture, from 0; -1 is the last")
    add("--size-multiple", type=positive_int, metavar="N", help="its sides must be a multiple of N")
    add("--stable-sorts", action="store_true", help="an ONNX file relies on the order of ties; twice the sorting")
