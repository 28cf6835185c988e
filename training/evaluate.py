"""Score a checkpoint in PyTorch: mean RGB PSNR on whole frames, each at its own size."""

from __future__ import annotations

import argparse
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from runtime.arguments import add_topic_argument
from runtime.errors import run_command
from runtime.media.sources import open_frames


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.evaluate", description=__doc__)
    parser.add_argument("checkpoint", help="a file, or 'starter'")
    parser.add_argument("--clean", type=Path, metavar="DIR|VIDEO", help="clean frames, to put haze, rain and snow on")
    parser.add_argument("--pairs", type=Path, action="append", default=[], nargs=2, metavar=("DEGRADED", "CLEAN"))
    parser.add_argument("--without-attention", action="store_true", help="switch histogram attention off")
    add_topic_argument(parser)
    args = parser.parse_args()
    if not args.clean and not args.pairs:
        parser.error("give frames with --clean or --pairs")

    import torch

    import networks
    from training.scoring import paired_test_frames, score, synthetic_test_frames, without_histogram_attention

    network: torch.nn.Module = networks.load(args.checkpoint).to("cuda" if torch.cuda.is_available() else "cpu")
    if args.without_attention:
        network = without_histogram_attention(network)
    paired_sources = [open_frames(degraded, clean) for degraded, clean in args.pairs]
    synthetic = synthetic_test_frames(open_frames(args.clean, topics=args.topic)) if args.clean else ()
    frames = tqdm(chain(synthetic, *map(paired_test_frames, paired_sources)), desc="Scoring", unit="frame")
    for name, found in score(network, frames).items():
        print(f"{name}: {found.frames} frames, {found.input_psnr:.2f} dB in, {found.psnr:.2f} dB out")


if __name__ == "__main__":
    run_command(main)
