"""Make a faster network from a teacher and unlabelled frames. Repeat the command to resume a run that was stopped."""

from __future__ import annotations

import argparse
from pathlib import Path

from export.sources.conventions import Conventions, add_convention_arguments
from runtime.arguments import add_topic_argument, positive_float, positive_int, whole_number
from runtime.errors import ParityError, require, run_command
from runtime.frames import parse_size


def main() -> None:
    require("build", "cpu", "train")
    from training.distillation import distil
    from training.scoring import closing_advice
    from weather import KINDS

    parser = argparse.ArgumentParser(prog="python -m training.distil", description=__doc__)
    add = parser.add_argument
    add("teacher", metavar="CHECKPOINT|MODEL.onnx")
    add("--frames", type=Path, action="append", default=[], metavar="DIR|VIDEO", help="unlabelled; may be repeated")
    add(
        "--pairs",
        type=Path,
        action="append",
        default=[],
        nargs=2,
        metavar=("DEGRADED", "CLEAN"),
        help="to score on too",
    )
    add(
        "--student",
        required=True,
        metavar="same|starter|PRESET|CHECKPOINT",
        help="same retunes the teacher for its coarse lowering; the presets compact-small, compact-medium and "
        "compact-histoformer start untrained",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="where best.safetensors and the teacher's results go")
    add("--minutes", type=positive_float, default=30, help="of training, after the teacher has run; default: 30")
    add("--weather", nargs="+", choices=KINDS, default=[], metavar="KIND", help=f"also put on: {', '.join(KINDS)}")
    add("--most-frames", type=positive_int, default=1000, metavar="N", help="taken evenly; default: 1000")
    add("--size", action="append", default=[], metavar="WxH", help="as it will be built; default: each frame's own")
    add("--work-size", metavar="WxH", help="as it will be built")
    add_convention_arguments(parser)
    add("--batch", type=positive_int, help="over all processes together")
    add("--workers", type=whole_number, default=0, help="processes that prepare batches; default: none")
    add_topic_argument(parser)
    args = parser.parse_args()
    if not args.frames and not args.pairs:
        parser.error("give frames with --frames")

    done = distil(
        args.teacher,
        args.frames,
        args.student,
        args.out,
        minutes=args.minutes,
        pairs=args.pairs,
        topics=args.topic,
        weather_kinds=args.weather,
        most_frames=args.most_frames,
        sizes=list(map(parse_size, args.size)),
        work_size=args.work_size and parse_size(args.work_size),
        conventions=Conventions.taken_from(vars(args)),
        batch=args.batch,
        workers=args.workers,
    )
    if done.report:
        print(done.report)
        if done.refusal:
            raise ParityError(
                f"the time ran out, and {done.checkpoint} still fails the gate in its fastest lowering: "
                f"{done.refusal}. "
                "Distil again with more --minutes and another --out, or build it in a slower lowering"
            )
        print(closing_advice(args.out, done.has_gained))


if __name__ == "__main__":
    run_command(main)
