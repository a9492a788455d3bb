"""Read a user's table: its numeric columns, a label and the rows' names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ujax.core import validation
from ujax.data import binary, numerals
from ujax.data.delimited import read_delimited
from ujax.data.numerals import Numbers
from ujax.data.sheet import Sheet, listed
from ujax.data.totals import rows_above_totals

Column = str | int

_INDEX = re.compile(r"Unnamed: 0|__index_level_\d+__")
_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?id|id[ _.-].*|index|idx|row|rowid|rownames|#)|.*[a-z]I[dD]"
)
_MOST_CLASSES = 20
_UNREAD = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".zip", ".json", ".jsonl", ".pkl", ".mat")


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """What `read_table` found. Printing it says what was read and what was left out."""

    path: Path
    x: np.ndarray  # Rows by `columns`, with NaN for an empty cell.
    columns: tuple[str, ...]
    label: str | None  # The name of the label's column.
    y: np.ndarray | None  # Each row's index in `label_names`, or -1 if it is unlabelled.
    label_names: tuple[str, ...]
    targets: np.ndarray | None  # The labels as floats, with NaN for none, if all are numbers.
    label_fault: str | None  # The cell that keeps labels that seem a quantity from being one.
    row_column: str | None  # The name of the column that gave `row_names`.
    row_names: np.ndarray | None
    lines: np.ndarray | None  # In a text file, the line that each row starts on.
    left_out: dict[str, str]  # Why, by column.
    notes: tuple[str, ...]
    missing: tuple[str, ...]  # The caller's own ways to write an empty cell.
    positions: int | None  # How many columns the file has, if it names none.

    def __len__(self) -> int:
        return len(self.x)

    @property
    def label_is_quantity(self) -> bool:
        """Whether the labels are numbers, and are fractional or have over 20 values."""
        return self.targets is not None and _is_quantity(self.targets)

    def __repr__(self) -> str:
        said = [f"{self.path}: {len(self):,} rows of {listed(self.columns)}."]
        if self.positions and self.lines is not None:
            said.append("It has no header, so columns are named by position, from 0.")
        if self.y is not None:
            kinds = f"{np.sum(self.y >= 0):,} rows, as {listed(self.label_names, 6) or 'nothing'}"
            said.append(f"{self.label!r} labels {kinds}.")
        if self.label_fault:
            said.append(f"The labels are taken as text: {self.label_fault}.")
        if self.row_column is not None:
            said.append(f"{self.row_column!r} names the rows.")
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(name)
        said += [f"Left out {listed(names)}: {reason}." for reason, names in by_reason.items()]
        return "\n".join([*said, *self.notes])


def read_table(
    path: str | os.PathLike[str],
    *,
    label: Column | None = None,
    columns: Sequence[Column] | None = None,
    exclude: Sequence[Column] = (),
    row_names: Column | None = None,
    missing: Sequence[str] = (),
    decimal: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    skip: int = 0,
    encoding: str = "utf-8",
) -> Table:
    """Read CSV, TSV or whitespace text (perhaps gzipped), Parquet, .npy or .npz.

    Numbers come as float64, except that an array file's matrix keeps its type, and that of a .npy
    stays memory-mapped if ``columns`` are adjacent. Where a file could be read in two ways, a
    `ValueError` names the line and the argument that settles it.

    Args:
        path: The file.
        label: The column of labels or targets, by name or position. An empty cell is unlabelled.
        columns: The features, in order. By default, every numeric column but identifiers.
        exclude: Columns to leave out.
        row_names: The column that names the rows. By default, an identifier or distinct text.
        missing: More ways to write an empty cell, such as "-999". These apply to labels too.
        decimal: "." or ",". By default, the one that the file's unambiguous numbers use.
        separator: One character, with " " for any white space.
        header: Whether the columns have names.
        skip: Lines to pass over at the top.
        encoding: The text's encoding.
    """
    sheet = open_sheet(path, separator=separator, header=header, skip=skip, encoding=encoding)
    return select(sheet, label, columns, exclude, row_names, missing, decimal)


def open_sheet(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    header: bool | None = None,
    skip: int = 0,
    encoding: str = "utf-8",
) -> Sheet:
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise ValueError(f"{path} is a {suffix} file, which is not read. Save it as CSV UTF-8.")
    if suffix in (".npy", ".npz"):
        return binary.read_arrays(path)
    if suffix in (".parquet", ".pq"):
        return binary.read_parquet(path)
    return read_delimited(path, separator, header, validation.size("skip", skip, 0), encoding)


def select(
    sheet: Sheet,
    label: Column | None,
    columns: Sequence[Column] | None,
    exclude: Sequence[Column],
    row_names: Column | None,
    missing: Sequence[str],
    decimal: str | None,
) -> Table:
    """Give each of the sheet's columns its part. The arguments are those of `read_table`."""
    validation.choice("decimal", decimal, (None, ".", ","))
    label = None if label is None else sheet.find("label", label)
    row_names = None if row_names is None else sheet.find("row_names", row_names)
    asked = None if columns is None else sheet.find_all("columns", many(columns))
    excluded = set(sheet.find_all("exclude", many(exclude)))
    missing = tuple(map(str, many(missing)))
    if asked is not None and (label in asked or len(set(asked)) < len(asked)):
        raise ValueError("columns must name each feature once, and must not name the label.")
    if not (rows := sheet.rows):
        raise ValueError(f"{sheet.path} has no rows.")

    numbers, notes = numerals.numbers(sheet, decimal, missing), list(sheet.notes)
    if sheet.lines is not None and (end := rows_above_totals(sheet, numbers, rows)) < rows:
        notes.append(f"Skipped the totals from {sheet.place(end)} on.")
        sheet.cells = {name: cells.head(end) for name, cells in sheet.cells.items()}
        sheet.lines = sheet.lines[:end]
        numbers = {
            name: Numbers(values[:end], words[words < end], ambiguous[ambiguous < end])
            for name, (values, words, ambiguous) in numbers.items()
        }

    left_out, wanted = {}, set(asked or ())
    for name in sheet.names:
        if name in excluded:
            left_out[name] = "excluded"
        elif name not in wanted and name not in (label, row_names):
            reason = _unfit(sheet, name, numbers.get(name))
            if reason or asked is not None:
                left_out[name] = reason or "not asked for"
    others = {*left_out, label, None if asked else row_names}
    features = [name for name in asked or sheet.names if name not in others]
    if not features:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:8])
        raise ValueError(
            f"{sheet.path} has no column of numbers to use ({reasons}). "
            "Check its separator and its encoding, or name the columns."
        )
    if row_names is None and (row_names := _naming(sheet, left_out)) is not None:
        del left_out[row_names]

    y, label_names, targets, label_fault = None, tuple[str, ...](), None, None
    if label is not None:
        targets, label_fault = _targets(sheet, label, numbers.get(label), missing)
        y, label_names = _classes(sheet, label, targets, missing)
        for name in label_names if len(label_names) < 1000 else ():
            if name.lower() in numerals.MISSING or name == "-1":
                notes.append(f"{name!r} is a label. If it means none, pass missing=[{name!r}].")
    return Table(
        path=sheet.path,
        x=_matrix(sheet, features, numbers, missing),
        columns=tuple(features),
        label=label,
        y=y,
        label_names=label_names,
        targets=targets,
        label_fault=label_fault,
        row_column=row_names,
        row_names=None if row_names is None else _text(sheet, row_names).fill_null("").to_numpy(),
        lines=sheet.lines,
        left_out=left_out,
        notes=tuple(notes),
        missing=missing,
        positions=None if sheet.named else positions(sheet),
    )


