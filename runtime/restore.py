"""Restore images, folders and videos with a bundle."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import get_args

from runtime.arguments import add_bundle_arguments
from runtime.errors import FrameError, run_command
from runtime.fit import Fit
from runtime.media.batch import plan_tasks, restore_files
from runtime.restorer import Restorer


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m runtime.restore", description=__doc__)
    add_bundle_arguments(parser)
    parser.add_argument("inputs", type=Path, nargs="+", metavar="INPUT")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--fit", choices=get_args(Fit), help="how to take a frame of a size that the bundle lacks")
    parser.add_argument("--compare", action="store_true", help="write each frame before and after, side by side")
    args = parser.parse_args()

    tasks = plan_tasks(args.inputs, args.out)
    with Restorer(args.bundle, args.backend, args.device) as restorer:
        faults = restore_files(restorer, tasks, args.fit, args.compare)
    print(f"Restored {len(tasks) - len(faults)} of {len(tasks)} files into {args.out}")
    if faults:
        raise FrameError("\n  ".join([f"{len(faults)} could not be restored:", *faults]))


if __name__ == "__main__":
    run_command(main)
