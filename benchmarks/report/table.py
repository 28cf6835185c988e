"""A table of figures, with its title and its note."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tabulate import tabulate


@dataclass
class Table:
    title: str
    note: str
    #: A figure that was not measured is None, or left out.
    rows: list[dict[str, Any]]

    @property
    def columns(self) -> list[str]:
        """Those that hold any value, with the note last."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        filled = (name for name in names if any(row.get(name) is not None for row in self.rows))
        return sorted(filled, key=lambda name: name == "note")

    def cell(self, row: dict[str, Any], column: str) -> str:
        value = row.get(column)
        if isinstance(value, float):
            if "psnr" in column:
                return f"{value:.2f}"
            return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        text = "" if value is None else str(value)
        return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)

    def __str__(self) -> str:
        cells = [[self.cell(row, column) for column in self.columns] for row in self.rows]
        return f"\n{self.title}\n{tabulate(cells, self.columns, disable_numparse=True)}\n{self.note}"
