"""Look for NaN cells on the host, so that complete data compiles only the kernel that it needs."""

import functools
from typing import Any, cast

import numpy as np

from ujax.core import validation
from ujax.core.readouts import Function, rowwise


def has_holes(x: Any) -> bool | None:
    """Whether ``x`` has NaN cells, or None if it is traced."""
    cells = validation.table(x)
    return bool(np.isnan(cells.min())) if isinstance(cells, np.ndarray) else None


def check_columns(x: Any) -> None:
    """Refuse a column of nothing but NaN."""
    if has_holes(x):
        for column in np.flatnonzero(np.isnan(np.fmax.reduce(np.asarray(x)))):
            raise ValueError(f"Column {column} of x has no values, only NaN. Leave it out.")


def readout(function: Function) -> Function:
    """`rowwise` for ``function(state, x, holes)``, with ``holes`` found from ``x``."""
    checked = rowwise(missing=True, static=("holes",))(function)

    @functools.wraps(function)
    def public(state: Any, x: Any, holes: bool | None = None) -> Any:
        return checked(state, x, holes=has_holes(x) if holes is None else holes)

    return cast(Function, public)
