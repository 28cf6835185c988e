"""Measure what FP16 and INT8 cost against ground truth. The graphs run in ONNX Runtime, with FP16 emulated."""

from __future__ import annotations

from pathlib import Path

from benchmarks import arguments
from calibration.frames import UserFrames
from runtime.arguments import add_topic_argument
from runtime.errors import require, run_command
from runtime.media.sources import open_frames


def main() -> None:
    parser = arguments.new_parser("precision", __doc__)
    help = "an FP16 or INT8 bundle, whose plan is used, and the checkpoint that it was built from"
    parser.add_argument("models", nargs="+", metavar="BUNDLE CHECKPOINT", help=help)
    parser.add_argument("--pairs", type=Path, nargs=2, required=True, metavar=("DEGRADED", "CLEAN"))
    parser.add_argument("--baseline", type=Path, metavar="FRAMES", help="also quantise everything, calibrated on these")
    add_topic_argument(parser)
    args = parser.parse_args()
    if len(args.models) % 2:
        parser.error("give each bundle with its checkpoint")

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.scoring.quality_tables import loss_table
    from benchmarks.subjects.subject import open_subjects

    subjects = open_subjects(args.models[::2], args.models[1::2], takes="bundles")
    baseline = UserFrames(open_frames(args.baseline, topics=args.topic)) if args.baseline else None
    with Results(args.json, args.html) as results:
        for subject in subjects:
            results.add(loss_table(subject, tuple(args.pairs), baseline, results))


if __name__ == "__main__":
    run_command(main)
