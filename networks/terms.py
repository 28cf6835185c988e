"""The licence terms of weights, as far as we know them. Whatever is made from the weights inherits them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

STARTER_TERMS = (
    "Non-commercial use only: these weights are fairweather's starter, or were trained from it, and it was trained on "
    "data under CC BY-NC and research-only terms. See docs/starter.md"
)
#: The hashes of the two earlier starters: the one before version 0.5, and that of version 0.5.
EARLIER_STARTERS = (
    "e1fa29eaa2e78f72868aee864a9933f3c7a41f382660ee8e9c91d7543756e2db",
    "c7f803a93893304136d4e7c25a8c5914ab28cdf057f2ad21089837ec397f49be",
)
_STARTERS = (*EARLIER_STARTERS, "adc62829b321744c6441143cd0a828512314afc2a1313ecdc490d14595113ff1")


def terms_of(path: Path, sha256: str) -> str | None:
    """The terms of a checkpoint: the starter's if it has a starter's hash, or else those in its metadata."""
    import safetensors

    if sha256 in _STARTERS:
        return STARTER_TERMS
    with suppress(safetensors.SafetensorError), safetensors.safe_open(path, "np") as file:
        notes = file.metadata() or {}
        return notes["terms"] if "terms" in notes else _terms_of_an_older_run(notes)
    return None


def _terms_of_an_older_run(notes: Mapping[str, str]) -> str | None:
    """Training up to version 0.6 recorded no terms, but only the hash of the weights that it began with."""
    try:
        first_hash = json.loads(notes["training"])["init"]
    except (KeyError, TypeError, ValueError):  # The notes of other people's files can be anything.
        return None
    return STARTER_TERMS if first_hash in _STARTERS else None


def joined(terms: Iterable[str | None]) -> str | None:
    """The terms of weights that were made from several others."""
    return "; ".join(dict.fromkeys(filter(None, terms))) or None
