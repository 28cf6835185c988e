"""What a user does with the node. `python -m tests.runtime.ros2.scenarios NAME ARGUMENT...` prints what was seen."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import rclpy
from ament_index_python import get_package_prefix, get_package_share_path
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.parameter import Parameter
from rclpy.parameter_client import AsyncParameterClient
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger

from tests.runtime.ros2.peer import BEST_EFFORT, DEFAULT_QOS, FRONT, REAR, NodeProcess, Peer, image_of, plain, said_by

BROWN = plain((120, 10, 20))


def serve_and_swap(bundle, other):
    peer, found = Peer(), {}
    node = peer.start(bundle, "most_change:=40", "dedline:=0.5", "use_sim_time:=false")
    found["silent"] = peer.diagnostics()[f"/fairweather: {FRONT}"]["message"]
    found["front"] = peer.show(FRONT, BROWN, seconds=120.000000007)
    found["rear"] = peer.show(REAR, plain((252, 10, 20)), seconds=252.000000007)
    found["mono"] = peer.show(REAR, plain(1), "mono8", seconds=253, gives_image=False)
    peer.until(lambda: "refused" in peer.diagnostics()[f"/fairweather: {REAR}"]["message"])
    found["diagnostics"] = peer.diagnostics()

    settings = AsyncParameterClient(peer.node, "fairweather")
    swap = peer.node.create_client(Trigger, "/fairweather/swap")
    peer.until(lambda: swap.service_is_ready() and settings.services_are_ready())
    for name, path in (("bad swap", "/nowhere"), ("good swap", other)):
        peer.answer(settings.set_parameters([Parameter("bundle", value=path)]))
        response = peer.answer(swap.call_async(Trigger.Request()))
        found[name] = [response.success, response.message, peer.show(FRONT, plain((120, 130, 120)))["colours"]]
    return found | node.stop()


def start_only(*parameters):
    return NodeProcess(*parameters).ended()


def subscribers_of_each_kind(bundle):
    """The peer has the default QoS. Another process has it too, and freezes after its first image."""
    peer, best_effort = Peer(DEFAULT_QOS), []
    peer.node.create_subscription(Image, f"{FRONT}_restored", best_effort.append, BEST_EFFORT)
    slow = subprocess.Popen([sys.executable, "-m", "tests.runtime.ros2.scenarios", "freezing_subscriber"])
    node = peer.start(bundle)
    while not os.waitpid(slow.pid, os.WUNTRACED | os.WNOHANG)[0]:
        peer.show(FRONT, BROWN)
    best_effort.clear()
    statuses = {FRONT: [], REAR: []}
    for _ in range(200):  # More than the publisher's history and the middleware's buffers hold.
        for topic in statuses:
            statuses[topic].append(peer.show(topic, BROWN)["status"])
    peer.until(lambda: len(best_effort) >= 200)
    return {"statuses": statuses, **node.stop()}


def freezing_subscriber():
    rclpy.init()
    node = rclpy.create_node("slow")
    node.create_subscription(Image, f"{FRONT}_restored", lambda _: signal.raise_signal(signal.SIGSTOP), DEFAULT_QOS)
    rclpy.spin(node)


def overridden_qos(bundle):
    peer = Peer(camera_qos=DEFAULT_QOS)
    peer.start(
        bundle,
        f"qos_overrides.{FRONT}_restored.publisher.reliability:=best_effort",
        f"qos_overrides.{FRONT}.subscription.depth:=1",
        f"qos_overrides.{FRONT}.subscription.reliability:=reliable",
    )
    peer.until(lambda: all(peer.node.count_publishers(f"{topic}_restored") for topic in peer.cameras))
    ends = {
        "in": [peer.node.get_subscriptions_info_by_topic(topic)[0] for topic in peer.cameras],
        "out": [peer.node.get_publishers_info_by_topic(f"{topic}_restored")[0] for topic in peer.cameras],
    }
    return {name: [end.qos_profile.reliability.name for end in found] for name, found in ends.items()}


def play(bundle, clip, *parameters):
    """`clip` is an .npz of topics, stamps and frames. Each frame is answered before the next is shown."""
    peer, said, results = Peer(), [], []
    peer.start(bundle, *parameters)
    with np.load(clip) as shown:
        for topic, seconds, frame in zip(shown["topics"], shown["seconds"], shown["frames"], strict=True):
            seen = peer.show(str(topic), frame, seconds=float(seconds))
            said.append({key: value for key, value in seen.items() if key not in ("layout", "colours")})
            results.append(peer.last_result)
    np.save("results.npy", results)
    peer.heard["/diagnostics"].clear()
    peer.until(lambda: len(peer.heard["/diagnostics"]) > 1)
    return {"said": said, "results": str(Path("results.npy").resolve()), "diagnostics": peer.diagnostics()}


def stalled_network(bundle, *parameters):
    """The network serves one frame, and hangs on the next."""
    peer = Peer()
    peer.start(bundle, "deadline:=1", *parameters, command=[sys.executable, "-m", "tests.runtime.ros2.stalling_node"])
    return [peer.show(FRONT, BROWN, seconds=5 + number / 30) for number in range(8)]


def decode_status(data):
    """A recorded status, by ROS's own reader."""
    array = deserialize_message(bytes.fromhex(data), DiagnosticArray)
    return {"stamp": array.header.stamp.sec, "frame_id": array.header.frame_id, **said_by(array)}


def _catches_sigterm(process):
    caught = re.search(r"SigCgt:\s+(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGTERM - 1) & 1


def stops(bundle):
    """At moments spread over the start, and then while frames flow."""
    endings = []
    for delay in (0, 0.05, 0.1, 0.2, 0.4, 0.8):
        for number in (signal.SIGTERM, signal.SIGINT):
            node = NodeProcess(f"bundle:={bundle}")
            while node.process.poll() is None and not _catches_sigterm(node.process):
                time.sleep(0.001)
            time.sleep(delay)
            endings.append(node.stop(number))
    peer = Peer()
    node = peer.start(bundle)
    peer.show(FRONT, BROWN)
    node.process.terminate()
    while node.process.poll() is None:
        peer.cameras[FRONT].publish(image_of(BROWN))
        time.sleep(0.002)
    return [*endings, node.ended()]


def installed_package(bundle):
    """It finds the files as `ros2 run` and `ros2 launch` do."""
    executable = Path(get_package_prefix("fairweather_ros"), "lib", "fairweather_ros", "restore")
    launch_file = get_package_share_path("fairweather_ros") / "launch" / "restore_launch.py"
    peer = Peer()
    node = peer.start(bundle, command=[executable])
    return {"front": peer.show(FRONT, BROWN), "launch file": launch_file.read_text(), **node.stop()}


def colcon_workspace(checkout, bundle):
    """Builds a workspace with the checkout in it, and runs `installed_package` with its setup script sourced."""
    Path("src").mkdir()
    Path("src", "fairweather").symlink_to(checkout)
    subprocess.run([sys.executable, "-m", "colcon", "build"], check=True, stdout=sys.stderr)
    script = '. install/setup.sh && exec python3 -m tests.runtime.ros2.scenarios installed_package "$0"'
    activated = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return json.loads(subprocess.check_output(["sh", "-c", script, bundle], env=activated))


if __name__ == "__main__":
    os.chdir(os.environ["ROS_HOME"])
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
