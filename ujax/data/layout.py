"""Find a text table's separator, header and first row, from its first lines."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator
from statistics import median_low
from typing import NamedTuple

import numpy as np

from ujax.data.numerals import is_number, is_word, rough_value

_HEAD = 100  # Records to look at.
_TYPICAL = 12  # The last of those show what a row is like.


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
    separator: str  # " " stands for any run of spaces and tabs.
    width: int
    names: list[str] | None
    first: int  # The line of the first row.
    skipped: list[Record]


def records(data: bytes, separator: str, skip: int, strict: bool = False) -> Iterator[Record]:
    """The records after the first ``skip`` lines, but for the blank ones."""
    lines = (line.decode() for line in itertools.islice(io.BytesIO(data), skip, None))
    if separator == " ":
        lines = (_spaced(line) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skip + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(line, cells)
            line = skip + reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(
                f"line {line} has a quotation mark that does not close at the end of its cell "
                f"({error}). Quote the whole cell, and double the marks inside it."
            ) from error


def _spaced(line: str) -> str:
    line = line.replace("\t", " ").strip() + "\n"
    # numpy.savetxt puts "# " before its header.
    return line[2:] if line.startswith("# ") and not any(map(is_number, line.split())) else line


def find(data: bytes, separator: str | None, header: bool | None, skip: int) -> Layout:
    top = [line.strip() for line in itertools.islice(io.BytesIO(data), skip, skip + _HEAD)]
    if top and (hint := top[0].decode().strip('"')).lower().startswith("sep="):  # Excel's.
        separator, skip = separator or hint[4:5] or "\t", skip + 1
    text = b"".join(top)
    tried = [separator] if separator else [s for s in ",\t;| " if s.encode() in text] or [","]
    heads = {s: list(itertools.islice(records(data, s, skip), _HEAD)) for s in tried}
    chosen = tried[0] if len(tried) == 1 else _likeliest(heads)
    head = heads[chosen]
    if not head or (separator is None and len(_typical(head)[0].cells) == 1):
        chosen = separator or ";"  # One column, whose cells may hold spaces and commas.
        head = list(itertools.islice(records(data, chosen, skip), _HEAD))
    if not head:
        raise ValueError("it is empty, or a quotation mark near its top is never closed.")

    layout = _arrange(head, chosen, header)
    if separator is None and chosen == "," and layout.width == 2 and layout.names is None:
        digits = all(cell.lstrip("-").isdigit() for row in _typical(head) for cell in row.cells)
        if digits and layout.skipped and len(layout.skipped[-1].cells) == 1:
            raise ValueError(
                f"line {layout.first} could be one number with a decimal comma, or two numbers. "
                'Pass separator=";" for one column, or separator="," for two.'
            )
    return layout


def _typical(head: list[Record]) -> list[Record]:
    """Some late records of the commonest width, which are past any title."""
    late = head[len(head) // 2 :][-_TYPICAL:]
    late = [row for row in late if any(map(is_number, row.cells))] or late
    width = Counter(len(row.cells) for row in late).most_common(1)[0][0]
    return [row for row in late if len(row.cells) == width]


def _likeliest(heads: dict[str, list[Record]]) -> str:
    """The separator that gives numbers, then a header as wide as the rows, then most digits."""

    def merit(separator: str) -> tuple[bool, bool, int]:
        head = heads[separator]
        rows = _typical(head) if head else []
        if not rows or len(rows[0].cells) == 1:
            return False, False, -1
        digits = sum(len(cell.strip()) for row in rows for cell in row.cells if is_number(cell))
        above = itertools.takewhile(lambda row: not any(map(is_number, row.cells)), head)
        return digits > 0, any(len(row.cells) == len(rows[0].cells) for row in above), digits

    merits = {separator: merit(separator) for separator in heads}
    if "\t" in merits and merits["\t"][0]:
        merits.pop(" ", None)
    return max(merits, key=merits.__getitem__)


def _arrange(head: list[Record], separator: str, header: bool | None) -> Layout:
    rows = _typical(head)
    width, reach = len(rows[0].cells), max(row.reach for row in rows)
    numeric = [
        j
        for j, column in enumerate(zip(*(row.cells for row in rows), strict=True))
        if sum(map(is_number, column)) > sum(map(is_word, column))
    ]

    def under_numbers(record: Record) -> list[str]:
        return [record.cells[j] for j in numeric if j < len(record.cells)]

    def is_title(record: Record) -> bool:
        lone = reach > 1 and record.reach == 1 and not is_number(record.cells[0])
        return lone or len(record.cells) < reach or record.reach > width

    usual = median_low(len(row.filled) for row in rows)
    full = (
        i
        for i, row in enumerate(head)
        if len(row.cells) == width
        and len(row.filled) >= usual
        and any(map(is_number, under_numbers(row)))
    )
    start = next(full, len(head))
    worded = [
        row
        for row in head[:start]
        if not is_title(row) and (not numeric or any(map(is_word, under_numbers(row))))
    ]
    while start and not is_title(head[start - 1]) and head[start - 1] not in worded:
        start -= 1  # Rows with many empty cells.

    names = None
    if header is not False and worded:
        names = worded[-1] if numeric else worded[0]
        for above in reversed(worded[: worded.index(names)]):
            if names.line - above.line > head.index(names) - head.index(above):
                break  # A blank line ends a title.
            # Units and rows have no more distinct cells than the header. Groups' names have fewer.
            is_slip = sum(map(is_word, under_numbers(names))) == 1
            if is_slip or len(set(above.filled)) >= len(set(names.filled)):
                names = above
    elif worded:
        start = head.index(worded[0])
    elif start == len(head):
        start = head.index(rows[0])
    if names is None and header is not False:
        if start and len((above := head[start - 1]).filled) > 1:
            if _has_row_names(above, head[start:], reach):
                cells = ["", *above.cells]
                return Layout(separator, width, cells, above.line + 1, head[: start - 1])
            if separator != " " and above.line + 1 == head[start].line:
                raise ValueError(
                    f"line {above.line} has {len(above.cells)} cells, but the rows below it have "
                    f"{width}. Give each column a name and quote cells that hold {separator!r}, "
                    f"or pass skip={above.line} if that line is a title."
                )
        names = head[start]
    below = [row for row in head[start:] if len(row.cells) == width and row is not names]
    if names is None or not (header or _is_header(names, below, numeric)):
        start = start if names is None else head.index(names)
        return Layout(separator, width, None, head[start].line, head[:start])

    start = head.index(names) + 1
    start += start < len(head) - 1 and _is_units(head[start], under_numbers(head[start]))
    skipped = [row for row in head[:start] if row is not names]
    if start == len(head):
        raise ValueError(f"it has no rows below the header on line {names.line}.")
    return Layout(separator, width, names.cells, head[start].line, skipped)


def _is_units(record: Record, under_numbers: list[str]) -> bool:
    """Whether it has only dashes, and words where numbers belong. A lone word may be a slip."""
    said = [cell for cell in record.filled if cell.strip("-–= ")]
    units = [cell for cell in said if cell in under_numbers and is_word(cell)]
    return units == said and (len(units) != 1 or units[0][0] in "([")


def _has_row_names(header: Record, rows: list[Record], reach: int) -> bool:
    """Whether this is R's way: a header with no cell for a first column of row names."""
    first = [row.cells[0] for row in rows]
    whole = all(cell.isdecimal() for cell in first)
    rising = whole and all(int(a) < int(b) for a, b in itertools.pairwise(first))
    names = rising or (len(set(first)) == len(first) and not any(map(is_number, first)))
    return len(header.cells) == reach - 1 and names


