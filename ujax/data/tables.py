"""Read a user's table: its numbers, dates and categories, a label and the rows' names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ujax.core import validation
from ujax.data import binary, labels, numerals, serials
from ujax.data.columns import IDENTIFIER, SERIAL, Categories, Columns, Kind
from ujax.data.delimited import read_delimited
from ujax.data.sheet import Conventions, Sheet, listed, quoted, spelling

Column = str | int

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_UNREAD = (".numbers", ".zip", ".json", ".jsonl", ".pkl", ".mat")


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """What `read_table` found. Printing it says what was read and what was left out."""

    path: Path | str  # Or words for a table that is in no file.
    x: np.ndarray  # Rows by `columns`, with NaN for an empty cell.
    columns: tuple[str, ...]  # Those of numbers.
    categories: dict[str, Categories]
    dates: dict[str, np.ndarray]  # Seconds since 1970, with NaN for an empty cell.
    kinds: dict[str, Kind]  # The columns that a model takes, and how.
    left_out: dict[str, str]  # The others, and why.
    label: str | None  # The name of the label's column.
    y: np.ndarray | None  # Each row's index in `label_names`, or -1 if it is unlabelled.
    label_names: tuple[str, ...]
    targets: np.ndarray | None  # The labels as floats, with NaN for none, if all are numbers.
    label_fault: str | None  # The cell that keeps labels that seem a quantity from being one.
    row_column: str | None  # The name of the column that gave `row_names`.
    row_names: np.ndarray | None
    lines: np.ndarray | None  # In a text file or a workbook, the line that each row starts on.
    notes: tuple[str, ...]
    missing: tuple[str, ...]  # The caller's own ways to write an empty cell.
    positions: int | None  # How many columns the file has, if it names none.
    conventions: Conventions

    def __len__(self) -> int:
        return len(self.x)

    @property
    def label_is_quantity(self) -> bool:
        """Whether the labels are numbers, and are fractional or have over 20 values."""
        return self.targets is not None and labels.is_quantity(self.targets)

    def values(self, names: Sequence[str], rows: Any = slice(None)) -> np.ndarray:
        """Some rows of any columns as float64: numbers, seconds or codes, and NaN for a gap."""
        place = {name: j for j, name in enumerate(self.columns)}
        x = self.x[rows]
        if list(names) == list(self.columns):
            return np.array(x, float)
        values = np.empty((len(x), len(names)), order="F")
        for j, name in enumerate(names):
            if name in self.categories:
                codes = self.categories[name].codes[rows]
                values[:, j] = np.where(codes < 0, np.nan, codes)
            else:
                values[:, j] = self.dates[name][rows] if name in self.dates else x[:, place[name]]
        return values

    def __repr__(self) -> str:
        said = [f"{self.path}: {len(self):,} rows of {listed(self.kinds)}."]
        if self.positions and self.lines is not None:
            said.append("It has no header, so columns are named by position, from 0.")
        if self.y is not None:
            kinds = f"{np.sum(self.y >= 0):,} rows, as {listed(self.label_names, 6) or 'nothing'}"
            said.append(f"{quoted(self.label)} labels {kinds}.")
        if self.label_fault:
            said.append(f"The labels are taken as text: {self.label_fault}.")
        if self.row_column is not None:
            said.append(f"{quoted(self.row_column)} names the rows.")
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(name)
        said += [f"Left out {listed(names)}: {reason}." for reason, names in by_reason.items()]
        return "\n".join([*said, *self.notes])


def read_table(
    path: Any,
    *,
    label: Column | None = None,
    columns: Sequence[Column] | None = None,
    exclude: Sequence[Column] = (),
    kinds: Mapping[Any, Kind] | None = None,
    row_names: Column | None = None,
    missing: Sequence[str] = (),
    decimal: str | None = None,
    day_first: bool | None = None,
    separator: str | None = None,
    header: bool | None = None,
    skip: int = 0,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Table:
    """Read CSV, TSV or whitespace text (perhaps gzipped), Excel, Parquet, .npy, .npz or a frame.

    Numbers come as float64, except that an array file's matrix keeps its type, and that of a .npy
    stays memory-mapped if ``columns`` are adjacent. Where a file could be read in two ways, a
    `ValueError` names the line and the argument that settles it.

    Args:
        path: The file, or a pandas or Polars DataFrame.
        label: The column of labels or targets, by name or position. An empty cell is unlabelled.
        columns: The features, in order. By default, all but identifiers and free text.
        exclude: Columns to leave out.
        kinds: How to take some columns: as a "number", which is drawn in if it is skewed, a
            "linear" number, a "category" or a "date", or to "ignore" them.
        row_names: The column that names the rows. By default, an identifier or distinct text.
        missing: More ways to write an empty cell, such as "-999". These apply to labels too.
        decimal: "." or ",". By default, the one that the file's unambiguous numbers use.
        day_first: Whether 01/02/2024 is in February. By default, as the column's other dates show.
        separator: One character, with " " for any white space.
        header: Whether the columns have names.
        skip: Lines to pass over at the top.
        encoding: The text's encoding.
        sheet: The name of a workbook's sheet. By default, the first.
    """
    opened = open_sheet(
        path, separator=separator, header=header, skip=skip, encoding=encoding, sheet=sheet
    )
    cells = read_cells(opened, missing, decimal, day_first, Conventions(header=header))
    return select(cells, label, columns, exclude, kinds or {}, row_names)


def open_sheet(
    path: Any,
    *,
    separator: str | None = None,
    header: bool | None = None,
    skip: int = 0,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Sheet:
    if not isinstance(path, str | os.PathLike):
        return binary.read_frame(path)
    path, skip = Path(path).expanduser(), validation.size("skip", skip, 0)
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise ValueError(f"{path} is a {suffix} file, which is not read. Save it as CSV UTF-8.")
    if suffix in _WORKBOOKS:
        return binary.read_workbook(path, sheet, header, skip)
    if suffix in (".npy", ".npz"):
        return binary.read_arrays(path)
    if suffix in (".parquet", ".pq"):
        return binary.read_parquet(path)
    return read_delimited(path, separator, header, skip, encoding)


def read_cells(
    sheet: Sheet,
    missing: Sequence[str],
    decimal: str | None,
    day_first: bool | None,
    learned: Conventions,
) -> Columns:
    validation.choice("decimal", decimal, (None, ".", ","))
    if not sheet.rows:
        raise ValueError(f"{sheet.path} has no rows.")
    return Columns(sheet, tuple(map(str, many(missing))), decimal, day_first, learned)


def select(
    cells: Columns,
    label: Column | None,
    columns: Sequence[Column] | None,
    exclude: Sequence[Column],
    kinds: Mapping[Any, Kind],
    row_names: Column | None,
) -> Table:
    """Give each of the sheet's columns its part. The arguments are those of `read_table`."""
    sheet = cells.sheet
    label = None if label is None else sheet.find("label", label)
    row_names = None if row_names is None else sheet.find("row_names", row_names)
    asked = None if columns is None else sheet.find_all("columns", many(columns))
    given = {sheet.find("kinds", name): kind for name, kind in kinds.items()}
    given |= dict.fromkeys(sheet.find_all("exclude", many(exclude)), "ignore")
    for name, kind in given.items():
        validation.choice(f"The kind of {quoted(name)}", kind, Kind)
    if asked is not None and (label in asked or len(set(asked)) < len(asked)):
        raise ValueError("columns must name each feature once, and must not name the label.")

    taken, left_out = _sort(cells, asked, given, {label, None if asked else row_names})
    # Serial numbers are numbers still, and a program may count on their place in `x`.
    numeric = [
        name
        for name in asked or sheet.names
        if taken.get(name) in ("number", "linear") or left_out.get(name) == SERIAL
    ]
    if row_names is None:
        row_names = _naming(cells, taken, left_out)
        if row_names in left_out and not left_out[row_names].startswith("dates"):
            del left_out[row_names]

    found, notes = labels.Labels() if label is None else labels.read(cells, label), [*sheet.notes]
    for name in found.label_names if len(found.label_names) < 1000 else ():
        if name.lower() in numerals.MISSING or name == "-1":
            notes.append(f"{name!r} is a label. If it means none, pass missing=[{name!r}].")
    x, units = _matrix(cells, numeric)
    dated = [name for name, kind in taken.items() if kind == "date"]
    for fault in filter(None, map(cells.date_fault, dated)):
        raise ValueError(f"{sheet.path}: {fault}.")
    header = True if sheet.named else cells.learned.header
    return Table(
        path=sheet.path,
        x=x,
        columns=tuple(numeric),
        categories={name: cells.categories(name) for name in taken if taken[name] == "category"},
        dates={name: cells.dates(name).seconds for name in dated},
        kinds=taken,
        left_out=left_out,
        label=label,
        **found._asdict(),
        row_column=row_names,
        row_names=None if row_names is None else cells.text(row_names).fill_null("").to_numpy(),
        lines=sheet.lines,
        notes=tuple(notes),
        missing=tuple(cells.missing),
        positions=None if sheet.named else positions(sheet),
        conventions=Conventions(
            sheet.separator, cells.decimal, cells.shown_day_first, header, units
        ),
    )


