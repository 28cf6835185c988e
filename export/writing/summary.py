"""What a build tells its user at the end."""

from __future__ import annotations

import shlex

from calibration.int8.findings import FINDINGS, Findings
from export.engines.targets import BOARDS
from export.request.request import Request
from export.video.suitability import describe_video
from export.writing.estimate import describe_estimate
from runtime.bundle.folder import Bundle


def _distil_command(bundle: Bundle, request: Request) -> str:
    sizes = [word for graph in bundle.manifest.graphs for word in ("--size", graph.size)]
    sizes += ["--work-size", request.work_size] if request.work_size else []
    words = [request.checkpoint, "--frames", request.frames or "YOUR_FRAMES", "--student", "same", *sizes]
    words += [word for topic in request.topics for word in ("--topic", topic)]
    return f"python -m training.distil {shlex.join(map(str, words))} --out tuned"


def summarise(bundle: Bundle, engines: str = "", request: Request | None = None) -> str:
    manifest, formats = bundle.manifest, bundle.manifest.formats
    camera = f"{formats.input} ({formats.yuv_matrix}, {formats.yuv_range} range)" if formats.is_yuv else formats.input
    lines = [
        f"{bundle.path}: {manifest.network} in {manifest.precision.upper()}, {manifest.sort} lowering, "
        f"{camera} in, {formats.output} out"
    ]
    if manifest.terms:
        lines.append(f"Terms: {manifest.terms}")
    if manifest.int8_share:
        lines.append(f"{manifest.int8_share:.0%} of multiply-accumulates are in INT8")
    if FINDINGS in manifest.files:
        findings = Findings.model_validate_json(bundle.file(FINDINGS).read_bytes())
        lines[-1] += f" ({findings.method}), with {findings.boundaries} INT8/FP16 boundaries"
    if manifest.scale > 1:
        lines.append(f"The result's sides are {manifest.scale} times the frame's")
    work = manifest.work_size
    if work:
        lines.append(f"It works at {work.width}x{work.height}. Against the frame's own size, in the reference:")
        for cost in work.costs:
            truth = "" if cost.psnr_change is None else f", {cost.psnr_change:+.2f} dB against the clean frame"
            lines.append(f"  {cost.size} {cost.frame}: {cost.psnr:.2f} dB apart{truth}")
    for graph in manifest.graphs:
        frames = [*graph.private_frames, *graph.goldens]
        width = max(len(golden.name) for golden in frames)
        lines += [f"{graph.size} passed the parity gate: it is {graph.proof}.", "PSNR in dB against the reference:"]
        for golden in frames:
            figures = [measures["psnr"] for measures in (golden.result, golden.budget, golden.floor)]
            notes = "" if golden.psnr_change is None else f"  against the clean frame {golden.psnr_change:+.2f}"
            notes += f"  emulated GPU {golden.emulated['psnr']:.2f}" if golden.emulated else ""
            notes += "  proves nothing" if golden.blind else ""
            lines.append(
                f"  {golden.name:{width}}" + "  {:6.2f}  budget {:5.2f}  floor {:6.2f}".format(*figures) + notes
            )
    if manifest.graphs[0].proof.own_frames and not manifest.graphs[0].private_frames:
        lines.append("The bundle holds frames of yours, as --keep-frames asks")
    if manifest.video:
        lines.append(describe_video(manifest.video))
    lines += [f"Fallback {x.name!r} passed too: {x.precision.upper()}, {x.lowering}" for x in manifest.fallbacks]
    lines += [f"The faster {sort} lowering was passed over: {why}" for sort, why in manifest.passed_over.items()]
    if manifest.passed_over and request:
        lines.append(f"To fine-tune for it, with no ground truth, run:\n  {_distil_command(bundle, request)}")
    lines += filter(None, [engines, describe_estimate(bundle)])
    if manifest.target in BOARDS and not manifest.graphs[0].engines:
        lines.append(f"Copy the bundle to the board, and finish it there with:\n  {bundle.finishing_command()}")
    return "\n".join(lines)
