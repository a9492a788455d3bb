"""Parquet files, and NumPy's .npy and .npz."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import polars as pl

from ujax.data.sheet import Sheet, distinct, series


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
