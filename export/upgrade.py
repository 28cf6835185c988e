"""Give a bundle of an earlier release the field's graphs, for --smooth, --every, --mask and carried live frames."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from export.engines.step_engines import add_step_engines
from export.engines.targets import Toolchain, choose_toolchain
from runtime.bundle.choices import Flavour
from runtime.bundle.folder import Bundle, exclusive
from runtime.errors import BackendError, require, run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m export.upgrade", description=__doc__)
    parser.add_argument("bundle", type=Path, metavar="BUNDLE", help="it is changed in place; its results stay the same")
    path = parser.parse_args().bundle

    manifest = Bundle(path).manifest
    require("build", "cpu")
    from export.video.adding import add_field
    from export.video.suitability import describe_video

    with exclusive(path):
        if manifest.video is None:
            add_field(path)
        for toolchain in _toolchains_here({engine.tensorrt for engine in manifest.graphs[0].engines}):
            add_step_engines(path, toolchain)

    bundle = Bundle(path)
    assert bundle.manifest.video is not None
    print(f"{path} has the field's graphs\n{describe_video(bundle.manifest.video)}")
    if not all(engine.step_files for graph in bundle.manifest.graphs for engine in graph.engines):
        print(f"On each machine that runs its engines, finish it with:\n  {bundle.finishing_command('local')}")


def _toolchains_here(flavours: set[Flavour]) -> Iterator[Toolchain]:
    """For this machine's GPU, and for the target that needs none."""
    for target, flavour in product(("local", "rtx3090"), flavours):
        try:
            toolchain = choose_toolchain(target, flavour)
        except BackendError:
            continue
        if toolchain:
            yield toolchain


if __name__ == "__main__":
    run_command(main)
