"""How much room a bundle has in its budgets: on emulated GPUs, or on frames that its build never saw."""

from __future__ import annotations

from pathlib import Path

from benchmarks import arguments
from runtime.arguments import add_topic_argument, positive_int, whole_number
from runtime.errors import require, run_command
from runtime.media.sources import open_frames


def main() -> None:
    parser = arguments.new_parser("margins", __doc__)
    add = parser.add_argument
    add("bundles", nargs="+", metavar="BUNDLE")
    add("--devices", type=positive_int, metavar="N", help="run its goldens on this many emulated GPUs")
    add("--seed", type=whole_number, default=0, help="of their orders of ties; default: 0")
    add("--frames", type=Path, action="append", default=[], metavar="DIR|VIDEO", help="judge these, as the gate would")
    add("--most", type=positive_int, default=100, metavar="N", help="of each --frames; default: 100")
    arguments.add_checkpoints(parser)
    add_topic_argument(parser)
    args = parser.parse_args()
    if not (args.devices or args.frames) or (args.frames and not args.checkpoint):
        parser.error("give --devices, or --frames with --checkpoint")

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.scoring.margins import on_devices, on_unseen_frames
    from benchmarks.subjects.subject import open_subjects

    subjects = open_subjects(args.bundles, args.checkpoint, takes="bundles")
    sources = [open_frames(path, topics=args.topic) for path in args.frames]
    with Results(args.json, args.html) as results:
        for subject in subjects:
            for size in subject.sizes(None):
                for source in sources:
                    results.add(on_unseen_frames(subject, size, source, args.most))
                if args.devices:
                    results.add(on_devices(subject, size, args.devices, args.seed))


if __name__ == "__main__":
    run_command(main)
