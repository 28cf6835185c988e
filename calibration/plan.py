"""A precision plan, as people read and edit it.

docs/precision.md describes the file. `plan_upgrade.py` brings earlier formats up to this one.
"""

from __future__ import annotations

import difflib
import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import onnx_ir as ir
from pydantic import BeforeValidator, Field, ValidationError

from calibration.fp16.conversion import FP16_MAX, is_float, unsafe_in_half
from calibration.layers import weight_layers
from onnx_graphs import block_of, name_of
from runtime.bundle.choices import Precision
from runtime.bundle.folder import first_fault
from runtime.bundle.manifest import Record
from runtime.errors import FairweatherError

PLAN_FORMAT: Final = 3
#: Under this key a graph lists the layers that it has merged into others. A plan may name them, to no effect.
ABSORBED = "fairweather.absorbed"
#: "block/*" names all of a block's nodes at once, since they differ with the frame size and the lowering.
REST_OF_BLOCK = "/*"
LARGEST_PLAN = 64 << 20


class PlanError(FairweatherError):
    """A plan that cannot be read, or that does not fit the network."""


def _without_case_or_spaces(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


_Magnitude = Annotated[float, Field(gt=0, le=FP16_MAX, strict=True)]


SECTIONS = ("layers", "equalisation", "input_means")


class Layer(Record):
    precision: Annotated[Precision, BeforeValidator(_without_case_or_spaces)]
    #: The largest input that INT8 holds, after equalisation. Other precisions keep it, ready for an edit.
    range: _Magnitude | None = None


class Plan(Record):
    format: Literal[1, 2, 3] = PLAN_FORMAT
    #: A node that is not listed is in FP16, unless it must be in FP32 in every graph.
    layers: dict[str, Layer]
    #: For INT8 layers: what each input channel is divided by, and its mean, which corrects the layer's bias.
    equalisation: dict[str, list[_Magnitude]] = Field(default_factory=dict)
    input_means: dict[str, list[float]] = Field(default_factory=dict)

    def named(self, precision: Precision) -> list[str]:
        return [name for name, layer in self.layers.items() if layer.precision == precision]

    def with_int8(self, names: Collection[str]) -> Plan:
        """The plan with these layers in INT8 and no others."""
        layers = {
            name: Layer(precision="int8" if name in names else "fp16", range=layer.range)
            for name, layer in self.layers.items()
            if layer.precision != "fp32"
        }
        return self.model_copy(update={"layers": {**self.layers, **layers}})

    def in_fp32(self, model: ir.Model) -> set[str]:
        """The names of the nodes that the plan puts in FP32, by their own entry or else by their block's."""
        names = set()
        for node in model.graph:
            entry = self.layers.get(name_of(node)) or self.layers.get(block_of(node) + REST_OF_BLOCK)
            if entry and entry.precision == "fp32":
                names.add(name_of(node))
        return names

    def with_fp32(self, names: Iterable[str]) -> Plan:
        return self.model_copy(update={"layers": {**self.layers, **dict.fromkeys(names, Layer(precision="fp32"))}})

    def without(self, names: Collection[str]) -> Plan:
        kept = {}
        for title in SECTIONS:
            kept[title] = {name: entry for name, entry in getattr(self, title).items() if name not in names}
        return self.model_copy(update=kept)

    def for_graph(self, model: ir.Model) -> Plan:
        """The plan without the nodes that this graph lacks, such as those of other frame sizes."""
        return self.without(set(self.layers) - {node.name for node in model.graph})

    def to_text(self) -> str:
        """JSON with one layer a line."""
        sections = [f' "format": {self.format}']
        for title, entries in self.model_dump(exclude_none=True, exclude={"format"}).items():
            lines = ",".join(f"\n  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
            sections.append(f' "{title}": {{{lines}\n }}')
        return "{\n" + ",\n".join(sections) + "\n}\n"


def precision_of(plan: Plan | None) -> Precision:
    """The precision of a graph under this plan. A graph with no plan is in FP32."""
    if plan is None:
        return "fp32"
    return "int8" if plan.named("int8") else "fp16"


def read_plan(path: Path) -> Plan:
    if path.stat().st_size > LARGEST_PLAN:
        raise PlanError(f"{path} is larger than the limit of {LARGEST_PLAN >> 20} MiB")
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        version = content.setdefault("format", 1) if isinstance(content, dict) else None
        if isinstance(version, int) and version > PLAN_FORMAT:
            raise PlanError(f"{path} has format {version}, and this fairweather reads up to {PLAN_FORMAT}; upgrade it")
        return Plan.model_validate(content)
    except ValidationError as error:
        raise PlanError(f"{path} is not a valid plan: {first_fault(error)}") from error
    except (ValueError, RecursionError) as error:
        raise PlanError(f"{path} is not plain JSON, which has no comments or trailing commas: {error}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries and entries[key] != value:
            raise ValueError(f"{key!r} is given twice, with different values")
        entries[key] = value
    return entries


def absorbed_layers(models: Sequence[ir.Model]) -> set[str]:
    """The names of the layers that any of these graphs has merged into others."""
    return {name for model in models for name in model.metadata_props.get(ABSORBED, "").split()}


def check_plan(plan: Plan, models: Sequence[ir.Model]) -> None:
    """Raises a PlanError for the first entry that does not fit these graphs of one network."""
    float_nodes = [node for model in models for node in model.graph if is_float(node)]
    nodes = set(map(name_of, float_nodes))
    plan = plan.without(absorbed_layers(models) - nodes)
    nodes |= {block_of(node) + REST_OF_BLOCK for node in float_nodes}
    always_fp32 = {name for model in models for name in unsafe_in_half(model)}
    channels = {name: layer.channels for model in models for name, layer in weight_layers(model).items()}
    for name in (*plan.layers, *plan.equalisation, *plan.input_means):
        if name not in nodes:
            guess = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, nodes, n=1))
            raise PlanError(f"the plan names {name!r}, which this network does not have{guess}")
    for name, layer in plan.layers.items():
        if name in always_fp32 and layer.precision != "fp32":
            raise PlanError(f"the plan puts {name!r} in {layer.precision}, but it is safe only in fp32")
        if layer.precision == "int8" and name not in channels:
            raise PlanError(f"the plan puts {name!r} in int8, which is only for convolutions and linear layers")
        if layer.precision == "int8" and layer.range is None:
            raise PlanError(f"the plan puts {name!r} in int8 with no range; a plan from --precision int8 has them all")
    for title, section in (("equalisation", plan.equalisation), ("input_means", plan.input_means)):
        for name, values in section.items():
            if len(values) != channels.get(name):
                raise PlanError(
                    f"the plan's {title} has {len(values)} values for {name!r}, not {channels.get(name, 0)}"
                )
