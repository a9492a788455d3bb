"""Turn columns of text into numbers, however a spreadsheet has dressed them."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from ujax.data.sheet import Conventions, Sheet

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n", *"?.-–—", "--")

_SPACERS = " \u00a0\u202f'’"
_UNITS = "$€£¥₹%"
_FLAGS = {"true": "1", "false": "0"}
_OTHER = {".": ",", ",": "."}
_NONE = np.zeros(0, int)
_SAMPLE = 32
_CHUNK_CELLS = 2**20


def _pattern(decimal: str, group: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}(?:[{group}{_SPACERS}][0-9]{{3}})+"
    lakhs = f"[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}}"
    whole = f"(?:[0-9]+|{grouped}{f'|{lakhs}' if group == ',' else ''})"
    return f"[-+−]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_PATTERNS = {mark: _pattern(mark, other) for mark, other in _OTHER.items()}
_EITHER = re.compile(rf"\s*-?[{_UNITS}]?\s*(?:{_PATTERNS['.']}|{_PATTERNS[',']})\s*[{_UNITS}]?\s*")


class Numbers(NamedTuple):
    values: np.ndarray  # NaN for an empty cell and for a word.
    words: np.ndarray  # The rows that hold neither a number nor a way to write "missing".
    ambiguous: np.ndarray  # The rows such as 1,234 whose decimal mark the file leaves open.
    unit: str = ""  # The currency or per cent sign that they had.

    def head(self, rows: int) -> "Numbers":
        words, ambiguous = (found[found < rows] for found in (self.words, self.ambiguous))
        return Numbers(self.values[:rows], words, ambiguous, self.unit)


def is_whole(values: np.ndarray) -> bool:
    return not np.any(values > np.floor(values))


def is_number(cell: str) -> bool:
    return len(cell) < 400 and _EITHER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.strip().lower() not in (*MISSING, "inf", "-inf")


def rough_value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def numbers(
    sheet: Sheet, decimal: str | None, learned: Conventions
) -> tuple[dict[str, Numbers], str | None]:
    """The numbers in each column that seems to have some, and their decimal mark if it is known.

    That is ``decimal``, or the one that the unambiguous cells use, or else the one that a
    model learned from a file of the same sort.
    """
    found, text, shown = {}, {}, set[str]()
    for name, cells in sheet.cells.items():
        if cells.dtype == pl.String:
            sample = sample_of(cells)
            # A column of names is spared a full reading.
            if any(map(is_number, sample)) or sample <= set(_FLAGS):
                text[name] = cells
            if not shown and all(map(is_number, sample)):
                shown = {mark for mark in ".," if any(_needs(cell, mark) for cell in sample)}
        elif cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            found[name] = stored(cells)

    mark = decimal or ("," if shown == {","} else ".")
    first, has_other = _reading(text, mark)
    # With nothing to go by, 1.234 is a fraction only between commas.
    trusts_points = sheet.separator == "," and learned.decimal != ","
    if decimal or (not has_other and (shown or trusts_points)):
        return found | first, mark if decimal or shown else None
    readings = {mark: first, _OTHER[mark]: _reading(text, _OTHER[mark])[0]}
    pairs = {name: (readings["."][name], readings[","][name]) for name in text}
    marks = set().union(*(_marks(*pair) for pair in pairs.values()))
    if len(marks) == 1:
        mark = marks.pop()
        return found | readings[mark], mark
    if not marks and learned.decimal and learned.separator == sheet.separator:
        return found | readings[learned.decimal], None
    trusts_points &= not marks
    return found | {name: _either(*pair, trusts_points) for name, pair in pairs.items()}, None


def stored(cells: pl.Series) -> Numbers:
    """A binary column. Floats keep their type, since -999.9 in float32 is another in float64."""
    cells = cells if cells.dtype.is_float() else cells.cast(pl.Float64)
    return Numbers(cells.to_numpy(), _NONE, _NONE)


def sample_of(cells: pl.Series) -> set[str]:
    """A few of the filled cells, from all over the column, in lower case."""
    filled = cells.drop_nulls() if cells.has_nulls() else cells
    few = filled.gather_every(len(filled) // _SAMPLE + 1).to_list()
    return {cell.strip().lower() for cell in few} - set(MISSING)


def _needs(cell: str, mark: str) -> bool:
    """Whether the cell is a number only with that decimal mark."""
    own, other = _PATTERNS[mark], _PATTERNS[_OTHER[mark]]
    return mark in cell and bool(re.fullmatch(own, cell)) and not re.fullmatch(other, cell)


def _reading(text: dict[str, pl.Series], mark: str) -> tuple[dict[str, Numbers], bool]:
    """The columns' numbers with that decimal mark, and whether any cell has the other mark."""
    found, has_other = {}, False
    frame = pl.DataFrame({str(j): cells for j, cells in enumerate(text.values())})
    for (name, cells), values in zip(text.items(), _bare(frame, mark), strict=True):
        rows, words, unit = np.flatnonzero(np.isnan(values)), _NONE, ""
        if len(rows) > cells.null_count() and not _are_spellings(rest := cells[rows]):
            rest, unit = _undressed(rest, len(rows) == len(values))
            values[rows] = _read(rest, mark)
            is_empty = rest.str.to_lowercase().is_in(MISSING).fill_null(True).to_numpy()
            words = rows[np.isnan(values[rows]) & ~is_empty]
            has_other |= rest.str.contains(_OTHER[mark], literal=True).any()
        found[name] = Numbers(values, words, _NONE, unit)
    return found, has_other


