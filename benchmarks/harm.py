"""What a model harms in frames with no ground truth: brightness, shadows, highlights, clear views, lamps and signs."""

from __future__ import annotations

from pathlib import Path

from benchmarks import arguments
from runtime.arguments import add_topic_argument, positive_int
from runtime.errors import require, run_command
from runtime.media.sources import open_frames


def main() -> None:
    parser = arguments.new_parser("harm", __doc__)
    arguments.add_models(parser, "MODEL|BUNDLE")
    arguments.add_fit(parser)
    add = parser.add_argument
    add("--frames", type=Path, action="append", default=[], metavar="SOURCE", help="in any weather; may be repeated")
    add("--clear", type=Path, action="append", default=[], metavar="SOURCE", help="default: three built-in photos")
    add("--size", type=arguments.size, action="append", metavar="WxH", help="resize to each; default: a frame's own")
    add("--most", type=positive_int, default=100, metavar="N", help="of each source, taken evenly; default: 100")
    add_topic_argument(parser)
    args = parser.parse_args()
    if not args.frames and not args.clear:
        parser.error("give --frames or --clear")

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.scoring.harms import BuiltInPhotos, measure_harm
    from benchmarks.scoring.restorers import plain_restorers
    from benchmarks.subjects.subject import open_subjects

    in_weather = [open_frames(path, topics=args.topic) for path in args.frames]
    clear = [open_frames(path, topics=args.topic) for path in args.clear] or [BuiltInPhotos()]
    sources = [(source, False) for source in in_weather] + [(source, True) for source in clear]
    restorers = plain_restorers(open_subjects(args.sources, takes="both"), args.fit)
    with Results(args.json, args.html) as results:
        for source, is_clear in sources:
            for size in dict.fromkeys(args.size or [None]):
                results.add(measure_harm(restorers, source, is_clear, size, args.most, results))


if __name__ == "__main__":
    run_command(main)
