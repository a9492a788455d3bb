"""Turn a column of dates into seconds since 1970, and back."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from ujax.data.numerals import MISSING, sample_of

_SHAPE = re.compile(
    r"(\d{4}[-/]\d\d?([-/]\d\d?)?|\d{4}\.\d\d\.\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d[-.]\d\d[-.]\d\d|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})([t ].*:.*)?"
)
_PLAIN = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d %B %Y", "%d-%B-%Y", "%d %B %y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y"),
)
_DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y")
_CLOCKS = (" %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %I:%M %p", " %I:%M:%S %p")
_YEAR_1000 = -3.06e10  # %Y would take 24 for a year.


class Dates(NamedTuple):
    seconds: np.ndarray  # NaN for an empty cell and for a word.
    words: np.ndarray  # The rows that hold neither a date nor a way to write "missing".
    ambiguous: np.ndarray  # The rows such as 01/02/2024 whose order is left open.
    day_first: bool | None  # If the cells show it.


def seem_dates(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    sample = sample_of(cells)
    return 2 * sum(bool(_SHAPE.fullmatch(cell)) for cell in sample) > len(sample)


def read(cells: pl.Series, day_first: bool | None, assumed: bool | None) -> Dates:
    """The order is ``day_first``, or the one that unambiguous cells use, or else ``assumed``."""
    none = np.zeros(0, int)
    if cells.dtype in (pl.Date, pl.Datetime):
        return Dates(cells.dt.epoch("ms").to_numpy() / 1e3, none, none, None)
    text = cells.cast(pl.String).str.strip_chars().fill_null("")
    text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?UTC$", "Z")
    text = text.str.replace(r"^(\d{4})[-/](\d\d?)$", "$1-$2-01")
    filled = ~text.str.to_lowercase().is_in(MISSING).to_numpy()
    plain = _seconds(text, _PLAIN, np.where(filled, np.nan, 0))
    by_day, by_month = (_seconds(text, own + _PLAIN, plain) for own in (_DAY_FIRST, _MONTH_FIRST))
    lead = np.isnan(by_month).sum() - np.isnan(by_day).sum()
    shown = bool(lead > 0) if lead else None
    order = next((order for order in (day_first, shown, assumed) if order is not None), None)
    seconds = by_month if order is False else by_day
    ambiguous = np.flatnonzero(abs(by_day - by_month) > 0) if order is None else none
    if day_first is None and assumed is None and text.str.contains(r"^\d\d-\d\d-\d\d\b").any():
        by_year = _seconds(text, ("%y-%m-%d",), np.where(filled, np.nan, 0))
        ambiguous = ambiguous if np.isnan(by_year).any() else np.flatnonzero(filled)
    words = np.flatnonzero(np.isnan(seconds))
    return Dates(np.where(filled, seconds, np.nan), words, ambiguous, shown)


def written(seconds: np.ndarray, clock: bool) -> np.ndarray:
    """ISO dates, with the time if ``clock``, and "" for NaN."""
    moments = np.nan_to_num(seconds).round().astype(np.int64).astype("datetime64[s]")
    text = np.datetime_as_string(moments, "s" if clock else "D")
    return np.where(np.isnan(seconds), "", text).astype(object)


def years(seconds: np.ndarray) -> np.ndarray:
    return 1970 + seconds / (365.2425 * 86400)


def has_clock(seconds: np.ndarray) -> bool:
    return bool(np.any(seconds % 86400 > 0))


def _seconds(text: pl.Series, forms: tuple[str, ...], known: np.ndarray) -> np.ndarray:
    """``known``, with each NaN replaced by the first form's reading that fits its cell."""
    seconds, rows = known.copy(), np.flatnonzero(np.isnan(known))
    clocks = ("", *_CLOCKS) if text.str.contains(":", literal=True).any() else ("",)
    for form in (form + clock for form in forms for clock in clocks):
        # A form is tried on a few cells before it is tried on a million.
        if len(rows) and np.isfinite(_parsed(text[rows[:: len(rows) // 64 + 1]], form)).any():
            seconds[rows] = _parsed(text[rows], form)
            rows = rows[np.isnan(seconds[rows])]
    return seconds


def _parsed(text: pl.Series, form: str) -> np.ndarray:
    moments = text.str.to_datetime(form, strict=False, time_unit="ms")
    seconds = moments.dt.epoch("ms").to_numpy() / 1e3
    return np.where(seconds > _YEAR_1000, seconds, np.nan)