def positions(sheet: Sheet) -> int:
    """How many columns are known only by their position."""
    return len(sheet.names) if sheet.block is None else sheet.block.shape[1]


def many(keys: Any) -> Sequence[Any]:
    """A lone name or number, as a list of one."""
    return [keys] if isinstance(keys, str | int | float) else keys


def _unfit(sheet: Sheet, name: str, numbers: Numbers | None) -> str | None:
    """Why the column is no feature unless it is asked for, if there is a reason."""
    if sheet.block is not None:
        return "an array beside the matrix" if name in sheet.cells else None
    if _INDEX.fullmatch(name):
        return "an identifier"
    if numbers is None:
        return "not numbers"
    cells, (values, words, _) = sheet.cells[name], numbers
    count = len(values) - np.count_nonzero(np.isnan(values))
    if count == 0:
        return "not numbers" if len(words) else "empty"
    if _is_whole(values[:256]) and _is_whole(values):
        if _IDENTIFIER.fullmatch(name):
            return "an identifier"
        if cells.dtype == pl.String and _has_leading_zeros(cells):
            return "codes with leading zeros"
    # A few words among numbers are slips, which stop the reading. Many make it a column of text.
    if len(words) > count or (len(words) > count / 10 and cells.gather(words).n_unique() > 3):
        return (
            f"numbers mixed with text, such as {cells[int(words[0])]!r} on {sheet.place(words[0])}"
        )
    return None


def _is_whole(values: np.ndarray) -> bool:
    return not np.any(values > np.floor(values))


def _is_quantity(values: np.ndarray) -> bool:
    return not _is_whole(values) or len(np.unique(values[~np.isnan(values)])) > _MOST_CLASSES


def _has_leading_zeros(cells: pl.Series) -> bool:
    starts = cells.filter(cells.str.starts_with("0")).str.head(2).unique().to_list()
    return any(start[1:].isdigit() for start in starts)