def _is_header(record: Record, rows: list[Record], numeric: list[int]) -> bool:
    """Whether the record holds names. Years, wavelengths and pandas' 0, 1, 2 are names too."""
    cells = {j: record.cells[j] for j in numeric if j < len(record.cells)}
    words = [cell for cell in cells.values() if is_word(cell)]
    places = [j for j, cell in cells.items() if is_number(cell)]
    if not numeric or len(words) > len(places):
        return True

    is_series = False
    if len(places) > 1 and rows:
        values = [[rough_value(row.cells[j]) for j in places] for row in (record, *rows)]
        own, below = np.array(values[0]), np.array(values[1:])
        is_series, whole = _is_series(own, below), not np.any(own % 1)
        over_fractions = whole and len(own) > 2 and np.any(below % 1 > 0, axis=0).all()
        years = whole and own.min() >= 1800 and own.max() <= 2200 and np.ptp(own) == len(own) - 1
        if is_series and (words or not record.cells[0].strip() or over_fractions or years):
            return True
    if is_series or words:
        raise ValueError(
            f"line {record.line} could be the header or a row: it holds "
            f"{', '.join(map(repr, words[:3] or record.cells[:4]))} above numbers. "
            "Pass header=True or header=False, or skip= the lines of a title."
        )
    return False


def _is_series(own: np.ndarray, below: np.ndarray) -> bool:
    """Whether the numbers are in order, and unlike the rows below in a way that chance is not."""
    steps, others = np.diff(own), np.diff(below)
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    even = np.allclose(steps, steps[0]) and (len(own) > 3 or own[:2].tolist() == [0, 1])
    ordered = (others * steps > 0).all(axis=1)
    low, high = np.fmin.reduce(below), np.fmax.reduce(below)
    far = len(below) > 3 and ((own < 3 * low - 2 * high) | (own > 3 * high - 2 * low)).all()
    return far or (even and not np.allclose(others, steps)) or (len(own) > 6 and not ordered.any())
