"""Results for people: a CSV file in the input's order, in which text stays text."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ujax.core.files import replacing
from ujax.data.sheet import distinct
from ujax.data.tables import Table, read_table

# Spreadsheets run a cell that starts with one of these, unless it is only a sign or a number.
_FORMULA = r"^\s*[-+=@]"
_HARMLESS = r"^[-+]([0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?)?$"


def write_results(path: str | os.PathLike[str], table: Any, results: Mapping[str, Any]) -> None:
    """Write a CSV row for each of the table's: its place in the file, name, label and results."""
    table = table if isinstance(table, Table) else read_table(table)
    check_not_input(path, table.path)
    given = [("row", np.arange(len(table))) if table.lines is None else ("line", table.lines)]
    if table.row_column is not None and table.row_names is not None:
        given.append((table.row_column, table.row_names))
    if table.label is not None and table.y is not None:
        given.append((table.label, np.array([*table.label_names, ""], object)[table.y]))
    # Results keep their names, and a column of the table that shares one gives way.
    names = distinct([*results, *(name for name, _ in given)])[len(results) :]
    write_csv(path, {name: c for name, (_, c) in zip(names, given, strict=True)} | dict(results))


def write_csv(path: str | os.PathLike[str], columns: Mapping[str, Any]) -> None:
    """Write columns by name, with masked cells and NaN left blank.

    Text that a spreadsheet would run as a formula gets an apostrophe before it.
    """
    if len(lengths := {len(column) for column in columns.values()}) != 1:
        raise ValueError(f"columns must have one length, not {sorted(lengths)}.")
    names = distinct(_inert(pl.Series(list(columns), dtype=pl.String)))
    # Polars would take a name such as ^x$ for a pattern, so the header is a row of its own.
    header = pl.DataFrame([names], orient="row")
    frame = pl.DataFrame(dict(zip(header.columns, map(_cells, columns.values()), strict=True)))
    text = [pl.Series(names), *(column for column in frame if column.dtype == pl.String)]
    # Excel needs the mark to read UTF-8, and some other programs trip on it.
    bom = any(column.str.contains(r"[^\x00-\x7f]").any() for column in text)

    with replacing(path) as file:
        header.write_csv(file, include_bom=bom, include_header=False, quote_style="non_numeric")
        frame.write_csv(file, include_header=False, quote_style="non_numeric")


def check_not_input(path: str | os.PathLike[str], *inputs: Path | str | None) -> None:
    """Refuse to write to a file that is being read, under any of its names."""
    path = Path(path).expanduser()
    for source in (source.expanduser() for source in inputs if isinstance(source, Path)):
        if source.exists() and path.exists() and source.samefile(path):
            raise ValueError(f"Writing {path} would replace the input {source}. Use another name.")


def _cells(values: Sequence[Any]) -> pl.Series:
    array = np.ma.asarray(values)
    if array.dtype.kind in "OU":
        text = ["" if cell is None else str(cell) for cell in array.tolist()]
        return _inert(pl.Series(text, dtype=pl.String)).replace("", None)
    cells = pl.Series(array.data.astype(np.int8) if array.dtype == bool else array.data)
    cells = cells.scatter(np.flatnonzero(np.ma.getmaskarray(array)), None)
    return cells.fill_nan(None) if cells.dtype.is_float() else cells


def _inert(text: pl.Series) -> pl.Series:
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)
    return ("'" + text).zip_with(is_formula, text)
