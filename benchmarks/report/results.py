"""What a benchmark finds, printed as it comes and saved even if the command is cut short."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.report.machine import save_results
from benchmarks.report.page import Comparison, write_page
from benchmarks.report.table import Table
from runtime.errors import FairweatherError, FrameError
from runtime.files import write_whole


@dataclass
class Results:
    json: Path | None
    html: Path | None
    tables: list[Table] = field(default_factory=list)
    #: Plots as PNG, by their titles.
    plots: dict[str, bytes] = field(default_factory=dict)
    comparisons: list[Comparison] = field(default_factory=list)
    #: A sentence for each input that was left out.
    faults: list[str] = field(default_factory=list)

    def add(self, table: Table, show: bool = True) -> Table:
        self.tables.append(table)
        if show:
            print(table, flush=True)
        return table

    def draw(self, title: str, plot: bytes, path: Path) -> None:
        """On the page, and in a file of its own."""
        self.plots[title] = plot
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, plot)
        print(f"\nDrew {path}")

    @contextmanager
    def leaving_out(self, subject: object) -> Iterator[None]:
        """A fault within it is noted, and the work goes on."""
        try:
            yield
        except (FairweatherError, MemoryError) as error:
            self.faults.append(f"{subject}: {'out of memory: ' * isinstance(error, MemoryError)}{error}")

    def __enter__(self) -> Results:
        for path in filter(None, (self.json, self.html)):  # Before the long work, not after it.
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                raise IsADirectoryError(f"{path} is a folder; give a file's name")
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        faults = list(dict.fromkeys(self.faults))
        if self.tables:
            save_results(self.json, {"tables": list(map(asdict, self.tables)), "left_out": faults})
        if self.tables and self.html:
            write_page(self.html, self.tables, self.plots, self.comparisons, faults)
        if faults and not failure:
            raise FrameError("\n  ".join([f"{len(faults)} left out; the other results are kept:", *faults]))
