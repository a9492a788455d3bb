"""Count a table's clusters, over a range of k that grows for as long as it has to."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

import ujax
from ujax.data.scaling import sample

_FIRST, _LAST = 10, 80  # The default range's end doubles from one to the other.
_ROWS = 2**14  # That choose k.

Curve = dict[int, float]


def kmeans(key: Array, z: Any, most: int | None, options: dict[str, Any]) -> tuple[Any, dict]:
    """The state at the elbow, and the details of the choice."""

    def select(rows: np.ndarray, ks: list[int]) -> tuple[Any, Any]:
        chosen = ujax.kmeans.select_k(key, rows, ks, **options)
        return chosen, chosen.inertia

    def gains_later(rows: np.ndarray, curve: Curve, top: int) -> bool:
        """Among 30 clusters the best elbow of the first 10 is anywhere, so look farther on.

        Calinski and Harabasz's ratio falls once the clusters are all found, or if there are none.
        """

        def ratio(k: int, inertia: float) -> float:
            return (curve[1] / max(inertia, 1e-9 * curve[1]) - 1) * (len(rows) - k) / (k - 1)

        if not curve[1] or (k := min(_LAST, len(rows) // 5)) <= top:
            return False
        best = max(ratio(k, inertia) for k, inertia in curve.items() if k > 1)
        probes = sorted({min(2 * top, k), min(4 * top, k), k})
        states = (ujax.kmeans.fit(key, rows, k, relocate=False)[0] for k in probes)
        inertias = (float(ujax.kmeans.inertia(state, rows)) for state in states)
        return any(ratio(k, i) > best for k, i in zip(probes, inertias, strict=True))

    chosen, curve = _search(select, z, most, len(z), gains_later)
    fit = ujax.kmeans.fit
    state = chosen.state if len(z) <= _ROWS else fit(key, z, chosen.k, **options)[0]
    return state, {"k": chosen.k, "ks": list(curve), "inertia": list(curve.values())}


def mixture(key: Array, z: Any, most: int | None, options: dict[str, Any]) -> tuple[Any, dict]:
    """The state of least BIC, and the details of the choice."""

    def select(rows: np.ndarray, ks: list[int]) -> tuple[Any, Any]:
        chosen = ujax.gmm.select_k(key, rows, ks, **options)
        return chosen, -chosen.scores

    # BIC rewards a component that collapses on fewer rows than it has columns.
    limit = max(min(len(z), _ROWS) // (2 * z.shape[1] + 2), 1)
    chosen, curve = _search(select, z, most, limit, lambda *_: False)
    again = options | {"covariance": chosen.covariance}
    state = chosen.state if len(z) <= _ROWS else ujax.gmm.fit(key, z, chosen.k, **again)[0]
    return state, {"k": chosen.k, "ks": list(curve), "BIC": list(curve.values())}


def _search(
    select: Callable[[np.ndarray, list[int]], tuple[Any, Any]],
    z: np.ndarray,
    most: int | None,
    limit: int,
    gains_later: Callable[[np.ndarray, Curve, int], bool],
) -> tuple[Any, Curve]:
    rows, curve, best = np.asarray(z[sample(len(z), 1, _ROWS)]), Curve(), list[int]()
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