def _bare(text: pl.DataFrame, mark: str) -> np.ndarray:
    """Columns by rows: the cells that are a number and nothing else, and NaN for the rest."""
    cells = pl.all()
    if mark == ",":
        # A point would be read as the mark, so it is made to fail here.
        cells = cells.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
    values, size = np.empty(text.shape[::-1]), max(_CHUNK_CELLS // max(text.width, 1), 4096)
    # Fresh memory costs more than parsing does, and chunks reuse theirs.
    for first in range(0, len(text), size):
        chunk = text.slice(first, size).select(cells.cast(pl.Float64, strict=False))
        values[:, first : first + size] = chunk.to_numpy().T
    return values


def _are_spellings(cells: pl.Series) -> bool:
    """Whether the cells are all ways to write "missing"."""

    def is_one(cell: str | None) -> bool:
        return (cell or "").lower() in MISSING

    return is_one(cells[0]) and all(map(is_one, cells.unique().to_list()))


def _undressed(cells: pl.Series, whole_column: bool) -> tuple[pl.Series, str]:
    """The cells without padding, and without a currency or per cent sign that they share."""
    cells = cells.str.strip_chars()
    sample = "".join(cells.drop_nulls().head(64).to_list()).lower()
    unit = next((sign for sign in _UNITS if sign in sample), "")
    # Beside bare numbers, 5% could be 5 or 0.05.
    if unit and (unit != "%" or whole_column):
        cells = cells.str.replace(rf"^(-?)[{unit}]\s*|\s*[{unit}]$", "${1}")
    if whole_column and any(flag in sample for flag in _FLAGS):
        cells = cells.str.to_lowercase().replace(_FLAGS)
    return cells, unit


def _read(cells: pl.Series, decimal: str) -> np.ndarray:
    """Each cell's value with that decimal mark, or NaN."""
    swaps = dict.fromkeys(_SPACERS + ".,", "") | {decimal: ".", "−": "-"}
    cell = pl.first()
    value = cell.str.replace_many(swaps).cast(pl.Float64, strict=False)
    is_valid = cell.str.contains(f"^{_PATTERNS[decimal]}$")
    return cells.to_frame().select(pl.when(is_valid).then(value)).to_series().to_numpy()


def _marks(point: Numbers, comma: Numbers) -> set[str]:
    """The decimal marks that some cell cannot do without, if the column is mostly numbers."""
    has_point, has_comma = np.isfinite(point.values), np.isfinite(comma.values)
    if (has_point | has_comma).sum() <= (~has_comma[point.words]).sum():
        return set()
    needs = {".": has_point & ~has_comma, ",": has_comma & ~has_point}
    return {mark for mark, rows in needs.items() if rows.any()}


def _either(point: Numbers, comma: Numbers, trusts_points: bool) -> Numbers:
    """Each cell by the mark that makes it a number."""
    doubt = abs(point.values) > abs(comma.values)
    if not trusts_points:
        doubt |= abs(point.values) < abs(comma.values)
    values = np.where(np.isnan(point.values), comma.values, point.values)
    words = np.intersect1d(point.words, comma.words)
    return Numbers(values, words, np.flatnonzero(doubt), point.unit)
