"""What the ROS 2 node adds to a frame: from its callback to its call of publish, less the backend's time."""

from __future__ import annotations

import array
import os
import queue
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing.delayed_backend import DelayedRestorer, Delays
from benchmarks.timing.simulated_cameras import RATE
from runtime.backends.checks import percentiles
from runtime.errors import FairweatherError
from runtime.restorer import Restorer
from runtime.ros_images import ENCODINGS, restored_topic

_TOPIC = "/fairweather_benchmark/image"
#: In seconds: the backend's time, and the longest wait for a frame.
_DELAY, _PATIENCE = 0.005, 5


class _TimedPublisher:
    def __init__(self, publisher: Any, spans: queue.SimpleQueue[tuple[float, float]]) -> None:
        self._publisher, self._spans = publisher, spans

    def publish(self, message: Any) -> None:
        start = time.monotonic()
        self._publisher.publish(message)
        self._spans.put((start, time.monotonic()))


class _Stopwatch:
    """Put before a node's class, it notes when each image is taken, and when its result is published."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.taken: list[float] = []
        #: The start and the end of each call of publish.
        self.published: queue.SimpleQueue[tuple[float, float]] = queue.SimpleQueue()
        super().__init__(*arguments, **options)

    def create_subscription(
        self, kind: type, topic: str, callback: Callable[..., None], *rest: Any, **options: Any
    ) -> Any:
        def timed(message: Any) -> None:
            self.taken.append(time.monotonic())
            callback(message)

        return super().create_subscription(kind, topic, timed if topic == _TOPIC else callback, *rest, **options)  # type: ignore[misc]

    def create_publisher(self, kind: type, topic: str, *rest: Any, **options: Any) -> Any:
        publisher = super().create_publisher(kind, topic, *rest, **options)  # type: ignore[misc]
        return _TimedPublisher(publisher, self.published) if topic == restored_topic(_TOPIC) else publisher


def node_overhead(bundle: Path, seconds: float) -> dict[str, Any]:
    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_LOCALHOST_ONLY="1")
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.parameter import Parameter
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import Image

    from runtime.ros2.node import RestoreNode

    class TimedNode(_Stopwatch, RestoreNode):
        pass

    rclpy.init(args=[])
    restorer = DelayedRestorer(bundle, Delays(_DELAY, step=0))
    image = Image(**_image_fields(restorer))
    added, publishing = [], []
    # The deadline is long, so that on a busy machine each frame still goes through the backend.
    parameters = [Parameter("cameras", value=[_TOPIC]), Parameter("deadline", value=float(_PATIENCE))]
    with closing(TimedNode(restorer, parameter_overrides=parameters)) as node:
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        camera = node.create_publisher(Image, _TOPIC, qos_profile_sensor_data)
        for number in range(max(1, round(RATE * seconds))):
            camera.publish(image)
            give_up = time.monotonic() + _PATIENCE
            while len(node.taken) == number:
                if time.monotonic() > give_up:
                    raise FairweatherError("ROS 2 lost an image on its way to the node; raise its buffers")
                executor.spin_once(1)
            start, end = node.published.get(timeout=2 * _PATIENCE)
            added.append(start - node.taken[-1] - restorer.backend_times[-1])
            publishing.append(end - start)
            time.sleep(0.5 / RATE)
    rclpy.shutdown()
    own, middleware = percentiles(added), percentiles(publishing)
    return {
        "encoding": image.encoding,
        "frames": own["runs"],
        "node_p50_ms": own["p50"],
        "node_p99_ms": own["p99"],
        "publish_p50_ms": middleware["p50"],
    }


def _image_fields(restorer: Restorer) -> dict[str, Any]:
    """Noise, in the bundle's own size and pixel format."""
    size, formats = restorer.sizes[0], restorer.formats
    frame = np.random.default_rng(0).integers(256, size=formats.input_shape(size), dtype=np.uint8)
    encoding = next(name for name, (pixel_format, _) in ENCODINGS.items() if pixel_format == formats.input)
    data = array.array("B", frame.tobytes())
    return {"width": size.width, "height": size.height, "step": frame[0].size, "encoding": encoding, "data": data}
