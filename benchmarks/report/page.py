"""Results as one HTML page that needs no other file."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.report.machine import describe_machine
from benchmarks.report.table import Table
from runtime.files import write_whole
from runtime.frames import Frame

_LARGEST_PICTURE = (720, 540)


@dataclass(frozen=True)
class Comparison:
    """A frame before and after, as JPEG."""

    caption: str
    before: bytes
    after: bytes
    #: The heading that it stands under.
    section: str


def thumbnail(frame: Frame) -> bytes:
    (picture := Image.fromarray(frame)).thumbnail(_LARGEST_PICTURE)
    picture.save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()


def as_png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=100)
    return content.getvalue()


def write_page(
    path: Path,
    tables: Sequence[Table],
    plots: Mapping[str, bytes],
    comparisons: Sequence[Comparison],
    faults: Sequence[str],
) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("benchmarks.report", "."), autoescape=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = environment.get_template("page.html").render(
        machine=describe_machine(), tables=tables, plots=plots, comparisons=comparisons, faults=faults
    )
    write_whole(path, page.encode(errors="backslashreplace"))
