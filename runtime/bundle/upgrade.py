"""Manifests of formats 1 and 2, with what format 3 added worked out from what they hold."""

from __future__ import annotations

import copy
from contextlib import suppress
from typing import Any

from runtime.bundle.parity import BLIND_BELOW_DB

_HARD_FRAMES = ("night", "pedestrian", "sky", "white", "flat", "black", "stripes")


def upgraded(content: Any) -> Any:
    """A manifest that is damaged comes back so, for the schema to say how."""
    if not isinstance(content, dict) or content.get("format") not in (1, 2):
        return content
    content = copy.deepcopy(content)
    with suppress(KeyError, TypeError):
        content["tensorrt_faults"] = None if content["target"] == "cpu" else []
        for graph in content["graphs"]:
            for golden in graph["goldens"]:
                golden["hard"], golden["blind"] = (
                    golden["name"] in _HARD_FRAMES,
                    golden["floor"]["psnr"] < BLIND_BELOW_DB,
                )
            blind = sum(golden["blind"] for golden in graph["goldens"])
            graph["proof"] = {"frames": len(graph["goldens"]), "own_frames": None, "blind_frames": blind}
            for engine in graph["engines"]:
                engine["candidate"] = content["precision"]
    return content
