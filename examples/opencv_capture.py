"""Restore a camera's frames as they come, and never stop for a fault.

python -m export.build_engine --input-format bgr --size 640x480 --out bundle
python examples/opencv_capture.py bundle 0
"""

import sys
import threading
import time

import cv2

import runtime


def capture(source: str, live: runtime.LivePipeline) -> None:
    camera = cv2.VideoCapture(int(source) if source.isdecimal() else source)
    try:
        while True:
            is_read, frame = camera.read()
            if not is_read:
                break
            live.submit(frame, timestamp=time.monotonic())
    finally:
        camera.release()
        live.finish()


def main(bundle: str, source: str) -> None:
    with runtime.Restorer(bundle) as restorer, runtime.LivePipeline(restorer, deadline=0.1) as live:
        threading.Thread(target=capture, args=(source, live), daemon=True).start()
        for result in live:
            # result.frame is always there: restored, or else raw with the reason in result.status.
            print(result.index, result.status, result.frame.shape)
        print(live.statistics())


if __name__ == "__main__":
    main(*sys.argv[1:])
