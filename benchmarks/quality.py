"""PSNR and SSIM on paired frames, and flicker on video: for the input, the reference and each precision."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import get_args

from benchmarks import arguments
from runtime.arguments import add_topic_argument, positive_int
from runtime.bundle.choices import LOWERINGS, Precision
from runtime.errors import require, run_command
from runtime.media.sources import open_frames
from runtime.restorer import Restorer


def main() -> None:
    parser = arguments.new_parser("quality", __doc__)
    arguments.add_source_arguments(parser)
    add = parser.add_argument
    add("--pairs", type=Path, nargs="+", action="append", default=[], metavar="DIR", help="a set, or DEGRADED CLEAN")
    add("--channel", type=str.lower, choices=("rgb", "y"), default="rgb", help="default: rgb")
    add("--precision", nargs="*", type=str.lower, choices=get_args(Precision), help="default: fp32, fp16, a bundle's")
    add("--sort", choices=LOWERINGS, default="sampled", help="with no bundle to say; default: sampled")
    add("--video", type=Path, metavar="VIDEO|DIR", help="measure flicker on it, for each lowering")
    add("--video-frames", type=positive_int, default=30, metavar="N", help="default: 30")
    add_topic_argument(parser)
    args = parser.parse_args()
    if not args.pairs and not args.video:
        parser.error("give --pairs or --video")

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.scoring.flicker import measure_flicker
    from benchmarks.scoring.quality_tables import quality_table
    from benchmarks.scoring.scores import two_folders
    from benchmarks.subjects.subject import open_subjects

    sets = [two_folders(given) for given in args.pairs]
    subjects = open_subjects(args.sources, args.checkpoint, args.work_size, takes="both")
    lowering = LOWERINGS[args.sort]
    with Results(args.json, args.html) as results:
        for subject in subjects:
            with Restorer(subject.bundle.path) if subject.bundle else nullcontext() as restorer:
                for folders in sets:
                    results.add(
                        quality_table(subject, restorer, folders, lowering, args.precision, args.channel, results)
                    )
                if args.video:
                    video, model = open_frames(args.video, topics=args.topic), subject if subject.source else None
                    results.add(measure_flicker(subject.label, model, restorer, video, args.video_frames))


if __name__ == "__main__":
    run_command(main)
