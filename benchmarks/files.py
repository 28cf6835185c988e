"""Time `runtime.restore` on small files, large files and a video, against its stages run one at a time.

Also time how it copies a recording's other messages, against the mcap library, and how it grows with its inputs.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

from benchmarks import arguments
from runtime.arguments import positive_int
from runtime.errors import require, run_command
from runtime.frames import Size


def main() -> None:
    parser = arguments.new_parser("files", __doc__)
    add = parser.add_argument
    add("bundles", nargs="+", metavar="BUNDLE", help="each is timed at every size that it has")
    add("--video", type=Path, required=True, metavar="FILE", help="is restored, and gives the images their pictures")
    add("--files", type=positive_int, default=1000, metavar="N", help="of each size; a tenth from 720p. Default: 1000")
    add("--megabytes", type=positive_int, default=300, metavar="N", help="of each recording to copy. Default: 300")
    args = parser.parse_args()

    require(*arguments.EXTRAS, "recordings")
    from benchmarks.report.results import Results
    from benchmarks.report.table import Table
    from benchmarks.subjects.subject import open_bundles
    from benchmarks.timing import file_loads, file_stages
    from benchmarks.timing.runtime_checks import small_bundle
    from runtime.media.interface import read_one
    from runtime.media.sources import open_frames
    from runtime.restorer import Restorer

    video = open_frames(args.video)
    with Results(args.json, args.html) as results, tempfile.TemporaryDirectory() as workroom:
        for number, (label, _, bundle) in enumerate(open_bundles(args.bundles, ())):
            rows = []
            for size in (graph.size for graph in bundle.manifest.graphs):
                count = max(1, args.files // 10) if size.width * size.height >= 1280 * 720 else args.files
                is_video = size == Size.of(read_one(video, 0).frame)
                source = args.video if is_video else file_stages.jpegs(video, size, count, Path(workroom, str(size)))
                title = f"{len(video)} frames of video" if is_video else f"{count} JPEG files"
                figures = file_stages.time_command(bundle.path, source, Path(workroom, f"{number}-{size}"))
                rows.append({"input": f"{title}, {size}", **figures})
            results.add(Table(f"Restoring files with {label}", file_stages.NOTE, rows))
        with Restorer(small_bundle(Path(workroom), Size(64, 48)), "cpu") as restorer:
            rows = file_loads.copy_speeds(restorer, args.megabytes, Path(workroom))
            results.add(Table("Copying a recording", file_loads.COPY_NOTE, rows))
            rows = file_loads.many_inputs(restorer, args.files, Path(workroom))
            results.add(Table("Many inputs", file_loads.INPUTS_NOTE, rows))


if __name__ == "__main__":
    run_command(main)
