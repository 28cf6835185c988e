"""Show what INT8 costs in a bundle: by layer, and against the share of the work that is in INT8."""

from __future__ import annotations

import argparse
from pathlib import Path

from runtime.bundle import Bundle
from runtime.errors import run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m calibration.report", description=__doc__)
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="default: BUNDLE-int8.png, beside the bundle")
    args = parser.parse_args()

    from calibration.charts import Report

    report = Report(Bundle(args.bundle))
    print(report.tables())
    report.plot(plot := args.plot or Path(f"{args.bundle.resolve()}-int8.png"))
    print(f"\nPlot: {plot}")


if __name__ == "__main__":
    run_command(main)
