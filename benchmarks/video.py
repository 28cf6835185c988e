"""What --smooth and --every do with a bundle: steadiness, contrast and likeness on videos; time; and engine traffic."""

from __future__ import annotations

from pathlib import Path

from benchmarks import arguments
from runtime.arguments import positive_float, positive_int
from runtime.errors import require, run_command

_NOTE = (
    "The jump is of the mean level that we add, from one frame to the next. Contrast is local, over the input's. "
    "PSNR is against every frame restored with no smoothing, over all frames and in the worst."
)


def main() -> None:
    parser = arguments.new_parser("video", __doc__)
    add = parser.add_argument
    add("bundle", type=Path, metavar="BUNDLE")
    add("videos", type=Path, nargs="*", metavar="VIDEO")
    add("--smooth", type=positive_float, default=1, metavar="SECONDS", help="default: 1")
    add("--every", type=positive_int, default=6, metavar="N", help="default: 6")
    add("--video-frames", type=positive_int, metavar="N", help="score only the first so many; default: all")
    add("--time", action="store_true", help="also time runtime.restore on each whole video, in each setting")
    add("--traffic", action="store_true", help="also count the traffic of an RTX 3090's engines; it needs no GPU")
    args = parser.parse_args()
    if not (args.videos or args.traffic):
        parser.error("give a video, or --traffic")

    require(*arguments.EXTRAS)
    from benchmarks.report.results import Results
    from benchmarks.report.table import Table
    from benchmarks.scoring import video_settings
    from benchmarks.scoring.video_settings import Setting

    settings = list(dict.fromkeys(Setting(smooth, every) for every in (1, args.every) for smooth in (0, args.smooth)))
    with video_settings.RememberingRestorer(args.bundle) as restorer, Results(args.json, args.html) as results:
        camera, title = restorer.camera(), f"{restorer.bundle.manifest.network} on the {restorer.backend} backend"
        for video in args.videos:
            with results.leaving_out(video):
                rows = video_settings.score_settings(camera, video, settings, args.video_frames)
                if args.time:
                    times = [video_settings.command_seconds(args.bundle, video, setting) for setting in settings]
                    for row, seconds in zip(rows, times, strict=True):
                        row.update(command_seconds=round(seconds, 1), times_as_fast=round(times[0] / seconds, 2))
                results.add(Table(f"Video: {title}", _NOTE, rows))
        if args.traffic:
            note = "Counted from TensorRT-RTX's lists of kernels. No engine is run."
            results.add(Table("Traffic a frame", note, video_settings.mean_traffic(restorer.bundle, settings)))


if __name__ == "__main__":
    run_command(main)
