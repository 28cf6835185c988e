"""The networks that are known, and their named forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from networks.architectures.aodnet import AodNet
from networks.architectures.compact import CompactConfig, CompactHistoformer
from networks.architectures.dehazeformer import DehazeFormer
from networks.architectures.enhancer import Enhancer
from networks.architectures.gcanet import GcaNet
from networks.architectures.histoformer import Histoformer
from networks.architectures.local_global import LocalGlobalConfig, LocalGlobalDehazer
from networks.architectures.removeweather import RemoveWeather, RemoveWeatherConfig
from networks.architectures.transweather import TransWeather
from networks.architectures.two_stage import TwoStageRestorer
from networks.base import Network

NETWORKS: tuple[type[Network], ...] = (
    TransWeather,  # Before RemoveWeather, which has most of its tensors.
    RemoveWeather,
    Histoformer,
    LocalGlobalDehazer,
    TwoStageRestorer,
    Enhancer,
    CompactHistoformer,
    DehazeFormer,
    GcaNet,
    AodNet,
)


def _removeweather(**settings: Any) -> Callable[[], Network]:
    return lambda: RemoveWeather(RemoveWeatherConfig(**settings))


#: Untrained networks by name. The letters are the rows of the multi-weather paper's Table 4; row (e) is the whole.
PRESETS: dict[str, Callable[[], Network]] = {
    **{network.name: network for network in NETWORKS},
    # Students. The family's third and largest size is "compact-histoformer".
    "compact-small": lambda: CompactHistoformer(CompactConfig((16, 32, 48, 64), (1, 1, 1, 0), (0, 0, 0, 1))),
    "compact-medium": lambda: CompactHistoformer(CompactConfig((24, 48, 64, 96), (1, 1, 1, 0), (0, 0, 1, 1))),
    # The size that the dehazing paper's text gives its network: that of DehazeFormer-T.
    "local-global-tiny": lambda: LocalGlobalDehazer(LocalGlobalConfig(8, (4, 4, 4, 6), local_widths=(16, 32, 64))),
    "removeweather-paper": _removeweather(multi_scale_feed_forward=True, summed_queries=True),
    "removeweather-a": _removeweather(task_blocks=False, task_generator=False, histogram=False, mixup=False),
    "removeweather-b": _removeweather(task_generator=False, histogram=False, mixup=False),
    "removeweather-c": _removeweather(histogram=False, mixup=False),
    "removeweather-d": _removeweather(mixup=False),
}
