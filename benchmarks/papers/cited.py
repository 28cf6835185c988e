"""The two papers' tables, as they print them. None of these figures is ours."""

from __future__ import annotations

from dataclasses import dataclass

DEHAZING = '"Image Dehazing Algorithm Based on Deep Learning Coupled Local and Global Features"'
MULTI_WEATHER = '"Multi-Weather Image Restoration via Histogram-Based Transformer Feature Enhancement"'


@dataclass(frozen=True)
class QualityTable:
    title: str
    #: The folder of its pairs, under --data.
    folder: str
    note: str
    #: Each method's PSNR and SSIM.
    rows: dict[str, tuple[float, float]]


#: The dehazing paper's methods, each with our name for it.
DEHAZERS = {
    "Dark channel prior": "dark-channel",
    "Dark channel, sky segmentation": "dark-channel-sky",
    "AOD-Net": "aodnet",
    "GCANet": "gcanet",
    "DehazeFormer-T": "dehazeformer",
    "Local-global dehazer": "local-global",
}


def _by_dehazer(first: tuple[float, ...], second: tuple[float, ...]) -> dict[str, tuple[float, float]]:
    return dict(zip(DEHAZERS, zip(first, second, strict=True), strict=True))


#: Its Table 3, on SOTS and on NTIRE 2020, measured on an RTX 3090.
RUNNING_TIMES = _by_dehazer((0.91, 0.98, 0.81, 0.83, 1.16, 0.74), (0.93, 0.95, 0.79, 0.85, 1.36, 0.72))
RUNNING_TIMES_NOTE = (
    "The paper's figures are from an RTX 3090. It gives them no unit and no frame size: we take them as seconds at "
    "each set's usual size, though they hardly grow with eight times the pixels. Its text calls the dehazer about "
    "the size of DehazeFormer-T (0.7 M weights), while its stated widths give 31 M, so both are timed."
)

_SINGLE_WEATHER = {
    "pix2pix": (28.02, 0.8547),
    "Attentive GAN": (30.55, 0.9023),
    "Quan et al.": (31.44, 0.9263),
    "SwinIR": (30.82, 0.9035),
}
_SCRAMBLED = "Its released code computes SSIM on scrambled channels, so its SSIM cannot be compared with any other."


def _multi_weather(*scores: tuple[float, float]) -> dict[str, tuple[float, float]]:
    names = ("All-in-One", "TransWeather", "Tan et al.", "AIRFormer", "TTAMS", "RemoveWeather")
    return dict(zip(names, scores, strict=True))


QUALITY = (
    QualityTable(
        "Dehazing paper, Table 1: SOTS",
        "sots-outdoor",
        f"Cited from {DEHAZING}, on 500 outdoor frames.",
        _by_dehazer((15.42, 19.52, 21.58, 25.22, 30.28, 27.94), (0.74, 0.83, 0.80, 0.86, 0.92, 0.88)),
    ),
    QualityTable(
        "Dehazing paper, Table 2: NTIRE 2020",
        "nh-haze",
        f"Cited from {DEHAZING}, on the last five frames of NH-HAZE; its dehazer was trained on the other fifty.",
        _by_dehazer((7.80, 12.13, 12.30, 10.86, 10.28, 15.74), (0.24, 0.28, 0.26, 0.33, 0.31, 0.44)),
    ),
    QualityTable(
        "Multi-weather paper, Table 1: Outdoor-Rain Test1",
        "outdoor-rain",
        f"Cited from {MULTI_WEATHER}, which labels both RESCAN rows alike. {_SCRAMBLED}",
        {
            "DetailsNet, dehazing first": (13.36, 0.5830),
            "DetailsNet, deraining first": (15.68, 0.6400),
            "RESCAN, first row": (14.72, 0.5870),
            "RESCAN, second row": (15.91, 0.6150),
            "pix2pix": (19.09, 0.7100),
            "HRGAN": (21.56, 0.8550),
            "SwinIR": (23.23, 0.8685),
            "MPRNet": (21.29, 0.8456),
            **_multi_weather(
                (24.71, 0.8980), (26.69, 0.9501), (30.02, 0.9078), (29.23, 0.9350), (27.61, 0.9595), (27.64, 0.9598)
            ),
        },
    ),
    QualityTable(
        "Multi-weather paper, Table 2: Snow100K-L",
        "snow100k",
        f"Cited from {MULTI_WEATHER}. Its first four rows repeat Table 3's, and are probably RainDrop's. {_SCRAMBLED}",
        _SINGLE_WEATHER
        | _multi_weather(
            (28.33, 0.8820), (28.02, 0.9305), (29.78, 0.8907), (29.15, 0.9270), (28.48, 0.9367), (28.70, 0.9382)
        ),
    ),
    QualityTable(
        "Multi-weather paper, Table 3: RainDrop",
        "raindrop",
        f"Cited from {MULTI_WEATHER}. {_SCRAMBLED}",
        _SINGLE_WEATHER
        | _multi_weather(
            (31.12, 0.9268), (28.84, 0.9527), (31.03, 0.9228), (32.09, 0.9450), (29.35, 0.9574), (29.40, 0.9587)
        ),
    ),
)

#: The multi-weather paper's Table 5: errors and omissions, and average confidence.
DETECTION = {
    "Input": (144, 0.184),
    "All-in-One": (18, 0.624),
    "TransWeather": (3, 0.648),
    "TTAMS": (3, 0.659),
    "RemoveWeather": (0, 0.668),
    "Ground truth": (0, 0.681),
}
DETECTION_NOTE = f"Cited from {MULTI_WEATHER}: YOLOv5 on 200 objects, in frames that it does not name."
