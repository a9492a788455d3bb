"""Round sizes up, so that the folds and candidates of a search share their compiled code."""

import numpy as np

from ujax.core.batch import Batch

_SMALL_WORK = 2**22  # Products a pass. A fit this small takes far less time than compiling it.
_LEAST_ROWS, _LEAST_UNITS = 256, 4
# A rule drops rows of weight 0, so padding has a weight that no sum can feel.
_NEGLIGIBLE = 2.0**-40


def rounded(size: int, least: int = _LEAST_ROWS) -> int:
    """The next power of two."""
    return max(2 ** (size - 1).bit_length(), least)


def for_full_batches(data: Batch, units: int, cost: int = 1) -> tuple[Batch, int]:
    """The rows, and how many units to allocate. Both are rounded up if the job is small.

    The padding repeats rows, and leaves alone only a rule that sums over all of them at each step.
    ``cost`` is the number of products for a cell and a unit.
    """
    if data.x.size * units * cost > _SMALL_WORK:
        return data, units
    weight = np.ones(len(data.x)) if data.weight is None else data.weight
    real = np.flatnonzero(weight)
    rows = np.resize(real, rounded(len(real)))
    weight = weight[rows] * np.where(np.arange(len(rows)) < len(real), 1, _NEGLIGIBLE)
    return Batch(np.asarray(data.x)[rows], None, weight), rounded(units, _LEAST_UNITS)
