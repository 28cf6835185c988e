"""ros2 launch restore_launch.py bundle:=BUNDLE cameras:=[TOPIC,...] [parameters:=FILE]"""

from __future__ import annotations

from typing import Any

import yaml
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue


def _node(context: Any) -> list[Node]:
    given = context.launch_configurations
    parameters: list[Any] = [given["parameters"]] if given["parameters"] else []
    if given["bundle"]:
        parameters.append({"bundle": ParameterValue(given["bundle"], value_type=str)})
    if given["cameras"]:
        parameters.append({"cameras": yaml.safe_load(given["cameras"])})
    return [Node(executable=given["python"], arguments=["-m", "runtime.ros2"], parameters=parameters, output="screen")]


def generate_launch_description() -> LaunchDescription:
    arguments = (
        ("bundle", "", "The bundle's folder"),
        ("cameras", "", "The image topics, as [/front/image_raw,/rear/image_raw]"),
        ("parameters", "", "A file of the node's parameters"),
        ("python", "python3", "The Python that has fairweather"),
    )
    declared = [DeclareLaunchArgument(name, default_value=value, description=text) for name, value, text in arguments]
    return LaunchDescription([*declared, OpaqueFunction(function=_node)])
