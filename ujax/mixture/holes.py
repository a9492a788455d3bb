"""Look for NaN cells on the host, so that complete data compiles only the kernel that it needs."""

import functools
from typing import Any, cast

from ujax.core import validation
from ujax.core.readouts import Function, rowwise


def readout(function: Function) -> Function:
    """`rowwise` for ``function(state, x, holes)``, with ``holes`` found from ``x``."""
    checked = rowwise(missing=True, static=("holes",))(function)

    @functools.wraps(function)
    def public(state: Any, x: Any, holes: bool | None = None) -> Any:
        return checked(state, x, holes=validation.has_nan(x) if holes is None else holes)

    return cast(Function, public)
