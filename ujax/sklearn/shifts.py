"""Move columns such as timestamps toward 0 in float64, before float32 rounds them together."""

import numpy as np

from ujax.core import cells, limits

_SAMPLE_ROWS = 257
_FAR_RANGES = 256  # From this far out, the cast costs a column 8 of its 24 bits.
_FAR_DEVIATIONS = 1e5  # From this far out it blurs the bulk, whatever strays widen the range.


def choose(x: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """What to subtract from each column: 0 for most. Its type is that of the results."""
    shift = np.zeros(x.shape[1], np.float32 if x.dtype == np.float32 else np.float64)
    if np.can_cast(x.dtype, cells.float_dtype(x)):
        return shift
    rows = range(len(x)) if weight is None else np.flatnonzero(weight)
    sample = np.ma.masked_invalid(x[rows[:: -(-len(rows) // _SAMPLE_ROWS)]].astype(float))
    middle = np.ma.median(sample, axis=0)
    deviations = np.ma.masked_equal(abs(sample - middle), 0)
    reach = np.ma.minimum(
        _FAR_RANGES * deviations.max(0), _FAR_DEVIATIONS * np.ma.median(deviations, axis=0)
    )
    # A column that looks constant may vary elsewhere, or in the next batch.
    return np.where(abs(middle.filled(0)) > reach.filled(_FAR_RANGES), middle.filled(0), shift)


def subtract(x: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """``x - shift`` in float32, with no float64 copy. With no shift it is ``x`` itself."""
    if not shift.any():
        return x
    limits.check("A shifted copy of X", x.size, np.float32)
    with np.errstate(over="ignore"):  # The rule refuses the infinity, and names its cell.
        return np.subtract(x, shift, out=np.empty(x.shape, np.float32), casting="unsafe")
