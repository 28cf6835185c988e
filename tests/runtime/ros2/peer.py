"""Starts the node as a user would, plays cameras to it, and listens. It runs in the Python that has ROS."""

import array
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import qos_profile_sensor_data as BEST_EFFORT
from sensor_msgs.msg import Image

FRONT, REAR = "/front/image_raw", "/rear"
#: A depth alone stands for ROS's default QoS, which is reliable.
DEFAULT_QOS = 10
#: Seconds after which something is taken never to come.
PATIENCE = 60


class NodeProcess:
    def __init__(self, *parameters, command=(sys.executable, "-m", "runtime.ros2")):
        self._log = Path(tempfile.mkdtemp(dir=Path.cwd()), "log")
        words = [word for parameter in parameters for word in ("-p", parameter)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*command, "--ros-args", *words], stdout=log, stderr=log)

    def printed(self):
        return self._log.read_text()

    def ended(self):
        return {"exit": self.process.wait(PATIENCE), "printed": self.printed()}

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.ended()


def image_of(pixels, encoding="rgb8", frame_id="lens", seconds=0.0):
    """Its rows are padded."""
    height, width = pixels.shape[:2]
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (0, 9)), constant_values=255)
    image = Image(height=height, width=width, step=rows.shape[1], encoding=encoding)
    image.data = array.array("B", rows.tobytes())
    image.header.frame_id = frame_id
    image.header.stamp.sec, image.header.stamp.nanosec = divmod(round(seconds * 1e9), 10**9)
    return image


def plain(colour):
    return np.full((48, 64, 3), colour, np.uint8)


def said_by(array):
    (status,) = array.status
    return {"status": status.message, "level": ord(status.level), **{pair.key: pair.value for pair in status.values}}


class Peer:
    """Two cameras, and a subscriber to all that the node publishes."""

    def __init__(self, image_qos=BEST_EFFORT, camera_qos=BEST_EFFORT):
        if not rclpy.ok():
            rclpy.init()
        self.node, self.heard = rclpy.create_node("peer"), defaultdict(list)
        self.cameras = {topic: self.node.create_publisher(Image, topic, camera_qos) for topic in (FRONT, REAR)}
        self.listen(DiagnosticArray, "/diagnostics", DEFAULT_QOS)
        for topic in self.cameras:
            self.listen(Image, f"{topic}_restored", image_qos)
            self.listen(DiagnosticArray, f"{topic}_restored/status", DEFAULT_QOS)
        self._served_by = self.last_result = None

    def listen(self, kind, topic, qos):
        self.node.create_subscription(kind, topic, self.heard[topic].append, qos)

    def start(self, bundle, *parameters, **options):
        """Returns once the node hears the cameras, and has published for a second."""
        cameras = f"cameras:=[{FRONT},{REAR.lstrip('/')}]"
        self._served_by = NodeProcess(f"bundle:={bundle}", cameras, "deadline:=20", *parameters, **options)
        self.heard["/diagnostics"].clear()
        self.until(lambda: len(self.heard["/diagnostics"]) > 1)
        self.until(lambda: all(camera.get_subscription_count() for camera in self.cameras.values()))
        return self._served_by

    def until(self, is_met):
        give_up = time.monotonic() + PATIENCE
        while not is_met():
            assert time.monotonic() < give_up and self._served_by.process.poll() is None, self._served_by.printed()
            rclpy.spin_once(self.node, timeout_sec=0.05)

    def answer(self, future):
        self.until(future.done)
        return future.result()

    def show(self, topic, pixels, encoding="rgb8", seconds=0.0, gives_image=True):
        """Publishes a frame. Returns what its status says, and the layout and colours of its result."""
        image = image_of(pixels, encoding, topic, seconds)
        images, reports = self.heard[f"{topic}_restored"], self.heard[f"{topic}_restored/status"]
        self.cameras[topic].publish(image)
        self.until(lambda: reports and (images or not gives_image))
        report = reports.pop()
        assert report.header == image.header
        seen = said_by(report)
        if gives_image:
            result = images.pop()
            assert result.header == image.header
            seen["layout"] = [result.encoding, result.width, result.height, result.step]
            self.last_result = np.reshape(result.data, (result.height, result.width, 3))
            seen["colours"] = np.unique(self.last_result.reshape(-1, 3), axis=0).tolist()
        return seen

    def diagnostics(self):
        """The latest, by name."""
        statuses = self.heard["/diagnostics"][-1].status
        return {x.name: {"message": x.message, **{pair.key: pair.value for pair in x.values}} for x in statuses}
