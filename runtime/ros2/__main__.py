"""Restore cameras' images in ROS 2: python -m runtime.ros2 --ros-args -p bundle:=BUNDLE -p cameras:=[TOPIC,...]"""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Callable
from contextlib import closing

from runtime.errors import BackendError, run_command

#: Python runs a signal's handler only between waits for ROS, so each wait is at most this many seconds.
_LONGEST_WAIT = 0.1


def main() -> None:
    # Until the node serves there is nothing to finish. An exception would come out of ROS's imports as a traceback.
    _on_stop_signal(lambda: os._exit(0))
    parser = argparse.ArgumentParser(prog="python -m runtime.ros2", description=__doc__, epilog="See docs/ros.md.")
    parser.add_argument("--ros-args", nargs=argparse.REMAINDER, help="parameters and remappings, as for any node")
    parser.parse_args(sys.argv[1 : sys.argv.index("--ros-args")] if "--ros-args" in sys.argv else None)
    try:
        import rclpy
        from rclpy.executors import SingleThreadedExecutor
        from rclpy.signals import SignalHandlerOptions

        from runtime.ros2.node import RestoreNode
    except ImportError as error:
        raise BackendError(
            f"ROS 2 cannot be imported ({error}). Source its setup.bash, and use the Python that it was built for, "
            "in an environment made with --system-site-packages"
        ) from error

    try:
        # ROS's own handlers would shut it down in the middle of a call, which then raises.
        rclpy.init(args=sys.argv, signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise BackendError(f"ROS 2 refuses its arguments: {error}") from error
    try:
        with closing(RestoreNode()) as node:
            stop_requests: list[bool] = []  # Not an Event, whose lock a second signal could find taken.
            _on_stop_signal(lambda: stop_requests.append(True))
            executor = SingleThreadedExecutor()
            executor.add_node(node)
            while not stop_requests:
                executor.spin_once(_LONGEST_WAIT)
    finally:
        rclpy.try_shutdown()


def _on_stop_signal(action: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: action())


if __name__ == "__main__":
    run_command(main)
