"""PSNR and SSIM on paired frames, and flicker on video: for the input, the reference and each precision."""

from __future__ import annotations

import argparse
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from benchmarks import arguments
from runtime.arguments import add_topic_argument, positive_int
from runtime.bundle.choices import LOWERINGS, Precision
from runtime.errors import require, run_command
from runtime.media.sources import open_frames
from runtime.restorer import Restorer

if TYPE_CHECKING:
    from benchmarks.report.results import Results
    from benchmarks.subjects.subject import Entry

_NOTE = "Means over frames, each at its own size. The reference is scored unrounded, as papers do, and ours in 8 bits."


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
    from benchmarks.scoring.scores import two_folders
    from benchmarks.subjects.subject import open_entries

    sets, entries = list(map(two_folders, args.pairs)), open_entries(args.sources, args.checkpoint, args.work_size)
    with Results(args.json, args.html) as results:
        for entry in entries:
            with Restorer(entry.bundle.path) if entry.bundle else nullcontext() as restorer:
                _score(entry, restorer, sets, args, results)


def _score(
    entry: Entry, restorer: Restorer | None, sets: list[tuple[Path, Path]], args: argparse.Namespace, results: Results
) -> None:
    from benchmarks.report.table import Table
    from benchmarks.scoring import restorers, scores
    from benchmarks.scoring.flicker import measure_flicker
    from export.forms.table import has_histogram_attention

    label, subject, bundle = entry
    usual = get_args(Precision)[: 3 if bundle and bundle.manifest.precision == "int8" else 2]
    precisions, lowering, note = usual if args.precision is None else args.precision, LOWERINGS[args.sort], _NOTE
    if subject and has_histogram_attention(subject.whole):
        note += f" Our lowering: {subject.lowering or lowering}" + ("." if bundle else ", with no gate.")

    def of_bundle(_: object) -> dict:
        assert restorer is not None
        return {label: partial(restorers.open_bundle, restorer)}

    ways = partial(restorers.network_restorers, subject, bundle, lowering, precisions) if subject else of_bundle
    for folders in sets:
        rows = scores.score_pairs(scores.readable_pairs(folders, results.faults), ways, args.channel, label, results)
        results.add(Table(f"{label} on {folders[0]}, {args.channel.upper()}", note, rows))
    if args.video:
        results.add(
            measure_flicker(label, subject, restorer, open_frames(args.video, topics=args.topic), args.video_frames)
        )


if __name__ == "__main__":
    run_command(main)
