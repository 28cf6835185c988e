"""Restore cameras' images in ROS 2: python -m runtime.ros2 --ros-args -p bundle:=BUNDLE -p cameras:=[TOPIC,...]"""

from __future__ import annotations

import argparse
import sys
from contextlib import closing, suppress

from runtime.errors import BackendError, run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m runtime.ros2", description=__doc__, epilog="See docs/ros.md.")
    parser.add_argument("--ros-args", nargs=argparse.REMAINDER, help="parameters and remappings, as for any node")
    parser.parse_args(sys.argv[1 : sys.argv.index("--ros-args")] if "--ros-args" in sys.argv else None)
    try:
        import rclpy
        from rclpy.executors import ExternalShutdownException

        from runtime.ros2.node import RestoreNode
    except ImportError as error:
        raise BackendError(
            f"ROS 2 cannot be imported ({error}). Source its setup.bash, and use the Python that it was built for, "
            "in an environment made with --system-site-packages"
        ) from error

    try:
        rclpy.init(args=sys.argv)
    except RuntimeError as error:
        raise BackendError(f"ROS 2 refuses its arguments: {error}") from error
    try:
        with closing(RestoreNode()) as node, suppress(KeyboardInterrupt, ExternalShutdownException):
            rclpy.spin(node)
    finally:
        rclpy.try_shutdown()


if __name__ == "__main__":
    run_command(main)
