"""A file's columns as they are stored, before any is taken as a feature, a label or a name."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl


@dataclass
class Sheet:
    path: Path
    names: list[str]
    cells: dict[str, pl.Series]  # By name, for the columns that are not in `block`.
    block: np.ndarray | None = None  # An array file's matrix, whose columns come first.
    named: bool = True  # False if the names are only positions.
    lines: np.ndarray | None = None  # In a text file, the line that each row starts on.
    separator: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return len(next(iter(self.cells.values()), ()) if self.block is None else self.block)

    def place(self, row: int) -> str:
        """Where a user will find that row."""
        return f"row {row} (from 0)" if self.lines is None else f"line {self.lines[row]}"

    def column(self, name: str) -> pl.Series:
        if self.block is None or name in self.cells:
            return self.cells[name]
        return series(self.block[:, self.names.index(name)])

    def rename(self, names: dict[str, str]) -> None:
        self.names = [names.get(name, name) for name in self.names]
        self.cells = {names.get(name, name): cells for name, cells in self.cells.items()}
        vars(self).pop("_by_spelling", None)

    def match(self, name: str) -> str | None:
        """The column of that name, or else the only one that differs just in case or spacing."""
        found = self._by_spelling.get(_spelling(name), [])
        return name if name in found else found[0] if len(found) == 1 else None

    def find(self, argument: str, key: str | int) -> str:
        """The name of the column with that name or position."""
        if isinstance(key, str):
            if name := self.match(key):
                return name
        elif -len(self.names) <= key < len(self.names):
            return self.names[key]
        raise ValueError(
            f"{argument} asks for {key!r}, but {self.path} has no such column. "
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
            found.setdefault(_spelling(name), []).append(name)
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
    return ", ".join(map(repr, names[:most])) + more


def _spelling(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
