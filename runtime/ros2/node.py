"""Images in on each camera's topic, and out on its sibling, with the same header."""

from __future__ import annotations

import array
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.qos_overriding_options import InvalidQosOverridesError, QoSOverridingOptions
from rclpy.task import Future
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from runtime.errors import BundleError, FairweatherError, FrameError
from runtime.live import LivePipeline, Result
from runtime.restorer import Restorer
from runtime.ros2.parameters import Parameters, declare_parameters
from runtime.ros2.reports import camera_report, diagnostic_array
from runtime.ros_images import pixels_of, restored_topic, stamp_seconds
from runtime.ros_status import Level, Report, frame_report, refusal_report, status_topic

#: How many of its latest messages a publisher keeps for a reliable subscriber. One that lags further loses the oldest.
_IMAGES_KEPT, _REPORTS_KEPT = 5, 10
#: The parameters qos_overrides.* may set the history, depth and reliability of each image topic.
_OVERRIDABLE = QoSOverridingOptions.with_default_policies()


class _Outlet:
    """One camera's publishers."""

    def __init__(self, node: Node, topic: str, encoding: str) -> None:
        # ROS's default QoS is reliable, which serves best-effort subscribers too.
        self._images = node.create_publisher(
            Image, restored_topic(topic), _IMAGES_KEPT, qos_overriding_options=_OVERRIDABLE
        )
        self._statuses = node.create_publisher(DiagnosticArray, status_topic(topic), _REPORTS_KEPT)
        # Used again for each frame: publishing copies it, and new memory of this size is slow.
        self._image = Image(encoding=encoding)

    def publish(self, result: Result) -> None:
        image, frame = self._image, result.frame
        if len(image.data) != frame.size:
            image.data = array.array("B", bytes(frame.size))
        image.height, image.width = frame.shape[:2]
        image.header, image.step = result.timestamp, 3 * image.width
        np.copyto(np.frombuffer(image.data, np.uint8).reshape(frame.shape), frame)
        self._images.publish(image)
        report = frame_report(result.camera, result.status, result.index, result.change, result.detail)
        self.report(image.header, report)

    def report(self, header: Any, report: Report) -> None:
        self._statuses.publish(diagnostic_array(header, [report]))


class RestoreNode(Node):
    def __init__(self, restorer: Restorer | None = None, **options: Any) -> None:
        """With no `restorer` it opens the parameter `bundle`. It closes either. `options` are those of any node."""
        super().__init__("fairweather", **options)
        given = declare_parameters(self, bundle=str(restorer.bundle.path) if restorer else "")
        try:
            topics = [self.resolve_topic_name(topic) for topic in given.cameras]
        except RuntimeError as error:
            raise FairweatherError(f"the parameter cameras has a name that is no topic's: {error}") from error
        masks = {topic: path for topic, path in zip(topics, given.masks, strict=False) if path}
        topics = list(dict.fromkeys(topics))
        with ExitStack() as opened:
            self._restorer = opened.enter_context(restorer or Restorer(given.bundle, given.backend, given.device))
            if self._restorer.formats.output == "tensor":
                raise BundleError(f"{given.bundle} gives tensors, which an Image cannot hold; use --output-format rgb")
            self._live = opened.enter_context(_open_pipeline(self._restorer, given, topics, masks))
            self._outlets = {topic: self._connect(topic) for topic in topics}
            self._opened = opened.pop_all()
        self._bundle, self._refusals = given.bundle, dict[str, str]()
        self._reported = {topic: self._live.statistics(topic) for topic in topics}
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", _REPORTS_KEPT)
        self.create_timer(1.0, self._diagnose)
        self.create_service(Trigger, "~/swap", self._swap, callback_group=MutuallyExclusiveCallbackGroup())
        self._publishing = [threading.Thread(target=self._publish, args=(x,), daemon=True) for x in topics]
        for topic, thread in zip(topics, self._publishing, strict=True):
            thread.start()
            self.get_logger().info(f"Restoring {topic} to {restored_topic(topic)}")

    def close(self) -> None:
        self._opened.close()
        for thread in self._publishing:
            thread.join()
        self.destroy_node()

    def _connect(self, topic: str) -> _Outlet:
        """Subscribes to a camera, and makes its publishers. Nothing is taken until the node spins."""
        qos = copy(qos_profile_sensor_data)  # An override is written into the profile.
        try:
            self.create_subscription(Image, topic, partial(self._take, topic), qos, qos_overriding_options=_OVERRIDABLE)
            return _Outlet(self, topic, f"{self._restorer.formats.output}8")
        except (RuntimeError, ParameterException, InvalidQosOverridesError) as error:
            raise FairweatherError(f"ROS 2 cannot serve {topic}; check qos_overrides: {error}") from error

    def _take(self, topic: str, image: Any) -> None:
        try:
            pixel_format, frame = pixels_of(image)
            taken = self._restorer.formats.input
            if pixel_format != taken:
                raise FrameError(f"it is {image.encoding}, and the bundle was built with --input-format {taken}")
            self._live.submit(frame, image.header, topic, copy=False, seconds=stamp_seconds(image.header.stamp))
        except FrameError as error:
            self._refusals[topic] = str(error)
            self._outlets[topic].report(image.header, refusal_report(topic, str(error)))

    def _publish(self, topic: str) -> None:
        for result in iter(partial(self._live.get, camera=topic), None):
            try:
                self._outlets[topic].publish(result)
            except RuntimeError as error:
                if self.context.ok():
                    self._refusals[topic] = f"publishing failed: {error}"

    def _diagnose(self) -> None:
        name = self.get_fully_qualified_name()
        reports = [Report(name, Level.OK, "OK", {"bundle": self._bundle, "backend": self._restorer.backend})]
        for topic, before in self._reported.items():
            self._reported[topic] = now = self._live.statistics(topic)
            refusal = self._refusals.pop(topic, None)
            if refusal:
                self.get_logger().error(f"{topic}: {refusal}")
            reports.append(camera_report(f"{name}: {topic}", now, before, refusal))
        self._diagnostics.publish(diagnostic_array(Header(stamp=self.get_clock().now().to_msg()), reports))

    async def _swap(self, _: Any, response: Any) -> Any:
        """On a thread, so that frames go on while the bundle is proved."""
        bundle, done = str(self.get_parameter("bundle").value), Future(executor=self.executor)

        def swap() -> None:
            try:
                self._live.swap(bundle)
                self._restorer.close()
                self._bundle, response.success, response.message = bundle, True, f"Serving {bundle}"
            except Exception as error:  # Whatever it was, the caller needs an answer.
                response.message = f"{error}. Still serving {self._bundle}"
            done.set_result(None)

        threading.Thread(target=swap, daemon=True).start()
        await done
        return response


def _open_pipeline(
    restorer: Restorer, given: Parameters, topics: Sequence[str], masks: Mapping[str, str]
) -> LivePipeline:
    """A parameter cannot be None, so 0 or a negative number stands for that."""
    return LivePipeline(
        restorer,
        given.deadline or None,
        given.queue_size,
        cameras=topics,
        smooth=None if given.smooth < 0 else given.smooth,
        every=given.every,
        carry=given.carry,
        masks=masks,
        clear_below=given.clear_below or None,
        probe_every=given.probe_every,
        most_change=given.most_change or None,
    )
