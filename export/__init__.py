"""Deployable forms of the networks, ONNX passes, and engine building."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

    from runtime.bundle.folder import Bundle

# Have PyTorch use huge pages, unless the user has chosen: the reference's maps are large and short-lived.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def build_bundle(model: nn.Module | str | Path, out: str | Path, **options: Any) -> Bundle:
    """`export.build_engine` for any module, checkpoint or ONNX file. Its options go by name: size="720p"."""
    from export.build import build
    from export.request.options import make_request, parse_keywords

    return build(make_request(model, out, parse_keywords(options))).bundle
