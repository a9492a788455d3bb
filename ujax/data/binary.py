"""Tables whose cells have types: DataFrames, workbooks, Parquet, and NumPy's .npy and .npz."""

import functools
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ujax.core.extras import needs
from ujax.data import layout
from ujax.data.sheet import Sheet, distinct, listed, quoted, series

_FRAME = "the DataFrame"


def read_frame(frame: Any) -> Sheet:
    """A Polars or pandas frame. An index of pandas' that says more than position is a column."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
        return Sheet(_FRAME, frame.columns, frame.to_dict())
    if not hasattr(frame, "iloc"):
        raise ValueError(
            f"A table is a path, or a pandas or Polars DataFrame, not a {type(frame).__name__}."
        )
    frame = frame.to_frame() if frame.ndim == 1 else frame
    index, own = frame.index, [(str(name), column) for name, column in frame.items()]
    if index.names != [None] or not np.array_equal(index, np.arange(len(index))):
        for level, name in enumerate(index.names):
            name = f"__index_level_{level}__" if name is None else str(name)
            own.append((name, index.get_level_values(level).to_series()))
    names = distinct(name for name, _ in own)
    cells = {name: _from_pandas(column) for name, (_, column) in zip(names, own, strict=True)}
    named = list(frame.columns) != list(range(frame.shape[1])) or len(names) > frame.shape[1]
    return Sheet(_FRAME, names, cells, named=named, index=names[frame.shape[1] :])


def _from_pandas(column: Any) -> pl.Series:
    """Polars' own conversion needs PyArrow, and refuses a column of mixed types."""
    column = column.infer_objects()
    kind, empty = column.dtype.kind, np.flatnonzero(column.isna())
    if kind in "Mm":
        return pl.Series(column.to_numpy(f"{kind}8[us]"))
    if kind in "biuf":
        cells = series(column.fillna(column.dtype.type(0)).to_numpy(column.dtype.type, copy=True))
    else:
        cells = pl.Series(list(map(str, column.tolist())), dtype=pl.String)
    cells = cells.scatter(empty, None)
    return cells.cast(pl.Categorical) if column.dtype == "category" else cells


def read_workbook(path: Path, name: str | None, header: bool | None, skip: int) -> Sheet:
    """A worksheet's top is read as text to find the header, and the rows below with their types."""
    with needs("tables"):
        import fastexcel

    try:
        book = fastexcel.read_excel(path.read_bytes())
        if name is not None and name not in book.sheet_names:
            raise ValueError(f"it has no sheet {quoted(name)}, only {listed(book.sheet_names)}.")
        name = book.sheet_names[0] if name is None else name
        load = functools.partial(book.load_sheet, name, header_row=None, schema_sample_rows=None)
        top = load(skip_rows=skip, dtypes="string").to_polars().head(layout.HEAD).fill_null("")
        head = [layout.Record(skip + i, list(row)) for i, row in enumerate(top.rows(), 1)]
        if not (head := [record for record in head if record.filled]):
            raise ValueError(f"its sheet {quoted(name)} is empty. Name another with sheet=.")
        found = layout.find(head, header)
        rows = load(skip_rows=found.first - 1).to_polars()
    except fastexcel.FastExcelError as error:
        raise ValueError(f"{path} is damaged, or is not a workbook. Save it again.") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    filled = rows.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    sheet = found.sheet(path, rows.filter(filled), found.first + np.flatnonzero(filled))
    if len(book.sheet_names) > 1:
        sheet.notes.append(f"Read {quoted(name)}, of the sheets {listed(book.sheet_names)}.")
    return sheet


def read_parquet(path: Path) -> Sheet:
    with path.open("rb") as file:
        try:
            frame = pl.read_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{path} is damaged, or is not Parquet ({error}).") from error
    return Sheet(path, frame.columns, frame.to_dict())


def read_arrays(path: Path) -> Sheet:
    """A matrix gives columns named by position, and a vector or a field gives one by its name."""
    arrays = _load(path)
    if len(arrays) == 1:
        (only,) = arrays.values()
        if only.dtype.names:
            arrays = {name: only[name] for name in only.dtype.names}
        elif only.ndim == 1:
            arrays = {"": only[:, None]}
    shapes = ", ".join(f"{name} {array.shape}".strip() for name, array in arrays.items())
    matrices = [array for array in arrays.values() if array.ndim > 1 and array.shape[1:] != (1,)]
    matrices = matrices or [array for array in arrays.values() if array.ndim > 1][:1]
    if len(matrices) > 1 or any(array.ndim > 2 for array in matrices):
        raise ValueError(
            f"{path} holds {shapes}. Save one matrix of rows by columns, with any vectors."
        )

    block = matrices[0] if matrices else None
    vectors = {name: a.ravel() for name, a in arrays.items() if a.ndim and a is not block}
    lengths = {len(vector) for vector in vectors.values()} if block is None else {len(block)}
    if len(lengths) != 1:
        raise ValueError(f"{path} holds {shapes or 'no array'}. Save arrays of one length.")
    vectors = {name: vector for name, vector in vectors.items() if len(vector) in lengths}
    notes = [
        f"Skipped the array {name!r}, which has no entry for each row."
        for name, array in arrays.items()
        if array is not block and name not in vectors
    ]

    width = 0 if block is None else block.shape[1]
    names = distinct([*map(str, range(width)), *vectors])
    columns = list(vectors.values())
    if block is not None and block.dtype.kind not in "biuf":
        columns, block, width = [*block.T, *columns], None, 0
    if any(column.dtype.kind in "cV" for column in columns):
        raise ValueError(f"{path} holds complex or nested values. Save real numbers.")
    cells = dict(zip(names[width:], map(series, columns), strict=True))
    return Sheet(path, names, cells, block, named=not matrices, notes=notes)


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".npy":
            return {"": np.lib.format.open_memmap(path, mode="r")}
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is damaged, or holds Python objects ({error}). Save it again with NumPy, "
            "as numbers or strings."
        ) from error
