"""Tune a restorer so that your PyTorch detector sees more. Repeat the command to resume a run that was stopped."""

from __future__ import annotations

import argparse
import hashlib
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from runtime.arguments import add_topic_argument, positive_float, positive_int, whole_number
from runtime.errors import require, run_command
from runtime.frames import parse_size
from training.recipes import TUNING

logger = logging.getLogger("fairweather.training")


def parse_arguments() -> argparse.Namespace:
    import networks
    from detection import add_detector_arguments

    parser = argparse.ArgumentParser(prog="python -m training.tune", description=__doc__)
    add = parser.add_argument
    add("--detector", required=True, metavar="FILE.py:NAME", help="a torch.nn.Module that takes RGB in [0, 1]")
    add_detector_arguments(parser)
    add("--frames", type=Path, action="append", default=[], metavar="SOURCE", help="in weather, with boxes")
    add("--boxes", type=Path, action="append", default=[], metavar="DIR|JSON", help="default: beside each --frames")
    add(
        "--clear", type=Path, action="append", default=[], metavar="SOURCE", help="in clear weather; they need no boxes"
    )
    add(
        "--most-clear",
        type=positive_int,
        default=1000,
        metavar="N",
        help="of each --clear, taken evenly; default: 1000",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="where checkpoints and curves go")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--init", metavar="CHECKPOINT", help="fine-tune this checkpoint, or 'starter'")
    start.add_argument("--network", choices=networks.PRESETS, help=f"start untrained; default: {TUNING.network}")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=positive_int)
    length.add_argument("--minutes", type=positive_float, help=f"default: {TUNING.minutes}")
    add("--batch", type=positive_int, help="over all processes together")
    add("--crops", type=positive_int, nargs="+", metavar="SIDE", help="in the detector's pixels")
    add("--learning-rate", type=positive_float)
    add("--seed", type=whole_number)
    add("--save-every", type=positive_int, default=100, metavar="STEPS")
    add("--validate-every", type=positive_int, default=500, metavar="STEPS")
    add("--workers", type=whole_number, default=0, help="processes that prepare batches; default: none")
    add_topic_argument(parser)
    args = parser.parse_args()
    if not args.frames and not args.clear:
        parser.error("give frames with --frames or --clear")
    if args.boxes and len(args.boxes) != len(args.frames):
        parser.error("give one --boxes for each --frames, in the same order")
    if args.crops and min(args.crops) < 32:
        parser.error("--crops must be at least 32")
    return args


def main() -> None:
    require("build", "train")
    from detection import detector_from
    from training.loop import Run
    from training.processes import this_process
    from training.tuning.crops import boxed_crop
    from training.tuning.frozen import FrozenDetector, open_frozen, weights_hash
    from training.tuning.held_out import HeldOut
    from training.tuning.scenes import open_scenes
    from training.tuning.tuner import Tuner

    args = parse_arguments()
    size = parse_size(args.detector_size or "640x640")
    with this_process() as process:
        recipe = replace(
            TUNING, batch=process.whole_batch(TUNING.batch), minutes=None if args.epochs else TUNING.minutes
        )
        if args.init:  # Trained weights need smaller steps.
            recipe = replace(recipe, learning_rate=recipe.learning_rate / 10)
        names = ("network", "epochs", "minutes", "batch", "crops", "learning_rate", "seed")
        recipe = replace(recipe, **{name: vars(args)[name] for name in names if vars(args)[name] is not None})

        module = open_frozen(args.detector).to(process.device)
        detector = replace(detector_from(args, module), name=args.detector)
        frozen = FrozenDetector(module, detector, size)
        frozen.check(min(recipe.crops))

        labelled = list(zip(args.frames, args.boxes or [None] * len(args.frames), strict=True))
        scenes = open_scenes(labelled, args.clear, args.topic, detector, args.most_clear, process)
        if process.leads:
            logger.info(f"Tuning for: {', '.join(scenes.labels)}")
            if not args.clear:
                logger.warning("With no --clear, nothing teaches or checks that clear frames are left alone")
        users_boxes = [scene.boxes for scene in [*scenes.training, *scenes.held_out] if not scene.is_clear]
        run = Run(
            recipe,
            scenes.split(),
            args.out,
            args.init,
            save_every=args.save_every,
            validate_every=args.validate_every,
            workers=args.workers,
            sample=partial(boxed_crop, scenes.labels, size),
            terms=f"Tuned through the detector {Path(args.detector).name}, whose terms may apply",
            settings={
                "detector": weights_hash(module),
                "detector size": str(size),
                "classes": {label: frozen.numbers_of(label) for label in scenes.labels},
                "boxes": hashlib.sha256(repr(users_boxes).encode()).hexdigest(),
            },
        )
        tuner = Tuner(run, process, frozen, HeldOut(scenes, detector))
        tuner.train()
    if process.leads:
        tuner.back_off()
        print(tuner.report())


if __name__ == "__main__":
    run_command(main)
