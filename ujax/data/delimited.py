"""Read CSV, TSV and whitespace tables as columns of text."""

import csv
import gzip
import io
import itertools
import re
import zlib
from pathlib import Path

import numpy as np
import polars as pl

from ujax.data import layout
from ujax.data.layout import HEAD, Layout, Record
from ujax.data.numerals import is_number
from ujax.data.sheet import Sheet, quoted

# Unicode keeps these out of texts, for a program's own use.
_END, _LOOSE_QUOTE = "\ufdd0", "\ufdd1"
_QUOTED = rb'"(?:[^"]++|"")*+"'


def read_delimited(
    path: Path, separator: str | None, header: bool | None, skip: int, encoding: str
) -> Sheet:
    separator = "\t" if separator == r"\t" else separator  # As a shell passes it.
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ValueError(f'separator must be one character, such as ";", not {separator!r}.')
    data = _utf8(path, encoding)
    try:
        separator, found = _find_layout(data, separator, header, skip)
        frame, lines = _rows(data, separator, found)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return found.sheet(path, frame, lines, separator)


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


def _records(data: bytes, separator: str, skip: int, most: int = HEAD) -> list[Record]:
    """A few records after the first ``skip`` lines, of any widths, but for the blank ones."""

    def text(line: bytes) -> str:
        line = re.sub(rb"[ \t]+", b" ", line).strip() + b"\n" if separator == " " else line
        # numpy.savetxt puts "# " before its header.
        is_marked = separator == " " and not any(map(is_number, line.decode().split()))
        return line.decode().removeprefix("# " if is_marked else "")

    lines = map(text, itertools.islice(io.BytesIO(data), skip, None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, line, limit = list[Record](), skip + 1, csv.field_size_limit(2**31 - 1)
    while len(records) < most and (cells := next(reader, None)) is not None:
        records += [Record(line, cells)] if any(map(str.strip, cells)) else []
        line = skip + reader.line_num + 1
    csv.field_size_limit(limit)
    return records


def _find_layout(
    data: bytes, separator: str | None, header: bool | None, skip: int
) -> tuple[str, Layout]:
    top = [line.strip() for line in itertools.islice(io.BytesIO(data), skip, skip + HEAD)]
    if top and (hint := top[0].decode().strip('"')).lower().startswith("sep="):  # Excel's.
        separator, skip = separator or hint[4:5] or "\t", skip + 1
    text = b"".join(top)
    tried = [separator] if separator else [s for s in ",\t;| " if s.encode() in text]
    heads = {s: _records(data, s, skip) for s in tried}
    merits = {s: merit for s, head in heads.items() if (merit := _merit(head))}
    # Spaces also part "Shop 7,25" into a word and a number, so they must give the evenest rows.
    evenness = merits[" "][-1] if " " in merits else 0
    if any(merit[0] and (s == "\t" or merit[-1] > evenness) for s, merit in merits.items()):
        merits.pop(" ", None)
    # With none, there is one column, whose cells may hold spaces and commas.
    chosen = separator or max(merits, key=merits.__getitem__, default=";")
    if not (head := heads.get(chosen) or _records(data, chosen, skip)):
        raise ValueError("it is empty.")

    found = layout.find(head, header, spaced=chosen == " ")
    if separator is None and chosen == "," and found.width == 2 and found.names is None:
        cells = [cell.lstrip("-") for row in layout.typical(head) for cell in row.cells]
        if all(map(str.isdigit, cells)) and found.skipped and len(found.skipped[-1].cells) == 1:
            raise ValueError(
                f"line {found.first} could be one number with a decimal comma, or two numbers. "
                'Pass separator=";" for one column, or separator="," for two.'
            )
    return chosen, found


def _merit(head: list[Record]) -> tuple[bool, bool, int, int] | None:
    """A separator should give numbers, a header as wide as the rows, digits, then even rows."""
    rows = layout.typical(head) if head else []
    if not rows or (width := len(rows[0].cells)) == 1:
        return None
    digits = sum(len(cell.strip()) for row in rows for cell in row.cells if is_number(cell))
    above = itertools.takewhile(lambda row: not any(map(is_number, row.cells)), head)
    even = sum(len(row.cells) == width for row in head)
    return digits > 0, any(len(row.cells) == width for row in above), digits, even


def _rows(data: bytes, separator: str, found: Layout) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows and their lines. Text alone below the last row joins ``found.skipped``."""
    start = sum(map(len, itertools.islice(io.BytesIO(data), found.first - 1)))
    body, ending = _plain(data[start:], separator.encode()), f"{separator}{_END}\n"
    # Polars pads a short row without a word, so each line gets a last cell that shows its width.
    frame = pl.read_csv(
        body.replace(b"\n", ending.encode()),
        has_header=False,
        separator=separator,
        schema={str(j): pl.String for j in range(found.width + 1)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    )
    lines = found.first + np.arange(len(frame))
    if b'"' in body and len(frame) != body.count(b"\n"):
        breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        lines[1:] += frame.select(breaks.cum_sum()).to_series().to_numpy()[:-1]
        frame = frame.select(pl.all().str.replace_all(ending, "\n", literal=True))
    if b'"' in data and _LOOSE_QUOTE.encode() in body:
        is_open = pl.any_horizontal(pl.all().str.contains(f"^ *{_LOOSE_QUOTE}[^{_LOOSE_QUOTE}]*$"))
        for row in frame.select(is_open).to_series().arg_true().head(1):
            raise ValueError(
                f"line {lines[row]} has a quotation mark that does not close at the end of its "
                "cell. Quote the whole cell, and double the marks inside it."
            )
        frame = frame.select(pl.all().str.replace_all(_LOOSE_QUOTE, '"', literal=True))

    whole = frame[:, -1].eq_missing(_END).to_numpy()
    # Nearly every row is cleared by its width, and a first cell that starts with no white space.
    maybe = np.flatnonzero(~whole | frame[:, 0].lt("!").fill_null(True).to_numpy())
    is_blank = pl.all_horizontal(pl.all().str.strip_chars().fill_null("").is_in(["", _END]))
    filled = np.ones(len(frame), bool)
    filled[maybe] = ~frame[maybe].select(is_blank).to_series().to_numpy()
    keep, odd = filled & whole, lines[filled & ~whole]
    if len(odd):
        notes = _records(data, separator, odd[0] - 1)
        is_text = all(separator == " " or len(row.cells) == 1 for row in notes)
        has_numbers = any(is_number(cell) for row in notes for cell in row.cells)
        if has_numbers or not is_text or len(odd) > len(notes) or keep[lines > odd[0]].any():
            raise ValueError(
                f"line {odd[0]} has {len(notes[0].cells)} cells where the other rows have "
                f"{found.width}: {quoted(separator.join(notes[0].cells))}. Give it a cell for "
                f"each column, and quote any cell that holds {separator!r}."
            )
        found.skipped.extend(notes)
    return (frame if keep.all() else frame.filter(keep))[:, :-1], lines[keep]


def _plain(text: bytes, separator: bytes) -> bytes:
    """The text as strict CSV: no spaces around quoted cells, and no quotes inside bare ones."""
    text = text.replace(b"\t", b" ") if separator == b" " else text
    edge = re.escape(separator) + rb"\n"
    opens, closes = rb"(?<![^%s])" % edge, rb"(?=[%s])" % edge
    if b'"' in text and not re.fullmatch(rb'(?:[^"]++|%s)*+' % (opens + _QUOTED + closes), text):
        cell_or_quote = rb'%s *(%s) *%s|"' % (opens, _QUOTED, closes)
        text = re.sub(cell_or_quote, lambda found: found[1] or _LOOSE_QUOTE.encode(), text)
    if separator != b" ":
        return text
    parts = text.lstrip(b" ").split(b'"')
    single = (re.sub(b"  +", b" ", part) for part in parts[::2])
    parts[::2] = [part.replace(b" \n", b"\n").replace(b"\n ", b"\n") for part in single]
    return b'"'.join(parts)
