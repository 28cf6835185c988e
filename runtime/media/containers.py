"""Opening a video file with any PyAV that we support."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import av

#: Cameras write tags that are not UTF-8. PyAV 19 keeps their bytes by itself, and has dropped this option.
#: Python 3.10 has only PyAV 17.
_KEEP_TAG_BYTES: dict[str, Any] = (
    {"metadata_errors": "surrogateescape"} if int(av.__version__.split(".")[0]) < 19 else {}
)


def open_container(path: Path, mode: Any = "r", **options: Any) -> Any:
    """By its absolute path, so that FFmpeg takes no name with a colon in it for a protocol."""
    return av.open(str(path.resolve()), mode, **options, **_KEEP_TAG_BYTES)
