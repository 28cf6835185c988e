"""The node's parameters."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from rcl_interfaces.msg import ParameterDescriptor

from runtime.bundle.folder import first_fault
from runtime.errors import FairweatherError

_Amount = Annotated[float, Field(ge=0)]


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    bundle: str = Field("", min_length=1, description="The bundle's folder. To change it, set it and call ~/swap")
    cameras: list[str] = Field(["image_raw"], min_length=1, description="The topics of sensor_msgs/Image")
    backend: str = Field("auto", description="auto, tensorrt, tensorrt-rtx, cuda or cpu")
    device: int = Field(0, ge=0, description="Which GPU")
    deadline: _Amount = Field(0.1, description="Seconds after which a frame is published raw; 0 for never")
    queue_size: int = Field(4, ge=1, description="The frames of a camera that may wait")
    clear_below: _Amount = Field(0.0, description="Frames that change by fewer levels are clear; 0 for none")
    probe_every: float = Field(0.5, gt=0, description="Seconds between tries while it is clear")
    most_change: _Amount = Field(0.0, description="Frames that change by more levels are published raw; 0 for none")


def declare_parameters(node: Any) -> Parameters:
    """Of any type, so that 1 serves for 1.0; and checked here."""
    values = {}
    for name, field in Parameters.model_fields.items():
        descriptor = ParameterDescriptor(description=field.description, dynamic_typing=True, read_only=name != "bundle")
        values[name] = node.declare_parameter(name, field.default, descriptor).value
    _warn_of_unknown(node)
    if isinstance(values["cameras"], str):
        values["cameras"] = [values["cameras"]]
    try:
        return Parameters.model_validate(values)
    except ValidationError as error:
        raise FairweatherError(f"the parameter {first_fault(error)}; set it with --ros-args -p NAME:=VALUE") from error


def _warn_of_unknown(node: Any) -> None:
    """Names each parameter that was given and is not the node's. It is no error, as nodes can share a file of them."""
    for name in node._parameter_overrides:  # rclpy has no public list of those that were given.
        if node.has_parameter(name) or name.startswith("qos_overrides."):  # Publishers declare these later.
            continue
        similar = get_close_matches(name, Parameters.model_fields, n=1)
        advice = f"Did you mean {similar[0]}?" if similar else f"The node's are {', '.join(Parameters.model_fields)}"
        node.get_logger().warning(f"The parameter {name} is unknown, and is ignored. {advice}")