def _naming(sheet: Sheet, left_out: dict[str, str]) -> str | None:
    """The first identifier, or else the first text, that tells nearly all the rows apart."""
    kinds = "an identifier", "codes", "not numbers", "an array"
    for name in sorted(left_out, key=lambda name: not _IDENTIFIER.fullmatch(name)):
        if left_out[name].startswith(kinds):
            cells = sheet.cells[name]
            if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
                continue
            sample = cells.head(10_000)
            if sample.drop_nulls().n_unique() >= 0.9 * len(sample):
                return name
    return None


def _matrix(
    sheet: Sheet, features: list[str], numbers: dict[str, Numbers], missing: Sequence[str]
) -> np.ndarray:
    if sheet.block is not None and not any(name in sheet.cells for name in features):
        position = {name: j for j, name in enumerate(sheet.names)}
        places = [position[name] for name in features]
        adjacent = places == list(range(places[0], places[-1] + 1))
        x = sheet.block[:, slice(places[0], places[-1] + 1) if adjacent else places]
        return _without(missing, x)
    columns = []
    for name in features:
        if (found := _numbers(sheet, name, numbers.get(name), missing)) is None:
            row = sheet.cells[name].is_not_null().arg_max() or 0
            raise ValueError(
                f"{sheet.path}: {sheet.place(row)} has {sheet.cells[name][row]!r} in {name!r}, "
                "which is not a column of numbers. Leave it out, or make it the label."
            )
        if fault := _fault(sheet, name, found):
            raise ValueError(f"{sheet.path}: {fault}.")
        columns.append(found.values)
    return np.array(columns, float).T


def _numbers(
    sheet: Sheet, name: str, numbers: Numbers | None, missing: Sequence[str]
) -> Numbers | None:
    """The numbers of any column, even one of the matrix, less the codes for an empty cell."""
    numbers = numbers if name in sheet.cells else numerals.stored(sheet.column(name))
    return numbers and numbers._replace(values=_without(missing, numbers.values))


def _fault(sheet: Sheet, name: str, numbers: Numbers) -> str | None:
    """The first cell that is neither a finite number nor empty, and its cure."""

    def fault(row: int, what: str) -> str:
        return f"{sheet.place(row)} has {sheet.column(name)[int(row)]!r} in {name!r}, {what}"

    for row in numbers.words[:1]:
        others = f", like {len(numbers.words) - 1:,} more" if len(numbers.words) > 1 else ""
        cure = "Correct it, list it in missing=, or exclude= the column"
        if row == 0 and sheet.lines is not None and sheet.lines[0] > 1:
            cure += f". If that line is the header, pass skip={sheet.lines[0] - 1}"
        return fault(row, f"which is not a number{others}. {cure}")
    for row in numbers.ambiguous[:1]:
        return fault(row, 'which could be thousands or a fraction. Pass decimal="." or decimal=","')
    for row in np.flatnonzero(np.isinf(numbers.values))[:1]:
        return fault(row, "which is infinite. Correct it, or list it in missing=")
    return None


def _without(missing: Sequence[str], values: np.ndarray) -> np.ndarray:
    """NaN in place of the numbers, such as -999, that stand for an empty cell."""
    for code in map(numerals.rough_value, missing):
        values = values if np.isnan(code) else np.where(values == code, np.nan, values)
    return values


def _text(sheet: Sheet, name: str) -> pl.Series:
    """The cells as text, with null for an empty one."""
    cells = sheet.column(name)
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        if _is_whole(values := cells.to_numpy().astype(float)) and not np.any(abs(values) > 2**53):
            cells = cells.cast(pl.Int64)  # Whole labels turn into floats beside NaN.
    try:
        return cells.cast(pl.String).str.strip_chars().replace("", None)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{name!r} holds {cells.dtype}, which cannot name anything.") from error


def _targets(
    sheet: Sheet, name: str, numbers: Numbers | None, missing: Sequence[str]
) -> tuple[np.ndarray | None, str | None]:
    """The labels as numbers if they are, or else the fault in what seems a quantity."""
    numbers = _numbers(sheet, name, numbers, missing)
    if numbers is None or len(numbers.words) >= np.count_nonzero(~np.isnan(numbers.values)):
        return None, None
    if fault := _fault(sheet, name, numbers):
        return None, fault if _is_quantity(numbers.values) else None
    return numbers.values.astype(float), None


def _classes(
    sheet: Sheet, name: str, targets: np.ndarray | None, missing: Sequence[str]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's class, and the classes' names in order."""
    text = _text(sheet, name)
    if targets is None:
        empty = text.is_in(list(missing)).fill_null(True).to_numpy()
    else:
        empty, short = np.isnan(targets), text.str.replace(r"[.,]0{1,2}$", "")
        text = short if short.n_unique() < text.n_unique() else text  # 1 and 1.0 are one class.

    known = pl.DataFrame({"text": text, "order": text if targets is None else targets})
    names = known.filter(~empty).unique("text").sort("order", "text")["text"]
    codes = text.cast(pl.Enum(names), strict=False).to_physical().cast(pl.Int32).fill_null(-1)
    return codes.to_numpy(writable=True), tuple(names.to_list())
