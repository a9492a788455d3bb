"""Read each of a sheet's columns as numbers, dates or categories, and say which it holds."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from ujax.data import dates, numerals, serials
from ujax.data.numerals import Numbers, is_whole
from ujax.data.sheet import Conventions, Sheet, quoted, spelling
from ujax.data.totals import rows_above_totals

Kind = Literal["number", "linear", "category", "date", "ignore"]
"""A "number" is drawn in if it is skewed, and a "linear" one never is."""

MOST_LEVELS = 60  # Rarer values of a category get no feature.
IDENTIFIER, SERIAL = "an identifier", "serial numbers or codes"

_NUMBER: tuple[Kind, str] = "number", ""
_INDEX = re.compile(r"Unnamed: 0|__index_level_\d+__")
_FLAGS = dict.fromkeys(("yes", "y", "true", "1"), "yes")
_FLAGS |= dict.fromkeys(("no", "n", "false", "0"), "no")


class Categories(NamedTuple):
    codes: np.ndarray  # Each row's index in `names`, or -1 for an empty cell.
    names: tuple[str, ...]  # The commonest first.


def identities(names: Iterable[str], like: Iterable[str]) -> list[str]:
    """What the spellings of one value share, in a column that has the values ``like``."""
    if all(spelling(name) in _FLAGS for name in like):
        return [_FLAGS.get(spelling(name), name) for name in names]
    # Case tells lone letters apart, as in phonetics.
    return [name if len(name) == 1 else spelling(name).removesuffix(".") for name in names]


class Columns:
    """A sheet without its totals, read by the user's word or else by its own conventions."""

    def __init__(
        self,
        sheet: Sheet,
        missing: Sequence[str],
        decimal: str | None,
        day_first: bool | None,
        learned: Conventions,
    ) -> None:
        self.sheet, self.missing, self.learned = sheet, missing, learned
        self.day_first, self.shown_day_first = day_first, day_first
        self._dates: dict[str, dates.Dates] = {}
        self._categories: dict[str, Categories] = {}
        blanked = {name: self._blanked(name) for name in sheet.cells}
        self._numbers, self.decimal = numerals.numbers(
            dataclasses.replace(sheet, cells=blanked), decimal, learned
        )
        rows = sheet.rows
        if sheet.lines is not None and (end := rows_above_totals(sheet, self._numbers)) < rows:
            sheet.notes.append(f"Skipped the totals from {sheet.place(end)} on.")
            sheet.cells = {name: cells.head(end) for name, cells in sheet.cells.items()}
            sheet.lines = sheet.lines[:end]
            self._numbers = {name: found.head(end) for name, found in self._numbers.items()}

    def judge(self, name: str) -> tuple[Kind, str]:
        """The column's kind, and the reason if that is "ignore"."""
        sheet = self.sheet
        if sheet.block is not None:
            return ("ignore", "an array beside the matrix") if name in sheet.cells else _NUMBER
        if _INDEX.fullmatch(name) or name in sheet.index:
            return "ignore", IDENTIFIER
        cells, numbers, reason = sheet.cells[name], self._numbers.get(name), ""
        if numbers is not None:
            values, words = numbers.values, numbers.words
            count = len(values) - np.count_nonzero(np.isnan(values))
            whole = count and is_whole(values[:256]) and is_whole(values)
            if not count and not len(words):
                return "ignore", "empty"
            if whole and serials.is_identifier(name):
                return "ignore", IDENTIFIER
            # A few words among numbers are slips, which stop the reading. Many make it text.
            is_wordy = len(words) > count / 10 and cells.gather(words).n_unique() > 3
            # So does a word that is one of a few answers, as in 1, 2 and "3+".
            is_wordy |= len(words) > max(count / 20, 4) and cells.n_unique() <= 12
            if whole and cells.dtype == pl.String and _has_leading_zeros(cells):
                reason = "codes with leading zeros"
            elif count and (len(words) > count or is_wordy):
                word = f"{quoted(cells[int(words[0])])} on {sheet.place(words[0])}"
                reason = f"numbers mixed with text, such as {word}"
            elif count:
                is_serial = whole and not numbers.unit and serials.are_codes(name, values)
                return ("ignore", SERIAL) if is_serial else _NUMBER
        if dates.seem_dates(cells):
            fault = self.date_fault(name)
            return ("ignore", f"dates, but {fault}") if fault else ("date", "")
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return "ignore", "not numbers"
        if serials.is_identifier(name) or serials.is_address(name):
            return "ignore", reason or IDENTIFIER
        if (distinct := cells.n_unique()) <= 10 * MOST_LEVELS:
            codes, names = self.categories(name)
            filled, distinct = np.sum(codes >= 0), len(names)
            if distinct < 2:
                return "ignore", "text with only one value" if distinct else "empty"
            if 2 * distinct <= filled <= 2 * np.sum((codes >= 0) & (codes < MOST_LEVELS)):
                return "category", ""
        return "ignore", reason or f"text with {distinct:,} different values"

    def numbers(self, name: str) -> Numbers | None:
        """The numbers of any column, even one of the matrix, less the codes for an empty cell."""
        found = self._numbers.get(name)
        found = found if name in self.sheet.cells else numerals.stored(self.sheet.column(name))
        return found and found._replace(values=self.without_codes(found.values))

    def without_codes(self, values: np.ndarray) -> np.ndarray:
        """NaN in place of the numbers, such as -999, that stand for an empty cell."""
        for code in map(numerals.rough_value, self.missing):
            values = values if np.isnan(code) else np.where(values == code, np.nan, values)
        return values

    def number_fault(self, name: str, numbers: Numbers | None) -> str | None:
        """The first cell that is neither a finite number nor empty, and its cure."""
        sheet = self.sheet
        if numbers is None:
            cell = sheet.cell(name, sheet.cells[name].is_not_null().arg_max() or 0)
            cure = "Leave it out, or say what it holds in kinds="
            return f"{cell}, which is not a column of numbers. {cure}"
        for row in numbers.words[:1]:
            others = f", like {len(numbers.words) - 1:,} more" if len(numbers.words) > 1 else ""
            cure = "Correct it or list it in missing=, or use exclude= or kinds= on the column"
            if row == 0 and sheet.lines is not None and sheet.lines[0] > 1:
                cure += f". If that line is the header, pass skip={sheet.lines[0] - 1}"
            return f"{sheet.cell(name, row)}, which is not a number{others}. {cure}"
        for row in numbers.ambiguous[:1]:
            cure = 'Pass decimal="." or decimal=","'
            return f"{sheet.cell(name, row)}, which could be thousands or a fraction. {cure}"
        for row in np.flatnonzero(np.isinf(numbers.values))[:1]:
            cure = "Correct it, or list it in missing="
            return f"{sheet.cell(name, row)}, which is infinite. {cure}"
        return self._unit_fault(name, numbers)

    def dates(self, name: str) -> dates.Dates:
        if name not in self._dates:
            found = dates.read(self._blanked(name), self.day_first, self.learned.day_first)
            self._dates[name] = found
            if self.shown_day_first is None:
                self.shown_day_first = found.day_first
        return self._dates[name]

    def date_fault(self, name: str) -> str | None:
        found = self.dates(name)
        for row in found.words[:1]:
            cure = "Correct it, or list it in missing="
            return f"{self.sheet.cell(name, row)}, which is not a date. {cure}"
        for row in found.ambiguous[:1]:
            cure = "Pass day_first=True or day_first=False, or write a leading year in full"
            return f"{self.sheet.cell(name, row)}, which could start with the day or month. {cure}"
        return None

    def categories(self, name: str) -> Categories:
        """Spellings of one value are merged, under the commonest."""
        if name in self._categories:
            return self._categories[name]
        text = self.text(name).fill_null("")
        counts = text.value_counts(name="rows").sort(["rows", text.name], descending=[True, False])
        # "None" is a level of cover or of pain, and "NA" beside "EU" is a region.
        gaps = {*numerals.MISSING, *map(spelling, self.missing)} - {"none"}
        words = [word for word in counts[:, 0] if spelling(word) not in gaps]
        are_codes = words and all(re.fullmatch("[A-Z]{2,5}", word) for word in words)
        if are_codes and "NA" not in self.missing and not {"YES", "NO", "MALE"} & set(words):
            words = [word for word in counts[:, 0] if word == "NA" or spelling(word) not in gaps]
        merged: dict[str, list[str]] = {}
        for word, identity in zip(words, identities(words, words), strict=True):
            merged.setdefault(identity, []).append(word)
        code = {word: i for i, words in enumerate(merged.values()) for word in words} | {"": -1}
        codes = text.replace_strict(code, default=-1, return_dtype=pl.Int32).to_numpy()
        self._categories[name] = Categories(codes, tuple(words[0] for words in merged.values()))
        return self._categories[name]

    def text(self, name: str) -> pl.Series:
        """The cells as text, with null for an empty one."""
        cells = self.sheet.column(name)
        if cells.dtype.is_float():
            values = (cells := cells.fill_nan(None)).to_numpy().astype(float)
            if is_whole(values) and not np.any(abs(values) > 2**53):
                cells = cells.cast(pl.Int64)  # Whole labels turn into floats beside NaN.
        try:
            return cells.cast(pl.String).str.strip_chars().replace("", None)
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{name!r} holds {cells.dtype}, which cannot be text.") from error

    def _blanked(self, name: str) -> pl.Series:
        cells, own = self.sheet.column(name), [word.lower() for word in self.missing]
        if own and cells.dtype == pl.String:
            return cells.set(cells.str.strip_chars().str.to_lowercase().is_in(own), None)
        return cells

    def _unit_fault(self, name: str, numbers: Numbers) -> str | None:
        """A sign that is not the training file's. Bare numbers pass, unless 12% may be 0.12."""
        old, new = self.learned.units.get(spelling(name), numbers.unit), numbers.unit
        sizes = abs(numbers.values)
        are_fractions = old == "%" and not np.any(sizes > 1)
        if old != new and np.any(sizes > 0) and ((old and new) or new == "%" or are_fractions):
            had = f"the sign {old}" if old else "no sign"
            cell = self.sheet.cell(name, int(np.argmax(sizes > 0)))
            return f"{cell}, where the training file had {had}. Write it in that file's unit"
        return None


def _has_leading_zeros(cells: pl.Series) -> bool:
    starts = cells.filter(cells.str.starts_with("0")).str.head(2).unique().to_list()
    return any(start[1:].isdigit() for start in starts)
