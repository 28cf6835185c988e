"""Measure what FP16 and INT8 cost against ground truth. The graphs run in ONNX Runtime, with FP16 emulated."""

from __future__ import annotations

import argparse
from pathlib import Path

from benchmarks.machine import save_results
from runtime.bundle import Bundle
from runtime.errors import run_command
from runtime.pairs import find_pairs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision", description=__doc__)
    parser.add_argument("bundle", type=Path, help="an FP16 or INT8 bundle, whose plan is used")
    parser.add_argument("checkpoint", help="the checkpoint that it was built from, or 'starter'")
    parser.add_argument("--pairs", type=Path, nargs=2, required=True, metavar=("DEGRADED", "CLEAN"))
    parser.add_argument("--baseline", type=Path, metavar="FRAMES", help="also quantise everything, calibrated on these")
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args()

    from benchmarks.precision_loss import measure_loss

    results = measure_loss(Bundle(args.bundle), args.checkpoint, find_pairs(*args.pairs), args.baseline)
    save_results(args.json, results)
    for name, figures in results.items():
        print(f"{name:16}" + "  ".join(f"{key} {value:g}" for key, value in figures.items()))


if __name__ == "__main__":
    run_command(main)
