"""What a benchmark finds, printed as it comes and saved even if the command is cut short."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.report.machine import describe_machine, save_results
from benchmarks.report.table import Table
from runtime.errors import FairweatherError, FrameError, printable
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
    picture, jpeg = Image.fromarray(frame), io.BytesIO()
    picture.thumbnail(_LARGEST_PICTURE)
    picture.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


@dataclass
class Results:
    json: Path | None
    html: Path | None
    #: Sentences that open the output.
    verdicts: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    #: Plots as PNG, by their titles.
    plots: dict[str, bytes] = field(default_factory=dict)
    comparisons: list[Comparison] = field(default_factory=list)
    #: A sentence for each input that was left out.
    faults: list[str] = field(default_factory=list)

    def conclude(self, sentence: str) -> None:
        self.verdicts.append(sentence)
        print(printable(sentence), flush=True)

    def add(self, table: Table, show: bool = True) -> Table:
        self.tables.append(table)
        if show:
            print(table, flush=True)
        return table

    def draw(self, title: str, figure: Figure, path: Path | None = None) -> None:
        """Puts a plot on the page, and in `path` if that is given."""
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=100)
        self.plots[title] = png.getvalue()
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, png.getvalue())
            print(f"\nDrew {path}")

    @contextmanager
    def leaving_out(self, subject: object) -> Iterator[None]:
        """A fault within it is noted, and the work goes on."""
        try:
            yield
        except FairweatherError as error:
            self.faults.append(f"{subject}: {error}")
        except MemoryError as error:
            self.faults.append(f"{subject}: out of memory: {error}")

    def __enter__(self) -> Results:
        for path in filter(None, (self.json, self.html)):  # Fail before the long work, not after it.
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                raise IsADirectoryError(f"{path} is a folder; give a file's name")
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        faults = list(dict.fromkeys(self.faults))
        if self.tables:
            verdicts = {"verdicts": self.verdicts} if self.verdicts else {}
            save_results(self.json, {**verdicts, "tables": list(map(asdict, self.tables)), "left_out": faults})
        if self.tables and self.html:
            write_whole(self.html, self._page(faults).encode(errors="backslashreplace"))
        if faults and not failure:
            raise FrameError("\n  ".join([f"{len(faults)} left out; the other results are kept:", *faults]))

    def _page(self, faults: list[str]) -> str:
        """One HTML page that needs no other file."""
        environment = jinja2.Environment(loader=jinja2.PackageLoader("benchmarks.report", "."), autoescape=True)
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        content = {"tables": self.tables, "plots": self.plots, "comparisons": self.comparisons, "faults": faults}
        return environment.get_template("page.html").render(
            machine=describe_machine(), verdicts=self.verdicts, **content
        )
