"""Installs the node's executable and launch file where `ros2 run` and `ros2 launch` look for them."""

from xml.etree import ElementTree

from setuptools import setup

NAME = "fairweather_ros"

setup(
    name=NAME,
    version=ElementTree.parse("package.xml").findtext("version"),
    packages=[],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", ["launch/restore_launch.py"]),
        # As data it keeps its first line. A script would be tied to colcon's Python, which seldom has fairweather.
        (f"lib/{NAME}", ["restore"]),
    ],
)