def positions(sheet: Sheet) -> int:
    """How many columns are known only by their position."""
    return len(sheet.names) if sheet.block is None else sheet.block.shape[1]


def many(keys: Any) -> Sequence[Any]:
    """A lone name or number, as a list of one."""
    return [keys] if isinstance(keys, str | int | float) else keys


def _sort(
    cells: Columns, asked: list[str] | None, given: dict[str, Kind], apart: set[str | None]
) -> tuple[dict[str, Kind], dict[str, str]]:
    """The features with their kinds, and the other columns with the reasons."""
    sheet, wanted = cells.sheet, set(asked or ())
    kinds, left_out = dict[str, Kind](), {}
    for name in sheet.names:
        if name in apart:
            continue
        kind, reason = (given[name], "excluded") if name in given else cells.judge(name)
        if name in wanted and name not in given and kind == "ignore":
            kind = "date" if reason.startswith("dates") else "number"
        elif asked is not None and name not in wanted and (kind != "ignore" or reason == SERIAL):
            kind, reason = "ignore", IDENTIFIER if reason == SERIAL else "not asked for"
        if kind == "ignore":
            left_out[name] = reason
        else:
            kinds[name] = kind
    if not kinds:  # A counter is the x of a curve if there is no other.
        kinds = {name: "number" for name, reason in left_out.items() if reason == SERIAL}
    if not kinds:
        reasons = "; ".join(f"{quoted(name)}: {why}" for name, why in list(left_out.items())[:8])
        raise ValueError(
            f"{sheet.path} has no column of numbers, dates or categories to use ({reasons}). "
            "Check its separator and its encoding, or name the columns."
        )
    ordered = {name: kinds[name] for name in asked or kinds if name in kinds}
    return ordered, {name: reason for name, reason in left_out.items() if name not in kinds}


