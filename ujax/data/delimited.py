"""Read CSV, TSV and whitespace tables as columns of text."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from ujax.data import layout
from ujax.data.layout import Layout, Record
from ujax.data.numerals import is_number
from ujax.data.sheet import Sheet, distinct, listed

_CHUNK_CELLS = 2**18
_MOST_NOTES = 5


def read_delimited(
    path: Path, separator: str | None, header: bool | None, skip: int, encoding: str
) -> Sheet:
    separator = "\t" if separator == r"\t" else separator  # As a shell passes it.
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ValueError(f'separator must be one character, such as ";", not {separator!r}.')
    data = _utf8(path, encoding)
    try:
        found = layout.find(data, separator, header, skip)
        frame, lines = _regular(data, found) or _irregular(data, found)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error

    notes = [
        f"Skipped line {row.line}, which is not a row: {' '.join(row.filled)[:60]!r}."
        for row in found.skipped[:_MOST_NOTES]
    ]
    if rest := found.skipped[_MOST_NOTES:]:
        notes.append(f"Skipped {len(rest)} more such lines, up to line {rest[-1].line}.")
    given = [*(found.names or []), *[""] * found.width][: found.width]
    cells = {
        j: column
        for j, column in enumerate(frame.get_columns())
        if given[j].strip() or not found.names or column.null_count() < len(column)
    }
    names = [given[j].strip() or (f"Unnamed: {j}" if found.names else str(j)) for j in cells]
    if repeats := [new for new, old in zip(distinct(names), names, strict=True) if new != old]:
        notes.append(f"The header repeats names, which became {listed(repeats)}.")
    names = distinct(names)
    columns = dict(zip(names, cells.values(), strict=True))
    return Sheet(path, names, columns, None, found.names is not None, lines, found.separator, notes)


def _utf8(path: Path, encoding: str) -> bytes:
    """The file's text, with one kind of line end, and one of those at the end."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            data = file.read()
        if encoding != "utf-8" or not data.isascii():  # Two copies would double the time.
            data = data.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}). Save it as CSV UTF-8, or name its encoding: "
            'encoding="cp1252" for Excel\'s plain CSV, or "utf-16" for its Unicode text.'
        ) from error
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged ({error}).") from error
    except LookupError as error:
        raise ValueError(f'encoding must be one such as "cp1252", not {encoding!r}.') from error
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data[-1:] == b"\n" != data[-2:-1] else data.rstrip(b"\n") + b"\n"


def _regular(data: bytes, found: Layout) -> tuple[pl.DataFrame, np.ndarray] | None:
    """The rows and their lines, if each line is blank or one whole row.

    Polars pads a short row without a word, so the separators are counted where it may have.
    """
    start = sum(map(len, itertools.islice(io.BytesIO(data), found.first - 1)))
    separator, quoted = found.separator.encode(), data.find(b'"', start) >= 0
    if quoted and separator != b" " and data.find(separator + b' "', start) >= 0:
        return None
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            separator=found.separator,
            skip_lines=found.first - 1,
            schema={str(j): pl.String for j in range(found.width)},
        )
    except pl.exceptions.PolarsError:
        return None
    if quoted and len(frame) != data.count(b"\n", start):
        return None
    lines, empties = found.first + np.arange(len(frame)), frame.null_count().row(0)
    if separator == b" " and (any(empties) or data.find(b"\t", start) >= 0):
        return None
    if empties[-1]:
        count = data.count(separator, start)
        if quoted:
            inside = pl.all().str.count_matches(found.separator, literal=True).sum()
            count -= sum(frame.select(inside).row(0))
        blank = 0 if min(empties) == 0 else data.count(b"\n\n", max(start - 1, 0))
        if count != (found.width - 1) * (len(frame) - blank):
            return None
    # Nearly every row is cleared by a first cell that starts with no white space.
    maybe = frame.to_series().lt("!").fill_null(True).arg_true()
    if len(maybe):
        is_blank = pl.all_horizontal(pl.all().str.strip_chars().fill_null("").eq(""))
        keep = np.ones(len(frame), bool)
        keep[maybe.filter(frame[maybe].select(is_blank).to_series()).to_numpy()] = False
        frame, lines = frame.filter(keep), lines[keep]
    return frame, lines


def _irregular(data: bytes, found: Layout) -> tuple[pl.DataFrame, np.ndarray]:
    """The same for any file, a record at a time, so that a faulty one is named."""
    rows, frames, lines = _whole_rows(data, found), [], []
    schema = {str(j): pl.String for j in range(found.width)}
    while chunk := list(itertools.islice(rows, _CHUNK_CELLS // found.width + 1)):
        frames.append(pl.DataFrame([row.cells for row in chunk], schema, orient="row"))
        lines.append(np.array([row.line for row in chunk]))
    if not frames:
        raise ValueError("it has no rows.")
    return pl.concat(frames).select(pl.all().replace("", None)), np.concatenate(lines)


def _whole_rows(data: bytes, found: Layout) -> Iterator[Record]:
    """Lines of text alone below the last row are footnotes, and join ``found.skipped``."""
    odd: list[Record] = []
    for row in layout.records(data, found.separator, found.first - 1, strict=True):
        if len(row.cells) == found.width and not odd:
            yield row
            continue
        odd.append(row)
        is_text = found.separator == " " or len(row.cells) == 1
        if len(row.cells) == found.width or not is_text or any(map(is_number, row.cells)):
            raise ValueError(
                f"line {odd[0].line} has {len(odd[0].cells)} cells where the other rows have "
                f"{found.width}: {found.separator.join(odd[0].cells)[:60]!r}. Give it a cell "
                f"for each column, and quote any cell that holds {found.separator!r}."
            )
    found.skipped.extend(odd)
