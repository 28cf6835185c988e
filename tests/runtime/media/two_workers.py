"""Restores on a Ray cluster of two machines, kills a worker in mid-run, and then repeats the command.

Another job holds one of each machine's two CPUs.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import ray
from ray.cluster_utils import Cluster


def main(bundle, source, out):
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=2, include_dashboard=False, object_store_memory=80 << 20)
    ray.init(cluster.address)
    ray.get(ray.util.placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD").ready())
    command = [sys.executable, "-m", "runtime.restore", bundle, source, "--out", out, "--ray", cluster.address]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as first:
        # Both are at work once their tags have been seen in the names of unfinished files.
        tags = set()
        while len(tags) < 2 and first.poll() is None:
            tags |= {path.name[:41] for path in Path(out).glob(".partial-*")}
            time.sleep(0.005)
        workers = (x for x in psutil.process_iter(["cmdline"]) if "ray::_Worker" in "".join(x.info["cmdline"] or ()))
        next(workers).kill()
        printed = first.communicate()[0]
    print(json.dumps([printed, subprocess.run(command, **pipes).stdout]))
    ray.shutdown()
    cluster.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
