"""What a benchmark finds, printed as it comes and saved even if the command is cut short."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

from benchmarks.machine import save_results
from benchmarks.page import Comparison, write_page
from runtime.errors import FairweatherError, FrameError


@dataclass
class Table:
    title: str
    note: str
    #: A figure that was not measured is None, or left out.
    rows: list[dict[str, Any]]

    @property
    def columns(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        filled = (name for name in names if any(row.get(name) is not None for row in self.rows))
        return sorted(filled, key=lambda name: name == "note")

    def cell(self, row: dict[str, Any], column: str) -> str:
        value = row.get(column)
        if isinstance(value, float):
            decimals = 2 if "psnr" in column else 0 if abs(value) >= 1000 else None
            return f"{value:.4g}" if decimals is None else f"{value:.{decimals}f}"
        return "" if value is None else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))

    def __str__(self) -> str:
        cells = [[self.cell(row, column) for column in self.columns] for row in self.rows]
        return f"\n{self.title}\n{tabulate(cells, self.columns, disable_numparse=True)}\n{self.note}"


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
