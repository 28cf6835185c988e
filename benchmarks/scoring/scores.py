"""PSNR and SSIM on paired folders, each frame at its own size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from skimage.color import rgb2ycbcr
from skimage.metrics import structural_similarity
from tqdm import tqdm

from benchmarks.report.results import Comparison, Results, thumbnail
from runtime.bundle.parity import psnr
from runtime.errors import FrameError
from runtime.frames import Frame, Size, to_frame
from runtime.media.interface import FrameSource, SourceFrame, read_one
from runtime.media.pairs import PairedFolder, match_pairs

Channel = Literal["rgb", "y"]
#: From a frame to the results that one run gives, by name, in levels from 0 to 255.
Restore = Callable[[Frame], Mapping[str, NDArray[Any]]]

INPUT = "Input"
#: What the public sets call their two folders.
_DEGRADED_FOLDERS = ("input", "hazy", "haze", "data", "synthetic", "rain", "rainy", "in", "lq")
_CLEAN_FOLDERS = ("gt", "clear", "clean", "target", "norain")
_SSIM_WINDOW, _WORST_SHOWN = 11, 2


def score(result: NDArray[Any], clean: Frame, channel: Channel) -> dict[str, float]:
    """Y is BT.601's, from 16 to 235. SSIM is Wang et al.'s, with their Gaussian window."""
    if result.shape != clean.shape or min(clean.shape[:2]) < _SSIM_WINDOW:
        raise FrameError(f"a result of {result.shape} cannot be scored against {clean.shape}")
    pair = [rgb2ycbcr(rgb / 255)[..., :1] if channel == "y" else rgb.astype(np.float64) for rgb in (result, clean)]
    options = {"data_range": 255, "channel_axis": 2, "gaussian_weights": True, "use_sample_covariance": False}
    return {"psnr": psnr(*pair), "ssim": float(structural_similarity(*pair, **options))}


def two_folders(given: Sequence[Path]) -> tuple[Path, Path]:
    """The degraded and the clean folder. One folder alone holds those two, or else both kinds of frame."""
    if len(given) > 2:
        raise FrameError(f"--pairs takes one folder or two, not {len(given)}; repeat it for another set")
    if len(given) == 2 or not given[0].is_dir():
        return given[0], given[-1]
    folders = [path for path in given[0].iterdir() if path.is_dir()]
    degraded = [path for path in folders if path.name.lower() in _DEGRADED_FOLDERS]
    clean = [path for path in folders if path.name.lower() in _CLEAN_FOLDERS]
    if not degraded and not clean:
        return given[0], given[0]
    if len(degraded) != 1 or len(clean) != 1:
        names = ", ".join(path.name for path in folders)
        raise FrameError(f"{given[0]} holds {names}; name the degraded and the clean one")
    return degraded[0], clean[0]


def readable_pairs(folders: tuple[Path, Path], faults: list[str]) -> dict[Size, FrameSource]:
    """The pairs of each size. Those that cannot be matched or read are named in `faults`."""
    pairs, unmatched = match_pairs(*folders)
    if not pairs and not unmatched:
        unmatched = ["there is only ground truth"]
    faults += [f"{folders[0]}: {fault}" for fault in unmatched]
    by_size = defaultdict(list)
    for pair in tqdm(pairs, desc="Reading pairs", unit="pair", leave=False):
        try:
            by_size[Size.of(pair.read()[0])].append(pair)
        except FrameError as error:
            faults.append(str(error))
    return {size: PairedFolder(folders[0], found) for size, found in by_size.items()}


def score_pairs(
    by_size: Mapping[Size, FrameSource],
    restorers: Callable[[Size], Mapping[str, Callable[[], Restore]]],
    channel: Channel,
    label: str,
    results: Results,
    more_figures: Callable[[SourceFrame, str, NDArray[Any]], dict[str, float]] | None = None,
) -> list[dict[str, Any]]:
    """A row for the input and for each result. The first restorer's frames go to the report.

    `restorers` gives the openers for a size. Each is called only in its turn, so a failure costs only its own row.
    """
    found: dict[str, list[dict[str, float]]] = defaultdict(list)
    input_psnrs: dict[str, float] = {}
    #: The frames that gained least: the gain, a caption, and the pictures before and after.
    worst: list[tuple[float, str, bytes, bytes]] = []

    def add(item: SourceFrame, restore: Restore, is_shown: bool) -> None:
        frame, clean = item.frame, item.clean
        assert clean is not None
        if item.name not in input_psnrs:
            found[INPUT].append(score(frame, clean, channel))
            input_psnrs[item.name] = found[INPUT][-1]["psnr"]
        for title, result in restore(frame).items():
            figures = score(result, clean, channel)
            if more_figures:
                figures |= more_figures(item, title, result)
            found[title].append(figures)
        if is_shown:
            caption = f"{label}: {item.name}, from {input_psnrs[item.name]:.2f} to {figures['psnr']:.2f} dB"
            pictures = caption, thumbnail(frame), thumbnail(to_frame(result / 255))
            if not worst:
                results.comparisons.append(Comparison(*pictures, "Before and after"))
            worst[:] = sorted([*worst, (figures["psnr"] - input_psnrs[item.name], *pictures)])[:_WORST_SHOWN]

    for size, source in by_size.items():
        for order, (name, open_restorer) in enumerate(restorers(size).items()):
            with results.leaving_out(f"{name} at {size}"):
                restore = open_restorer()
                for index in tqdm(range(len(source)), desc=f"{name} at {size}", unit="frame", leave=False):
                    with results.leaving_out(f"{name} on {source.path / source.name(index)}"):
                        add(read_one(source, index), restore, is_shown=order == 0)
    results.comparisons += [Comparison(*entry[1:], "The worst frames") for entry in worst]
    return [
        {"result": name, "frames": len(rows), **{key: round(fmean(row[key] for row in rows), 4) for key in rows[0]}}
        for name, rows in found.items()
        if rows
    ]
