"""The node's parameters."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from rcl_interfaces.msg import ParameterDescriptor

from runtime.bundle.folder import first_fault
from runtime.errors import FairweatherError
from runtime.live.pipeline import MOST_CAMERAS

_Amount = Annotated[float, Field(ge=0)]


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    bundle: str = Field("", min_length=1, description="The bundle's folder. To change it, set it and call ~/swap")
    cameras: list[str] = Field(
        ["image_raw"], min_length=1, max_length=MOST_CAMERAS, description="The topics of sensor_msgs/Image"
    )
    backend: str = Field("auto", description="auto, tensorrt, tensorrt-rtx, cuda or cpu")
    device: int = Field(0, ge=0, description="Which GPU")
    deadline: _Amount = Field(0.1, description="Seconds after which a frame is carried or raw; 0 for never")
    queue_size: int = Field(4, ge=1, description="The frames of a camera that may wait")
    smooth: float = Field(-1.0, description="Seconds to smooth over; 0 for none, and negative for the bundle's default")
    every: int = Field(1, ge=1, description="The network sees one frame in so many, and the others are carried")
    carry: bool = Field(True, description="Whether a late frame may be carried. If not, it is always raw")
    masks: list[str] = Field([], description='A file for each of the cameras, in their order; "" for none')
    clear_below: _Amount = Field(0.0, description="Frames that change by fewer levels are clear; 0 for none")
    probe_every: float = Field(0.5, gt=0, description="Seconds between tries while it is clear")
    most_change: _Amount = Field(0.0, description="Frames that change by more levels are published raw; 0 for none")


def declare_parameters(node: Any, **defaults: object) -> Parameters:
    """Of any type, so that 1 serves for 1.0; and checked here. `defaults` replace the usual ones."""
    values = {}
    for name, field in Parameters.model_fields.items():
        descriptor = ParameterDescriptor(description=field.description, dynamic_typing=True, read_only=name != "bundle")
        values[name] = node.declare_parameter(name, defaults.get(name, field.default), descriptor).value
    _warn_of_unknown(node)
    for name in ("cameras", "masks"):
        if isinstance(values[name], str):
            values[name] = [values[name]] if values[name] else []
    try:
        given = Parameters.model_validate(values)
    except ValidationError as error:
        raise FairweatherError(f"the parameter {first_fault(error)}; set it with --ros-args -p NAME:=VALUE") from error
    if given.masks and len(given.masks) != len(given.cameras):
        raise FairweatherError(
            f"the parameter masks lists {len(given.masks)}, and cameras {len(given.cameras)}; "
            'give a file for each camera, in their order, and "" for one with no mask'
        )
    return given


def _warn_of_unknown(node: Any) -> None:
    """Names each parameter that was given and is not the node's. It is no error, as nodes can share a file of them."""
    for name in node._parameter_overrides:  # rclpy has no public list of those that were given.
        if node.has_parameter(name) or name.startswith("qos_overrides."):  # Its topics declare these later.
            continue
        similar = get_close_matches(name, Parameters.model_fields, n=1)
        advice = f"Did you mean {similar[0]}?" if similar else f"The node's are {', '.join(Parameters.model_fields)}"
        node.get_logger().warning(f"The parameter {name} is unknown, and is ignored. {advice}")
