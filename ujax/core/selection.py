"""Choose k: the candidates, the folds that score them, and the result."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from jax import Array

from ujax.core import validation
from ujax.core.source import Source
from ujax.core.struct import Struct
from ujax.core.tracing import NotTraceable, is_traced
from ujax.numerics import noise

State = TypeVar("State")

FOLDS = 5
MOST_CANDIDATES = 1000
_COMMON = 0.05
_CELLS_AT_ONCE = 2**20


class Selection(Generic[State], Struct):
    """The chosen ``k`` and its ``state``, with a score for each of ``ks``. Higher is better.

    ``curves`` holds other measures for each of ``ks``. They are also attributes, as are the
    state's own: ``chosen.inertia``, ``chosen.covariance``.
    """

    k: int
    state: State
    ks: np.ndarray
    scores: np.ndarray
    curves: Mapping[str, np.ndarray]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.curves[name] if name in self.curves else getattr(self.state, name)


def candidates(ks: Iterable[int], data: Source, key: Array) -> list[int]:
    """``ks`` in order, checked as they come, so that an endless list is refused at once."""
    if is_traced(data, key):
        raise NotTraceable("select_k cannot run under jit or vmap, since k sets a shape.")
    tried: set[int] = set()
    for count, k in enumerate(ks if np.iterable(ks) else (), 1):
        tried.add(validation.size("Each of ks", k))
        check_enough_rows(k, len(data))
        if count > MOST_CANDIDATES:
            raise ValueError(f"ks must hold at most {MOST_CANDIDATES:,} numbers. Space them out.")
    if not tried:
        raise ValueError("ks must list the numbers of clusters to try, such as range(1, 21).")
    return sorted(tried)


def check_enough_rows(k: int, rows: int) -> None:
    """Refuse more prototypes or components than there are rows to learn them from."""
    if k > rows:
        raise ValueError(f"k is {k}, but x has only {rows} rows with weight. Lower k or add rows.")


def chosen(
    k: int, state: State, ks: Sequence[int], scores: Any, curves: Mapping[str, Any]
) -> Selection[State]:
    """The result, with a warning if the search ended too soon to show a peak."""
    if len(ks) > 1 and k == ks[-1]:
        message = f"The best k is {k}, the largest of ks, so a larger one may be better. Extend ks."
        warnings.warn(message, stacklevel=4)
    arrays = {name: np.array(curve) for name, curve in curves.items()}
    return Selection(k, state, np.array(ks), np.array(scores), arrays)


def folds(key: Array, data: Source, count: int = FOLDS) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rising indices of rows to train on and of rows to test, such that each is tested once.

    Copies of a row share a fold, or each would be scored by a model that had seen it. The order of
    the rows does not matter. But a value that a twentieth of the rows share will come again in
    fresh rows, so its copies are dealt out.
    """
    if len(data) < count:
        raise ValueError(f"x has {len(data)} rows, too few for {count} folds. Add rows.")
    _, group, copies = np.unique(row_hashes(key, data), return_inverse=True, return_counts=True)
    common = np.flatnonzero(copies[group] > _COMMON * len(data))
    group[common] = np.argsort(np.argsort(group[common], kind="stable"))
    if len(np.unique(group % count)) < count:
        group = np.arange(len(data))
    for fold in range(count):
        is_tested = group % count == fold
        yield np.flatnonzero(~is_tested), np.flatnonzero(is_tested)


def row_hashes(key: Array, data: Source) -> np.ndarray:
    """A random 64-bit number for each row, the same for equal rows."""
    size, seed = max(_CELLS_AT_ONCE // data.features, 1), noise.seed(key)

    def of_run(first: int) -> np.ndarray:
        x = data.rows(first, min(size, data.own - first))
        words = (
            np.where(np.isnan(x), np.nan, x + 0).astype(x.dtype).view(np.uint32)
        )  # One 0, one NaN.
        halves = [
            noise.mix(words ^ noise.bits((1, words.shape[1]), seed, half)).sum(1, dtype=np.uint32)
            for half in range(2)
        ]
        return halves[0].astype(np.uint64) << 32 | halves[1]

    return data.joined(np.concatenate([of_run(first) for first in range(0, data.own, size)]))
