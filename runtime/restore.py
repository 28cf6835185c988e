"""Restore images, folders, videos and ROS recordings with a bundle. Repeat the command to resume it."""

from __future__ import annotations

import argparse
import logging
import tempfile
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import get_args

from tqdm import tqdm

from runtime.arguments import add_bundle_arguments, add_topic_argument, add_video_arguments
from runtime.bundle.folder import Bundle
from runtime.errors import FrameError, is_installed, printable, require, run_command, treat_sigterm_as_ctrl_c
from runtime.fit import Fit
from runtime.media.batch import Batch
from runtime.media.cluster import run_on_cluster
from runtime.media.ledger import FOLDER, Ledger
from runtime.media.pictures import Settings, read_masks
from runtime.media.sources import without_pyav
from runtime.media.tasks import Fate, Outcome, Task, plan_tasks
from runtime.restorer import Restorer

logger = logging.getLogger("fairweather.runtime")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m runtime.restore", description=__doc__)
    add_bundle_arguments(parser)
    parser.add_argument("inputs", type=Path, nargs="+", metavar="INPUT")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--fit", choices=get_args(Fit), help="how to take a frame of a size that the bundle lacks")
    parser.add_argument("--compare", action="store_true", help="write each frame before and after, side by side")
    parser.add_argument("--overwrite", action="store_true", help="replace files that are not these inputs' results")
    add_topic_argument(parser)
    add_video_arguments(parser)
    parser.add_argument(
        "--mask",
        action="append",
        default=[],
        metavar="[TOPIC=]FILE",
        help="a picture whose black part is hidden from the network and comes back untouched; may be repeated",
    )
    parser.add_argument(
        "--ray",
        nargs="?",
        const="",
        metavar="ADDRESS",
        help="spread the files over that Ray cluster, or this machine's GPUs",
    )
    args = parser.parse_args()
    if args.ray is not None and args.device:
        parser.error("--ray takes every GPU, so --device cannot go with it")

    treat_sigterm_as_ctrl_c()
    ledger = Ledger(args.out)
    tasks, outcomes = plan_tasks(args.inputs, ledger, args.topic)
    masks = read_masks(args.mask, {topic for task in tasks for topic in task.source.topics})
    settings = Settings(args.fit, args.compare, args.smooth, args.every, masks)
    total = len(tasks) + len(outcomes)
    try:
        with closing((_here if args.ray is None else _with_ray)(args, settings, ledger, tasks)) as done:
            for outcome in tqdm(done, "Restoring", len(tasks), unit="file"):
                outcomes.append(outcome)
    except KeyboardInterrupt as stop:
        left = f"Interrupted with {total - len(outcomes)} to do; repeat the command to go on"
        reasons = dict.fromkeys(outcome.reason for outcome in outcomes if outcome.reason)
        logger.warning("\n".join([*reasons, *stop.args, f"{left}. So far: {_account(outcomes)}"]))
        raise
    for outcome in outcomes:
        if outcome.fate == Fate.NOT_MEDIA:
            logger.info(f"Not media: {printable(outcome.source)}")
        elif outcome.fate == Fate.RESTORED and outcome.reason:
            logger.warning(outcome.reason)
    if not is_installed("av") and any(outcome.fate == Fate.NOT_MEDIA for outcome in outcomes):
        logger.info(f"If any is a video: {without_pyav()}")
    faults = [outcome.reason for outcome in outcomes if outcome.fate == Fate.FAILED]
    account = f"Into {printable(args.out)}: {_account(outcomes)}"
    if faults or not tasks:
        raise FrameError(
            "\n  ".join([f"{len(faults) or 'all'} could not be restored:", *dict.fromkeys(faults)]) + f"\n{account}"
        )
    print(account)


def _here(
    args: argparse.Namespace, settings: Settings, ledger: Ledger, tasks: list[Task]
) -> Generator[Outcome, None, None]:
    with Restorer(args.bundle, args.backend, args.device) as restorer:
        yield from Batch(restorer, ledger, settings, args.overwrite).run(tasks)


def _with_ray(
    args: argparse.Namespace, settings: Settings, ledger: Ledger, tasks: list[Task]
) -> Generator[Outcome, None, None]:
    require("ray")
    on_gpus = args.backend != "cpu" and (args.backend != "auto" or Bundle(args.bundle).manifest.target != "cpu")

    def open_batch() -> Batch:
        return Batch(Restorer(args.bundle, args.backend), Ledger(args.out), settings, args.overwrite)

    folder = ledger.out / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder) as mark:
        yield from run_on_cluster(args.ray, open_batch, tasks, Path(mark.name), on_gpus)


def _account(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.fate for outcome in outcomes)
    return f"of {len(outcomes)} files, " + ", ".join(f"{counts[fate]} {fate.value}" for fate in Fate)


if __name__ == "__main__":
    run_command(main)
