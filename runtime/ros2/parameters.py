"""The node's parameters."""

from __future__ import annotations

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
    if isinstance(values["cameras"], str):
        values["cameras"] = [values["cameras"]]
    try:
        return Parameters.model_validate(values)
    except ValidationError as error:
        raise FairweatherError(f"the parameter {first_fault(error)}; set it with --ros-args -p NAME:=VALUE") from error
