"""What the ROS 2 node adds to a frame: from its callback to its call of publish, less the backend's time."""

from __future__ import annotations

import array
import os
import threading
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.timing.simulated_cameras import RATE, Load, fixed_delay
from runtime.backends.checks import percentiles
from runtime.ros_images import ENCODINGS


def node_overhead(bundle: Path, seconds: float) -> dict[str, Any]:
    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_LOCALHOST_ONLY="1")
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.parameter import Parameter
    from rclpy.publisher import Publisher
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import Image

    from runtime.ros2.node import RestoreNode

    taken, added, publishing, published = list[float](), list[float](), list[float](), threading.Event()
    take, publish = RestoreNode._take, Publisher.publish

    def timed_take(*arguments: Any) -> None:
        taken.append(time.monotonic())
        take(*arguments)

    def timed_publish(publisher: Any, message: Any) -> None:
        start, _ = time.monotonic(), publish(publisher, message)
        if publisher.topic.endswith("_restored"):
            added.append(start - taken[-1] - backend_times[-1])
            publishing.append(time.monotonic() - start)
            published.set()

    rclpy.init(args=[])
    with mock.patch.object(RestoreNode, "_take", timed_take), mock.patch.object(Publisher, "publish", timed_publish):
        given = {"bundle": str(bundle), "backend": "cpu", "cameras": ["/fairweather_benchmark/image"]}
        node = RestoreNode(parameter_overrides=[Parameter(name, value=value) for name, value in given.items()])
        (executor := SingleThreadedExecutor()).add_node(node)
        restorer, camera = node._restorer, node.create_publisher(Image, given["cameras"][0], qos_profile_sensor_data)
        (width, height), formats = restorer.sizes[0], restorer.formats
        frame = np.random.default_rng(0).integers(256, size=formats.input_shape(restorer.sizes[0]), dtype=np.uint8)
        encoding = next(name for name, (pixel_format, _) in ENCODINGS.items() if pixel_format == formats.input)
        image = Image(
            width=width, height=height, step=frame[0].size, encoding=encoding, data=array.array("B", frame.tobytes())
        )
        with fixed_delay(restorer, Load(1, 0.005, 1)) as backend_times:
            for _ in range(round(RATE * seconds)):
                published.clear()
                camera.publish(image)
                count = len(taken)
                while len(taken) == count:
                    executor.spin_once(1)
                published.wait(5)
                time.sleep(0.5 / RATE)
        node.close()
    rclpy.shutdown()
    own, middleware = percentiles(added), percentiles(publishing)
    return {
        "encoding": encoding,
        "frames": own["runs"],
        "node_p50_ms": own["p50"],
        "node_p99_ms": own["p99"],
        "publish_p50_ms": middleware["p50"],
    }
