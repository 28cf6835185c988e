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
    from benchmarks.subjects.subject import open_subjects
    from benchmarks.timing.file_loads import copy_table, many_inputs_table
    from benchmarks.timing.file_stages import stages_table
    from benchmarks.timing.runtime_checks import small_bundle
    from runtime.media.sources import open_frames
    from runtime.restorer import Restorer

    video = open_frames(args.video)
    with Results(args.json, args.html) as results, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for subject in open_subjects(args.bundles, takes="bundles"):
            results.add(stages_table(subject, video, args.files, folder))
        with Restorer(small_bundle(folder, Size(64, 48)), "cpu") as restorer:
            results.add(copy_table(restorer, args.megabytes, folder))
            results.add(many_inputs_table(restorer, args.files, folder))


if __name__ == "__main__":
    run_command(main)
