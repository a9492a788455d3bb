"""Class labels as users pass them."""

from typing import Any

import numpy as np

from ujax.core import validation
from ujax.core.batch import check_lengths


def checked(y: Any, rows: int) -> Any:
    """One int32 class a row, as a NumPy array or a tracer. NaN becomes -1, which is unlabelled."""
    y = validation.table(y, "y")
    if y.shape[1] != 1:
        raise ValueError(f"y has shape {y.shape}. Pass one class a row, such as y.argmax(1).")
    y = y[:, 0]
    check_lengths(rows, y, None)
    if isinstance(y, np.ndarray):
        y = np.where(np.isnan(y), -1, y.astype(float))
        for row in np.flatnonzero((y < -1) | (y >= 2**31) | (y != np.floor(y)))[:1]:
            raise ValueError(
                f"y holds {y[row]:g} at row {row}. "
                "Classes are integers from 0, and -1 is unlabelled."
            )
        if y.max() < 0:
            raise ValueError("y labels no row. Give some a class of 0 or more.")
    return y.astype(np.int32)
