"""Results for people: a CSV file in the input's order, and groups' profiles in its units."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ujax.core.files import replacing
from ujax.data.scaling import chunks
from ujax.data.sheet import distinct
from ujax.data.tables import Table

# Spreadsheets run a cell that starts with one of these, unless it is only a sign or a number.
_FORMULA = r"^\s*[-+=@]"
_HARMLESS = r"^[-+]([0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?)?$"


def profiles(table: Table, groups: Any, name: str = "group") -> dict[str, Any]:
    """For each group that has rows: its number under ``name``, its size, and its columns' means.

    ``groups`` has an integer a row, and is masked or -1 for none. Means leave out empty cells. With
    a label, each group's commonest one is added, with its share of the group's labelled rows,
    or the label's mean if it is a quantity.
    """
    groups = np.ma.filled(np.ma.asarray(groups), -1)
    if groups.shape != (len(table),):
        raise ValueError(
            f"groups has shape {groups.shape}. Pass one for each of {len(table)} rows."
        )
    present, rank, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    width = len(table.columns)
    sums, counts = np.zeros((2, len(present), width))
    for rows, chunk in chunks(table.x):
        filled = ~np.isnan(chunk)
        cells = (rank[rows, None] * width + np.arange(width))[filled]
        np.add.at(sums.ravel(), cells, chunk[filled])
        np.add.at(counts.ravel(), cells, 1.0)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
    names, columns = [name, "rows", *table.columns], [present, sizes, *means.T]

    if table.targets is not None and table.label_is_quantity:
        known = ~np.isnan(table.targets)
        total, count = (np.bincount(rank, part) for part in (np.nan_to_num(table.targets), known))
        names.append(f"mean {table.label}")
        columns.append(total / np.where(count > 0, count, np.nan))
    elif table.y is not None and table.label_names:
        known = table.y >= 0
        pairs, votes = np.unique(np.c_[rank, table.y][known], axis=0, return_counts=True)
        commonest, share = np.full(len(present), "", object), np.full(len(present), np.nan)
        for i in np.argsort(votes, kind="stable"):
            commonest[pairs[i, 0]], share[pairs[i, 0]] = table.label_names[pairs[i, 1]], votes[i]
        names += [f"commonest {table.label}", "its share"]
        columns += [commonest, share / np.bincount(rank[known], minlength=len(present))]
    return {key: c[present >= 0] for key, c in zip(distinct(names), columns, strict=True)}


def write_results(path: str | os.PathLike[str], table: Table, results: Mapping[str, Any]) -> None:
    """Write a CSV row for each of the table's: its place in the file, name, label and results."""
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
    frame = pl.DataFrame(dict(zip(names, map(_cells, columns.values()), strict=True)))
    text = [pl.Series(names), *(column for column in frame if column.dtype == pl.String)]
    # Excel needs the mark to read UTF-8, and some other programs trip on it.
    bom = any(column.str.contains(r"[^\x00-\x7f]").any() for column in text)

    with replacing(path) as file:
        frame.write_csv(file, include_bom=bom, quote_style="non_numeric")


def check_not_input(path: str | os.PathLike[str], *inputs: Path | None) -> None:
    """Refuse to write to a file that is being read, under any of its names."""
    for source in inputs:
        if source and source.exists() and Path(path).exists() and source.samefile(path):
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
