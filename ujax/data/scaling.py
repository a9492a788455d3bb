"""Standardise in float64, so that a column such as a timestamp survives the cast to float32."""

import mmap
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ujax.core import validation

_CHUNK_CELLS = 2**18
_LARGEST_LOADED = 2**26  # Cells of a copy of a memory-mapped array.


class Scaling(NamedTuple):
    """z = (x - center) / scale, with a float64 entry for each column."""

    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, x: Any) -> "Scaling":
        """The columns' means and standard deviations, apart from NaN. A constant's scale is 1."""
        x = validation.table(x)
        count, mean, squares = np.zeros((3, x.shape[1]))
        origin = np.full(x.shape[1], np.nan)
        for rows in blocks(*x.shape):
            chunk = np.asarray(x[rows], float)
            for row, column in np.argwhere(np.isinf(chunk))[:1]:
                place = f"row {rows.start + row}, column {column}"
                raise ValueError(f"x holds infinity at {place}. Make it a number, or NaN.")
            # About one of its own values, a constant column is exactly 0.
            origin = np.where(np.isnan(origin), np.fmax.reduce(chunk), origin)
            chunk = chunk - origin
            added = np.sum(~np.isnan(chunk), axis=0)
            own = np.nansum(chunk, axis=0) / np.maximum(added, 1)
            share = added / np.maximum(count + added, 1)
            squares += np.nansum((chunk - own) ** 2, axis=0) + (own - mean) ** 2 * count * share
            mean, count = mean + (own - mean) * share, count + added
        center, spread = np.nan_to_num(origin) + mean, np.sqrt(squares / np.maximum(count, 1))
        return cls(center, np.where(spread > 4 * np.spacing(abs(center)), spread, 1.0))

    def apply(self, x: Any, keep: np.ndarray | None = None) -> np.ndarray:
        """z for the rows, or for those in the mask ``keep``, in JAX's float type.

        The result for a large memory-mapped array is mapped too, from a temporary file.
        """
        x = validation.table(x)
        if x.shape[1] != len(self.center):
            raise ValueError(f"x has {x.shape[1]} columns, and this scaling {len(self.center)}.")
        z, done = rows_like(x, (len(x) if keep is None else int(keep.sum()), x.shape[1])), 0
        for rows in blocks(*x.shape):
            chunk = np.asarray(x[rows] if keep is None else x[rows][keep[rows]], float)
            z[done : done + len(chunk)] = (chunk - self.center) / self.scale
            done += len(chunk)
        return z

    def undo(self, z: Any) -> np.ndarray:
        """Rows, prototypes or means in the original units, as float64."""
        return np.asarray(z, float) * self.scale + self.center


def standardize(x: Any) -> tuple[np.ndarray, Scaling]:
    """The rows with columns of mean 0 and variance 1, and the scaling that made them."""
    scaling = Scaling.of(x)
    return scaling.apply(x), scaling


def blocks(rows: int, width: int) -> Iterator[slice]:
    """The rows, a bounded number of cells at a time."""
    size = _CHUNK_CELLS // width + 1
    return (slice(first, first + size) for first in range(0, rows, size))


def sample(rows: int, width: int, most: int = 2**16) -> np.ndarray | slice:
    """Enough rows to measure columns by, in order and always the same."""
    if rows <= (most := min(most, max(2**23 // width, 4096))):
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def rows_like(x: Any, shape: tuple[int, int]) -> np.ndarray:
    """Room for rows in JAX's float type: in a temporary file, if ``x`` is mapped and is large."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    while isinstance(x, np.ndarray):
        x = x.base
    if not isinstance(x, mmap.mmap) or shape[0] * shape[1] <= _LARGEST_LOADED:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
