"""Find a table's header and first row, from its first records."""

import itertools
from collections import Counter
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np
import polars as pl

from ujax.data.numerals import is_number, is_word, rough_value
from ujax.data.sheet import Sheet, distinct, listed, quoted

HEAD = 100  # Records to look at.
_TYPICAL = 12  # The last of those show what a row is like.
_MOST_NOTES = 5


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def reach(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return max(j + 1 for j, cell in enumerate(self.cells) if cell.strip())


class Layout(NamedTuple):
    width: int
    names: list[str] | None
    first: int  # The line of the first row.
    skipped: list[Record]

    def sheet(
        self, path: Path, rows: pl.DataFrame, lines: np.ndarray, separator: str | None = None
    ) -> Sheet:
        """The rows under their names, less the columns that have neither a name nor a cell."""
        notes = [
            f"Skipped line {row.line}, which is not a row: {quoted(' '.join(row.filled))}."
            for row in self.skipped[:_MOST_NOTES]
        ]
        if rest := self.skipped[_MOST_NOTES:]:
            notes.append(f"Skipped {len(rest)} more such lines, up to line {rest[-1].line}.")
        given = [*(self.names or []), *[""] * rows.width]
        cells = {
            j: column
            for j, column in enumerate(rows.get_columns())
            if given[j].strip() or not self.names or column.null_count() < len(column)
        }
        names = [given[j].strip() or (f"Unnamed: {j}" if self.names else str(j)) for j in cells]
        if repeats := [new for new, old in zip(distinct(names), names, strict=True) if new != old]:
            notes.append(f"The header repeats names, which became {listed(repeats)}.")
        columns = dict(zip(distinct(names), cells.values(), strict=True))
        return Sheet(path, list(columns), columns, None, bool(self.names), lines, separator, notes)


def typical(head: list[Record]) -> list[Record]:
    """Some late records of the commonest width, which are past any title."""
    late = head[len(head) // 2 :][-_TYPICAL:]
    late = [row for row in late if any(map(is_number, row.cells))] or late
    width = Counter(len(row.cells) for row in late).most_common(1)[0][0]
    return [row for row in late if len(row.cells) == width]


def find(head: list[Record], header: bool | None, spaced: bool = False) -> Layout:
    """``spaced`` says that spaces part the cells, so that a title has many."""
    rows = typical(head)
    width, reach = len(rows[0].cells), max(row.reach for row in rows)
    usual = median_low(len(row.filled) for row in rows)
    numeric = [
        j
        for j, column in enumerate(zip(*(row.cells for row in rows), strict=True))
        if sum(map(is_number, column)) > sum(map(is_word, column))
    ]

    def over_numbers(record: Record) -> list[str]:
        return [record.cells[j] for j in numeric if j < len(record.cells)]

    def is_title(record: Record) -> bool:
        lone = reach > 1 and record.reach == 1 and not is_number(record.cells[0])
        return lone or len(record.cells) < reach or record.reach > width

    def is_full(record: Record) -> bool:
        has_cells = len(record.cells) == width and len(record.filled) >= usual
        return has_cells and any(map(is_number, over_numbers(record)))

    def merit(i: int) -> tuple[int, int]:
        """A blank line ends a title. Groups' names and units repeat, where a header does not."""
        names = set(filter(is_word, over_numbers(head[i])))
        return (head[i].line - i, len(names)) if numeric else (0, len(head[i].filled) >= usual)

    top = next((i for i, row in enumerate(head) if is_full(row)), len(head))
    worded = [i for i in range(top) if not is_title(head[i]) and (merit(i)[1] or not numeric)]
    if worded:
        top = max(worded, key=merit)
    elif top == len(head):
        top = head.index(rows[0])
    while not worded and top and not is_title(head[top - 1]):
        top -= 1  # Rows with many empty cells.

    if not worded and header is not False and top and len((above := head[top - 1]).filled) > 1:
        if len(above.cells) == reach - 1 and _has_row_names(head[top:]):  # As R writes it.
            return Layout(width, ["", *above.cells], above.line + 1, head[: top - 1])
        if not spaced and above.line + 1 == head[top].line:
            raise ValueError(
                f"line {above.line} has {len(above.cells)} cells, but the rows below it have "
                f"{width}. Give each column a name and quote cells that hold the separator, "
                f"or pass skip={above.line} if that line is a title."
            )
    names, *below = head[top:]
    if not (_is_header(names, below, numeric, width) if header is None else header):
        return Layout(width, None, names.line, head[:top])
    if not below:
        raise ValueError(f"it has no rows below the header on line {names.line}.")
    units = below[:1] if len(below) > 1 and _is_units(below[0], over_numbers(below[0])) else []
    return Layout(width, names.cells, below[len(units)].line, head[:top] + units)


def _is_units(record: Record, over_numbers: list[str]) -> bool:
    """Whether it has only dashes, and words where numbers belong. A lone word may be a slip."""
    said = [cell for cell in record.filled if cell.strip("-–= ")]
    units = [cell for cell in said if cell in over_numbers and is_word(cell)]
    return units == said and (len(units) != 1 or not units[0][0].isalnum())


def _has_row_names(rows: list[Record]) -> bool:
    first = [row.cells[0] for row in rows]
    if all(cell.isdecimal() for cell in first):
        return all(int(a) < int(b) for a, b in itertools.pairwise(first))
    return len(set(first)) == len(first) and not any(map(is_number, first))


def _is_header(record: Record, rows: list[Record], numeric: list[int], width: int) -> bool:
    """Whether the record holds names. Years, wavelengths and pandas' 0, 1, 2 are names too."""
    rows = [row for row in rows if len(row.cells) == width]
    cells = dict(enumerate(record.cells[:width]))
    recur = {j: sum(row.cells[j] == cell for row in rows) for j, cell in cells.items()}
    if not numeric:
        return 2 * sum(count > 1 for count in recur.values()) <= len(recur)
    words = [cells[j] for j in numeric if is_word(cells.get(j, ""))]
    places = [j for j in numeric if is_number(cells.get(j, ""))]
    if len(words) > len(places):
        return True

    is_odd = False
    if places and rows:
        values = np.array([[rough_value(row.cells[j]) for j in places] for row in (record, *rows)])
        own, below, whole = values[0], values[1:], not np.any(values[0] % 1)
        years = ((values % 1 == 0) & (abs(values - 2000) <= 200)).all(axis=1)
        over_fractions = whole and (below % 1 > 0).any(axis=0).all()
        is_series = _is_series(own, below)
        in_a_row = years[0] and np.ptp(own) == len(own) - 1
        marked = words or not cells[0].strip() or (over_fractions and len(own) > 2) or in_a_row
        if is_series and marked:
            return True
        # A word that no row repeats, beside numbers that no row is like.
        text = [j for j, cell in cells.items() if is_word(cell)]
        alone = bool(text) and not any(recur[j] for j in text)
        among_fractions = whole and len(below) > 9 and np.mean(below % 1 > 0) > 0.75
        unlike = years[0] or among_fractions or _is_far(own, below)
        is_odd = is_series or (alone and unlike) or (years[0] and years.mean() <= 0.5)
    if is_odd or words:
        raise ValueError(
            f"line {record.line} could be the header or a row: it holds "
            f"{listed(words[:3] or record.cells[:4])} above numbers. "
            "Pass header=True or header=False, or skip= the lines of a title."
        )
    return False


def _is_far(own: np.ndarray, below: np.ndarray) -> bool:
    """Whether each number is far outside its column."""
    low, high = np.fmin.reduce(below), np.fmax.reduce(below)
    floor = np.where(low > 0, np.maximum(low / 10, 3 * low - 2 * high), 3 * low - 2 * high)
    return len(below) > 3 and bool(((own < floor) | (own > 3 * high - 2 * low)).all())


def _is_series(own: np.ndarray, below: np.ndarray) -> bool:
    """Whether the numbers are in order, and unlike the rows below in a way that chance is not."""
    steps, others = np.diff(own), np.diff(below)
    if len(own) < 2 or not ((steps > 0).all() or (steps < 0).all()):
        return False
    even = np.allclose(steps, steps[0]) and (len(own) > 3 or own[:2].tolist() == [0, 1])
    is_alone = len(own) > 6 and not (others * steps > 0).all(axis=1).any()
    return _is_far(own, below) or (even and not np.allclose(others, steps)) or is_alone
