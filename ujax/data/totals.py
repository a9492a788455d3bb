"""Spot the rows of totals that spreadsheets put under a table."""

import math
import re

import numpy as np
import polars as pl

from ujax.data.numerals import Numbers
from ujax.data.sheet import Sheet

_HEADING = re.compile(
    r"\s*((grand |sub)?totals?|totale|totaal|sum|summe|somme|suma|gesamt|mean|average|avg|合計|合计"
    r"|итого)\s*:?\s*",
    re.I,
)
# These can follow a total, but alone may be names.
_STATISTIC = re.compile(r"\s*(min|max|median|sd|std|stdev|std\.? dev\.?|count|n)\s*:?\s*", re.I)
_MOST = 6


def rows_above_totals(sheet: Sheet, numbers: dict[str, Numbers]) -> int:
    """How many rows are data. A row of totals has such a heading, or sums every column."""
    rows, text = sheet.rows, {name: c for name, c in sheet.cells.items() if c.dtype == pl.String}
    tail = {name: cells.tail(_MOST).to_list() for name, cells in text.items()}
    headed = {}
    for back in range(1, min(_MOST, rows - 2) + 1):
        for name, cells in tail.items():
            if _HEADING.fullmatch(cells[-back] or "") and _is_no_category(
                sheet.cells[name], cells[-back]
            ):
                headed[rows - back] = cells[-back]
        texts = (cells[-back] or "" for cells in tail.values())
        if rows - back not in headed and not any(map(_STATISTIC.fullmatch, texts)):
            break

    end = min(headed, default=rows - 1)
    columns = [column.values for column in numbers.values() if np.isfinite(column.values[end])]
    if not headed:
        is_total = rows > 4 and columns and all(_is_sum(values, end) for values in columns)
        # One column of small whole numbers can add up by chance.
        return end if is_total and (len(columns) > 1 or rows > 20) else rows
    if columns and not any(_is_summary(values, end) for values in columns):
        raise ValueError(
            f"{sheet.path}: {sheet.place(end)} is headed {headed[end]!r}, but holds no sum or mean "
            "of the rows above. Delete such summaries, or move it up if it is data."
        )
    return end


def _is_no_category(cells: pl.Series, word: str) -> bool:
    """A word such as "average" is a category if other rows have it too."""
    return "subtotal" in word.lower() or cells.eq(word).sum() == 1


def _is_sum(values: np.ndarray, row: int) -> bool:
    above = values[:row][np.isfinite(values[:row])]
    return len(above[above != 0]) > 2 and math.isclose(above.sum(), values[row], rel_tol=1e-6)


def _is_summary(values: np.ndarray, row: int) -> bool:
    """Whether the row holds the sum or the mean, as a spreadsheet may have rounded it."""
    above = values[:row][np.isfinite(values[:row])]
    if not len(above):
        return False
    # Any year is within 1% of the mean year, and a column of zeros shows nothing.
    is_mean = abs(above.mean() - values[row]) < min(0.01 * abs(above.mean()), 0.1 * above.std())
    return is_mean or abs(above.sum() - values[row]) < 0.01 * abs(above.sum())
