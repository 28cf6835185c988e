"""Restore images, folders and videos with a bundle. Repeat the command to resume it."""

from __future__ import annotations

import argparse
import logging
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import get_args

from tqdm import tqdm

from runtime.arguments import add_bundle_arguments
from runtime.errors import FrameError, is_installed, run_command
from runtime.fit import Fit
from runtime.media.batch import Batch
from runtime.media.ledger import Ledger
from runtime.media.sources import without_pyav
from runtime.media.tasks import Fate, Outcome, plan_tasks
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
    args = parser.parse_args()

    tasks, outcomes = plan_tasks(args.inputs, ledger := Ledger(args.out))
    with Restorer(args.bundle, args.backend, args.device) as restorer:
        batch = Batch(restorer, ledger, args.fit, args.compare, args.overwrite)
        total = len(tasks) + len(outcomes)
        try:
            with closing(batch.run(tasks)) as done:
                for outcome in tqdm(done, "Restoring", len(tasks), unit="file"):
                    outcomes.append(outcome)
        except KeyboardInterrupt as stop:
            left = f"Interrupted with {total - len(outcomes)} to do; repeat the command to go on"
            logger.warning("\n".join([*stop.args, f"{left}. So far: {_account(outcomes)}"]))
            raise
    for outcome in outcomes:
        if outcome.fate == Fate.NOT_MEDIA:
            logger.info(f"Not media: {outcome.source}")
    if not is_installed("av") and any(outcome.fate == Fate.NOT_MEDIA for outcome in outcomes):
        logger.info(f"If any is a video: {without_pyav()}")
    faults, account = [x.reason for x in outcomes if x.fate == Fate.FAILED], f"Into {args.out}: {_account(outcomes)}"
    if faults or not tasks:
        raise FrameError("\n  ".join([f"{len(faults) or 'all'} could not be restored:", *faults]) + f"\n{account}")
    print(account)


def _account(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.fate for outcome in outcomes)
    return f"of {len(outcomes)} files, " + ", ".join(f"{counts[fate]} {fate.value}" for fate in Fate)


if __name__ == "__main__":
    run_command(main)
