"""Count a table's clusters, over a range of k that grows for as long as it has to."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

import ujax
from ujax.data.scaling import sample
from ujax.mixture.gmm import centres

_FIRST, _LAST = 10, 80  # The default range's end doubles from one to the other.
# The most rows that choose k, and that say whether to look farther.
_KMEANS_ROWS, _MIXTURE_ROWS, _PROBED_ROWS = 2**14, 2**12, 2**11

Curve = dict[int, float]


def kmeans(key: Array, z: Any, most: int | None, options: dict[str, Any]) -> tuple[Any, dict]:
    """The state at the elbow, and the details of the choice."""

    def select(rows: np.ndarray, ks: list[int]) -> tuple[Any, Any]:
        chosen = ujax.kmeans.select_k(key, rows, ks, **options)
        return chosen, chosen.inertia

    rows = np.asarray(z[sample(len(z), 1, _KMEANS_ROWS)])
    chosen, curve = _search(select, rows, most, len(rows), _gains_later)
    is_done = len(rows) == len(z)
    state = chosen.state if is_done else ujax.kmeans.fit(key, z, chosen.k, **options)[0]
    return state, {"k": chosen.k, "ks": list(curve), "inertia": list(curve.values())}


def mixture(key: Array, z: Any, most: int | None, options: dict[str, Any]) -> tuple[Any, dict]:
    """The state of least BIC, and the details of the choice."""

    def select(rows: np.ndarray, ks: list[int]) -> tuple[Any, Any]:
        rough: dict[str, Any] = {"restarts": 1, "tol": 1e-3}  # The chosen k is fitted again.
        chosen = ujax.gmm.select_k(key, rows, ks, **rough | options)
        return chosen, -chosen.scores

    # BIC rewards a component that collapses on fewer rows than it has columns.
    fewest = 2 * z.shape[1] + 2
    rows = np.asarray(z[sample(len(z), 1, max(_MIXTURE_ROWS, 4 * _FIRST * fewest))])
    chosen, curve = _search(select, rows, most, max(len(rows) // fewest, 1), lambda *_: False)
    state, _ = ujax.gmm.fit(key, z, chosen.k, **options | {"covariance": chosen.covariance})
    return state, {"k": chosen.k, "ks": list(curve), "BIC": list(curve.values())}


def _search(
    select: Callable[[np.ndarray, list[int]], tuple[Any, Any]],
    rows: np.ndarray,
    most: int | None,
    limit: int,
    gains_later: Callable[[np.ndarray, Curve, int], bool],
) -> tuple[Any, Curve]:
    curve, best = Curve(), list[int]()
    end = min(_LAST if most is None else most, limit)
    top = min(_FIRST, end) if most is None else end
    with warnings.catch_warnings():  # Those of a k that is not chosen, and of the range's end.
        warnings.simplefilter("ignore", UserWarning)
        while True:
            ks = [*best, *range(len(curve) + 1, top + 1)]
            chosen, scores = select(rows, ks)
            curve |= dict(zip(ks, np.asarray(scores).tolist(), strict=True))
            if top == end or not (chosen.k >= top - 1 or gains_later(rows, curve, top)):
                break
            best, top = [chosen.k], min(2 * top, end)
    if 1 < chosen.k == top:
        cure = "Raise most=, or pass k=" if top < limit else "More would need more rows, or k="
        warnings.warn(f"The best k is {top}, the largest that was tried. {cure}.", stacklevel=5)
    return chosen, curve


def _gains_later(rows: np.ndarray, inertias: Curve, top: int) -> bool:
    """Whether a rough k-means at some larger k beats Calinski and Harabasz's best ratio so far.

    Among 30 clusters the best elbow of the first 10 is anywhere. The ratio falls once the clusters
    are all found, or if there are none.
    """

    def ratio(k: int, share_left: float, count: int) -> float:
        return (1 / max(share_left, 1e-9) - 1) * (1 - k / count) / (k - 1)

    few = np.asarray(rows[sample(len(rows), 1, _PROBED_ROWS)], float)
    largest, weight, total = min(_LAST, len(few) // 5), np.ones(len(few)), few.var(0).sum()
    if largest <= top or not total:
        return False
    best = max(ratio(k, inertias[k] / inertias[1], len(rows)) for k in inertias if k > 1)
    seeds = centres.plus_plus(np.random.default_rng(0), few, weight, largest)
    for k in {min(times * top, largest) for times in (2, 4, 8)}:
        left = centres.squared_distances(few, centres.lloyd(few, weight, seeds[:k])).min(0).mean()
        if ratio(k, left / total, len(few)) > best:
            return True
    return False
