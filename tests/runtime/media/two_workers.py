"""Restores on a Ray cluster of two workers, kills one in mid-run, and then repeats the command."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
from ray.cluster_utils import Cluster


def main(bundle, source, out):
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)
    command = [sys.executable, "-m", "runtime.restore", bundle, source, "--out", out, "--ray", cluster.address]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as first:
        # Each worker keeps a ledger of its own from its first result on.
        while len(list(Path(out).glob(".restored/*.jsonl"))) < 2 and first.poll() is None:
            time.sleep(0.005)
        workers = (x for x in psutil.process_iter(["cmdline"]) if "ray::_Worker" in "".join(x.info["cmdline"] or ()))
        next(workers).kill()
        printed = first.communicate()[0]
    print(json.dumps([printed, subprocess.run(command, **pipes).stdout]))
    cluster.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