def _naming(cells: Columns, taken: dict[str, Kind], left_out: dict[str, str]) -> str | None:
    """The first identifier, or else the first text or date, that tells nearly all rows apart."""
    sheet, reasons = cells.sheet, (IDENTIFIER, SERIAL, "codes", "text", "dates", "an array")
    names = [name for name, reason in left_out.items() if reason.startswith(reasons)]
    names.sort(key=lambda name: not (serials.is_identifier(name) or name in sheet.index))
    for name in [*names, *(name for name in taken if taken[name] == "date")]:
        sample = sheet.column(name).head(10_000)
        if sample.dtype.is_nested() or sample.dtype in (pl.Binary, pl.Duration, pl.Object):
            continue
        is_prose = sample.dtype == pl.String and sample.str.count_matches(" ").gt(5).mean() > 0.5  # type: ignore[operator]
        if not is_prose and sample.drop_nulls().n_unique() >= 0.9 * len(sample):
            return name
    return None


def _matrix(cells: Columns, names: list[str]) -> tuple[np.ndarray, dict[str, str]]:
    """The columns of numbers, and the sign that each had, if it was text."""
    sheet = cells.sheet
    if sheet.block is not None and names and not any(name in sheet.cells for name in names):
        position = {name: j for j, name in enumerate(sheet.names)}
        places = [position[name] for name in names]
        adjacent = places == list(range(places[0], places[-1] + 1))
        x = sheet.block[:, slice(places[0], places[-1] + 1) if adjacent else places]
        return cells.without_codes(x), {}
    x, units = np.empty((sheet.rows, len(names)), order="F"), {}
    for j, name in enumerate(names):
        found = cells.numbers(name)
        if (fault := cells.number_fault(name, found)) or found is None:
            raise ValueError(f"{sheet.path}: {fault}.")
        x[:, j], units[spelling(name)] = found.values, found.unit
    return x, units
