"""The terms under which weights may be used, as far as we know them. They pass to all that is made from the weights."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

STARTER_TERMS = (
    "Non-commercial use only: these weights are fairweather's starter, or were trained from it, and it was trained on "
    "data under CC BY-NC and research-only terms. See docs/starter.md"
)
#: The hashes of the starter's file before version 0.5, and in it.
EARLIER_STARTERS = (
    "e1fa29eaa2e78f72868aee864a9933f3c7a41f382660ee8e9c91d7543756e2db",
    "c7f803a93893304136d4e7c25a8c5914ab28cdf057f2ad21089837ec397f49be",
)
_STARTERS = (*EARLIER_STARTERS, "adc62829b321744c6441143cd0a828512314afc2a1313ecdc490d14595113ff1")


def terms_of(path: Path, sha256: str) -> str | None:
    """From a safetensors file's "terms". Runs up to version 0.6 record only the hash of the weights they began with."""
    import safetensors

    if sha256 in _STARTERS:
        return STARTER_TERMS
    with suppress(safetensors.SafetensorError), safetensors.safe_open(path, "np") as file:
        notes = file.metadata() or {}
        with suppress(KeyError, TypeError, ValueError):  # The notes of other people's files can be anything.
            if "terms" not in notes and json.loads(notes["training"])["init"] in _STARTERS:
                return STARTER_TERMS
        return notes.get("terms")
    return None


def joined(terms: Iterable[str | None]) -> str | None:
    """Those of weights that were made from several others."""
    return "; ".join(dict.fromkeys(filter(None, terms))) or None
