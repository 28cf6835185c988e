"""The main job, with whatever versions are installed: build, then restore a photo, a video and a recording.

scripts/check-installs runs it. Each result must be much nearer to PyTorch's than its input is.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

import networks
import weather
from runtime.bundle.parity import psnr
from runtime.frames import Frame

WIDTH, HEIGHT, FRAMES = 320, 180, 5
TYPES = get_typestore(Stores.ROS2_HUMBLE)


def run(module: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True)


def write_video(path: Path, frame: Frame) -> None:
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", 25, {"crf": "5"}, width=WIDTH, height=HEIGHT)
        for _ in range(FRAMES):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        output.mux(stream.encode())


def write_recording(path: Path, frame: Frame) -> None:
    image, header, time = (
        TYPES.types[name] for name in ("sensor_msgs/msg/Image", "std_msgs/msg/Header", "builtin_interfaces/msg/Time")
    )
    with Writer(path, version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        connection = writer.add_connection("/camera/image_raw", image.__msgtype__, typestore=TYPES)
        for second in range(FRAMES):
            message = image(header(time(second, 0), "camera"), HEIGHT, WIDTH, "rgb8", 0, 3 * WIDTH, frame.ravel())
            writer.write(connection, second * 10**9, TYPES.serialize_cdr(message, image.__msgtype__))


def results_in(out: Path) -> dict[str, list[Frame]]:
    with av.open(str(out / "video.mp4")) as video:
        shown = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    with AnyReader([out / "drive"]) as reader:
        topics = [connection for connection in reader.connections if "restored" in connection.topic]
        messages = [reader.deserialize(data, topic.msgtype) for topic, _, data in reader.messages(topics)]
    recorded = [message.data.reshape(HEIGHT, WIDTH, 3) for message in messages]
    return {"photo": [np.array(Image.open(out / "photo.png"))], "video": shown, "recording": recorded}


def main(folder: Path) -> None:
    frame = weather.ordinary_scenes(WIDTH, HEIGHT)[0].frame
    expected = networks.restore_frame(networks.load("starter"), frame)
    inputs, bundle, out = folder / "inputs", folder / "bundle", folder / "restored"
    inputs.mkdir()
    Image.fromarray(frame).save(inputs / "photo.png")
    write_video(inputs / "video.mp4", frame)
    write_recording(inputs / "drive", frame)
    (inputs / "notes.txt").write_text("Fog on the coast road.\n")

    run("export.build_engine", "--size", f"{WIDTH}x{HEIGHT}", "--gate-frames", 2, "--out", bundle)
    run("runtime.restore", bundle, inputs, "--out", out)

    untouched = psnr(frame, expected)
    for kind, results in results_in(out).items():
        worst = min(psnr(result, expected) for result in results)
        print(f"The {kind}: {len(results)} frames, {worst:.1f} dB from PyTorch's result; the input is {untouched:.1f}")
        if len(results) != (1 if kind == "photo" else FRAMES) or worst < untouched + 10:
            sys.exit(f"error: the {kind} was not restored")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as workroom:
        main(Path(workroom))
