"""Starts the node as a user would, plays two cameras to it, and prints what came back."""

import array
import json
import signal
import subprocess
import sys
import time
from collections import defaultdict

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.parameter import Parameter
from rclpy.parameter_client import AsyncParameterClient
from rclpy.qos import qos_profile_sensor_data as sensor_data
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger

NODE = [sys.executable, "-m", "runtime.ros2"]


def main(bundle, other):
    parameters = [f"bundle:={bundle}", "cameras:=[/front/image_raw,rear]", "deadline:=20", "most_change:=40"]
    process = subprocess.Popen([*NODE, "--ros-args", *(word for x in parameters for word in ("-p", x))])
    rclpy.init()
    node, heard, found = rclpy.create_node("peer"), defaultdict(list), {}
    cameras = {x: node.create_publisher(Image, x, sensor_data) for x in ("/front/image_raw", "/rear")}
    topics = {f"{x}_restored": (Image, sensor_data) for x in cameras}
    topics |= dict.fromkeys(["/diagnostics", *(f"{x}/status" for x in topics)], (DiagnosticArray, 10))
    for topic, (kind, quality) in topics.items():
        node.create_subscription(kind, topic, heard[topic].append, quality)

    def until(is_met):
        give_up = time.monotonic() + 60
        while not (result := is_met()):
            assert time.monotonic() < give_up and process.poll() is None
            rclpy.spin_once(node, timeout_sec=0.05)
        return result

    def answer(future):
        until(future.done)
        return future.result()

    def show(topic, colour, encoding="rgb8", gives_image=True):
        rows = np.pad(np.tile(np.uint8(colour), (48, 64)), ((0, 0), (0, 9)), constant_values=255)
        image = Image(height=48, width=64, step=rows.shape[1], encoding=encoding, data=array.array("B", rows.tobytes()))
        image.header.frame_id, image.header.stamp.sec, image.header.stamp.nanosec = topic, colour[0], 7
        images, statuses = heard[f"{topic}_restored"], heard[f"{topic}_restored/status"]
        cameras[topic].publish(image)
        until(lambda: statuses and (images or not gives_image))
        report = statuses.pop()
        seen = {"status": report.status[0].message, **{x.key: x.value for x in report.status[0].values}}
        assert report.header == image.header
        if gives_image:
            result = images.pop()
            assert result.header == image.header
            seen["layout"] = [result.encoding, result.width, result.height, result.step]
            seen["colours"] = np.unique(np.reshape(result.data, (-1, 3)), axis=0).tolist()
        return seen

    until(lambda: len(heard["/diagnostics"]) > 1 and all(x.get_subscription_count() for x in cameras.values()))
    found["silent"] = heard["/diagnostics"][-1].status[1].message
    found["front"], found["rear"] = show("/front/image_raw", (120, 10, 20)), show("/rear", (252, 10, 20))
    found["mono"] = show("/rear", (1, 1, 1), "mono8", gives_image=False)
    until(lambda: "refused" in heard["/diagnostics"][-1].status[2].message)
    found["diagnostics"] = {x.name: {y.key: y.value for y in x.values} for x in heard["/diagnostics"][-1].status}

    settings, swap = AsyncParameterClient(node, "fairweather"), node.create_client(Trigger, "/fairweather/swap")
    until(lambda: swap.service_is_ready() and settings.services_are_ready())
    for name, path in (("bad swap", "/nowhere"), ("good swap", other)):
        answer(settings.set_parameters([Parameter("bundle", value=path)]))
        response = answer(swap.call_async(Trigger.Request()))
        found[name] = [response.success, response.message, show("/front/image_raw", (120, 130, 120))["colours"]]
    process.send_signal(signal.SIGINT)
    found["exit"] = process.wait(30)
    found["no bundle"] = subprocess.run(NODE, capture_output=True, text=True).stderr
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
