"""Show what INT8 costs in a bundle: by layer, and against the share of the arithmetic that is in INT8."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from calibration.int8.findings import FINDINGS, Findings, Trial
from runtime.bundle.folder import Bundle
from runtime.errors import BundleError, run_command
from runtime.files import replacing

_LAYERS_PLOTTED = 20


class Report:
    def __init__(self, bundle: Bundle) -> None:
        if FINDINGS not in bundle.manifest.files:
            raise BundleError(f"{bundle.path} holds no INT8 search; build it with --precision int8 and no --plan")
        self.manifest = bundle.manifest
        self.findings = Findings.model_validate_json(bundle.file(FINDINGS).read_bytes())
        self.worst_first = sorted(self.findings.sensitivity, key=lambda unit: -unit.error)

    def tables(self) -> str:
        findings, width = self.findings, max(len(unit.name) for unit in self.worst_first)
        layers = [
            f"{unit.name:{width}}  {unit.share:6.1%}  {unit.error:11.4f}  {'int8' if unit.in_int8 else 'fp16'}"
            for unit in self.worst_first
        ]
        return "\n".join(
            [
                f"{'Alone in INT8':{width}}    MACs  Added error  Chosen",
                *layers,
                *_trial_table("Everything in INT8", findings.methods),
                *_trial_table("Layers in INT8", findings.curve),
                f"\nChosen: {findings.method}; {self.manifest.int8_share:.1%} of multiply-accumulates in INT8, "
                f"{findings.boundaries} INT8/FP16 boundaries, budget {self.manifest.max_loss} dB.",
                "MACs are multiply-accumulates, as a share of all. Added error is a mean square in grey levels.",
                "Loss is the smallest budget that the worst frame meets.",
            ]
        )

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import PercentFormatter

        figure = Figure(figsize=(13, 5.5), layout="constrained")
        layers, curve = figure.subplots(1, 2)
        shown = self.worst_first[:_LAYERS_PLOTTED][::-1]
        colours = ["tab:blue" if unit.in_int8 else "tab:orange" for unit in shown]
        layers.barh([unit.name for unit in shown], [unit.error for unit in shown], color=colours)
        layers.set(title="The most sensitive layers (orange: kept in FP16)", xlabel="Added mean square error, levels²")

        trials = self.findings.curve
        curve.plot([trial.share for trial in trials], [trial.loss for trial in trials], "o-", label="Tried")
        curve.axhline(self.manifest.max_loss, color="tab:red", linestyle="--", label="Budget")
        curve.axvline(self.manifest.int8_share, color="tab:green", linestyle=":", label="Chosen")
        curve.set(title="Quality given up", xlabel="Multiply-accumulates in INT8", ylabel="Loss on the worst frame, dB")
        curve.set_xlim(0, 1)
        curve.set_yscale("symlog", linthresh=self.manifest.max_loss)
        curve.set_ylim(bottom=0)
        curve.xaxis.set_major_formatter(PercentFormatter(1))
        curve.legend()
        with replacing(path) as partial:
            figure.savefig(partial, format="png", dpi=110)


def _trial_table(title: str, trials: Sequence[Trial]) -> list[str]:
    rows = [f"{trial.name:40}  {trial.share:6.1%}  {trial.loss:8.3f}  {trial.psnr:15.2f}" for trial in trials]
    return [f"\n{title:40}    MACs  Loss, dB  dB from PyTorch", *rows]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m calibration.report", description=__doc__)
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="default: BUNDLE-int8.png, beside the bundle")
    args = parser.parse_args()

    report = Report(Bundle(args.bundle))
    print(report.tables())
    plot = args.plot or Path(f"{args.bundle.resolve()}-int8.png")
    report.plot(plot)
    print(f"\nPlot: {plot}")


if __name__ == "__main__":
    run_command(main)
