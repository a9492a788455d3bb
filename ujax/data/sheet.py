"""A file's columns as they are stored, before any is taken as a feature, a label or a name."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl


@dataclass(frozen=True)
class Conventions:
    """How a file wrote things. A model keeps them, for what a later file leaves open."""

    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    header: bool | None = None
    units: dict[str, str] = field(default_factory=dict)  # Signs, by a column's `spelling`.


@dataclass
class Sheet:
    path: Path | str  # Or words for a table that is in no file.
    names: list[str]
    cells: dict[str, pl.Series]  # By name, for the columns that are not in `block`.
    block: np.ndarray | None = None  # An array file's matrix, whose columns come first.
    named: bool = True  # False if the names are only positions.
    lines: np.ndarray | None = (
        None  # In a text file or a workbook, the line that each row starts on.
    )
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    index: list[str] = field(default_factory=list)  # The columns that were a DataFrame's index.

    def __post_init__(self) -> None:
        # Polars would take a name such as ^x$ or * for a pattern.
        self.cells = {name: cells.alias("cell") for name, cells in self.cells.items()}

    @property
    def rows(self) -> int:
        return len(next(iter(self.cells.values()), ()) if self.block is None else self.block)

    def place(self, row: int) -> str:
        """Where a user will find that row."""
        return f"row {row} (from 0)" if self.lines is None else f"line {self.lines[row]}"

    def cell(self, name: str, row: int) -> str:
        """Where a cell is and what it holds, to begin a message."""
        return f"{self.place(row)} has {quoted(self.column(name)[int(row)])} in {quoted(name)}"

    def column(self, name: str) -> pl.Series:
        if self.block is None or name in self.cells:
            return self.cells[name]
        return series(self.block[:, self.names.index(name)]).alias("cell")

    def rename(self, names: dict[str, str]) -> None:
        self.names = [names.get(name, name) for name in self.names]
        self.cells = {names.get(name, name): cells for name, cells in self.cells.items()}
        vars(self).pop("_by_spelling", None)

    def match(self, name: str) -> str | None:
        """The column of that name, or else the only one that differs just in case or spacing."""
        found = self._by_spelling.get(spelling(name), [])
        return name if name in found else found[0] if len(found) == 1 else None

    def find(self, argument: str, key: str | int) -> str:
        """The name of the column with that name or position."""
        if isinstance(key, str):
            if name := self.match(key):
                return name
        elif -len(self.names) <= key < len(self.names):
            return self.names[key]
        raise ValueError(
            f"{argument} asks for {quoted(key)}, but {self.path} has no such column. "
            f"It has {listed(self.names, 30)}."
        )

    def find_all(self, argument: str, keys: Iterable[str | int]) -> list[str]:
        """`find` for each key, where "a,b" is two keys unless a column has that name."""
        parts = [
            key.split(",") if isinstance(key, str) and not self.match(key) else [key]
            for key in keys
        ]
        return [self.find(argument, key) for part in parts for key in part]

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names:
            found.setdefault(spelling(name), []).append(name)
        return found


def series(array: np.ndarray) -> pl.Series:
    if array.dtype.kind == "S":
        array = np.char.decode(array)
    elif array.dtype == np.longdouble:
        array = array.astype(float)
    elif array.dtype.kind in "Mm":  # Polars refuses most of NumPy's units, even seconds.
        array = np.where(np.isnat(array), "", array.astype(str))
    return pl.Series(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with the second "a" as "a.2", and so on."""
    names = list(names)
    taken, seen = set(names), Counter[str]()
    for i, name in enumerate(names):
        seen[name] += 1
        if seen[name] > 1:
            while f"{name}.{seen[name]}" in taken:
                seen[name] += 1
            names[i] = f"{name}.{seen[name]}"
            taken.add(names[i])
    return names


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def quoted(cell: object, most: int = 60) -> str:
    """A cell for a message, which a long one must not drown."""
    text = repr(cell[: most + 1] if isinstance(cell, str | bytes) else cell)
    return text if len(text) <= most + 2 else f"{text[:most]}…"


def spelling(name: str) -> str:
    """What is left of a name without its case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
