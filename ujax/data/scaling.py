"""Standardise in float64, so that a column such as a timestamp survives the cast to float32."""

import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ujax.core import validation
from ujax.core.batch import check_width
from ujax.core.rows import is_large_file

_CHUNK_CELLS = 2**18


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
        for rows, chunk in chunks(x):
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
        check_width(x.shape, len(self.center))
        shape = len(x) if keep is None else int(keep.sum()), x.shape[1]
        dtype = jax.dtypes.canonicalize_dtype(float)
        if shape[0] and is_large_file(x):
            with tempfile.TemporaryFile() as file:
                z: np.ndarray = np.memmap(file, dtype, "w+", shape=shape)
        else:
            z = np.empty(shape, dtype)
        done = 0
        for rows, chunk in chunks(x):
            chunk = chunk if keep is None else chunk[keep[rows]]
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


def chunks(x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """The rows in float64, a bounded number at a time."""
    size = _CHUNK_CELLS // x.shape[1] + 1
    for first in range(0, len(x), size):
        yield slice(first, first + size), np.asarray(x[first : first + size], float)
