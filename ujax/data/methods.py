"""What can be learned from a table: for each method, a rule's fit and its per-row results."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from jax import Array

import ujax
from ujax.data import search
from ujax.data.preparation import Style

Name = Literal[
    "cluster", "mixture", "fill", "map", "anomalies", "reduce", "classify", "lvq", "experts"
]
Results = dict[str, Any]


class Fitted(NamedTuple):
    state: Any
    details: dict[str, Any]  # Plain numbers and lists, such as the scores that chose k.
    results: Results | None = None  # If the training rows' differ from those of a read-out.


class Method(NamedTuple):
    fit: Callable[..., Fitted]  # Of key, z, then y if `labelled`, then options.
    results: Callable[[Any, np.ndarray], Results]
    takes_missing: bool = False
    labelled: bool = False
    style: Style = "even"


def _fit_kmeans(
    key: Array, z: Any, k: int | None = None, most: int | None = None, **options: Any
) -> Fitted:
    if k is None:
        return Fitted(*search.kmeans(key, z, most, options))
    return Fitted(ujax.kmeans.fit(key, z, k, **options)[0], {"k": k})


def _kmeans(state: Any, z: np.ndarray) -> Results:
    distance = np.sqrt(np.asarray(ujax.kmeans.distortion(state, z)))
    return {"cluster": ujax.kmeans.predict(state, z), "distance": distance}


def _fit_gmm(
    key: Array, z: Any, k: int | None = None, most: int | None = None, **options: Any
) -> Fitted:
    if k is None:
        return Fitted(*search.mixture(key, z, most, options))
    return Fitted(ujax.gmm.fit(key, z, k, **options)[0], {"k": k})


def _gmm(state: Any, z: np.ndarray) -> Results:
    p = np.asarray(ujax.gmm.predict_proba(state, z))
    density = ujax.gmm.log_prob(state, z)
    return {"cluster": p.argmax(1), "probability": p.max(1), "log_density": density}


def _fill(state: Any, z: np.ndarray) -> Results:
    return {"filled": ujax.gmm.impute(state, z)}


def _fit_som(key: Array, z: Any, grid: Any = None, **options: Any) -> Fitted:
    side = min(max(round(math.sqrt(5 * math.sqrt(len(z)))), 2), 40)  # Vesanto's 5 √n units.
    options = {"lattice": "hexagonal"} | options
    return Fitted(ujax.som.fit(key, z, (side, side) if grid is None else grid, **options)[0], {})


def _som(state: Any, z: np.ndarray) -> Results:
    unit = np.asarray(ujax.som.predict(state, z))
    row, column = np.divmod(unit, state.lattice.columns)
    return {"unit": unit, "map_row": row, "map_column": column}


def _fit_anomaly(key: Array, z: Any, **options: Any) -> Fitted:
    state, held_out = ujax.anomaly.fit(key, z, **options)
    details = {"threshold": float(state.threshold)}
    return Fitted(state, details, _anomaly(state, z, held_out.scores))


def _anomaly(state: Any, z: np.ndarray, score: Any = None) -> Results:
    score = np.asarray(ujax.anomaly.score(state, z) if score is None else score)
    flagged, strangest = score > np.asarray(state.threshold), np.full(len(z), -1)
    if flagged.any():
        surprises = np.asarray(ujax.anomaly.explain(state, z[flagged]))
        strangest[flagged] = np.where(np.isnan(z[flagged]), -np.inf, surprises).argmax(1)
    return {"score": score, "anomaly": flagged, "strangest_column": strangest}


def _fit_sanger(key: Array, z: Any, k: int | None = None, **options: Any) -> Fitted:
    state, _ = ujax.sanger.fit(key, z, min(2, z.shape[1]) if k is None else k, **options)
    shares = np.asarray(ujax.sanger.explained_variance_ratio(state))
    return Fitted(state, {"explained_variance_ratio": shares.tolist()})


def _sanger(state: Any, z: np.ndarray) -> Results:
    code = np.asarray(ujax.sanger.encode(state, z))
    return {f"component_{i}": values for i, values in enumerate(code.T, 1)}


def _fit_m1m2(key: Array, z: Any, y: Any, compare: bool = True, **options: Any) -> Fitted:
    from ujax.data import baseline  # SciPy's optimisers are slow to import.

    def learn(shown: np.ndarray) -> np.ndarray:
        afresh = {name: value for name, value in options.items() if name != "checkpoint"}
        return np.asarray(ujax.m1m2.predict(ujax.m1m2.fit(key, z, shown, **afresh)[0], z))

    state, _ = ujax.m1m2.fit(key, z, y, **options)
    return Fitted(state, baseline.compare(z, y, learn) if compare else {})


def _m1m2(state: Any, z: Any) -> Results:
    p = np.asarray(ujax.m1m2.predict_proba(state, z))
    return {"predicted": p.argmax(1), "probability": p.max(1)}


def _fit_lvq(key: Array, z: Any, y: Any, **options: Any) -> Fitted:
    return Fitted(ujax.lvq.fit(key, z, y, **options)[0], {})


def _lvq(state: Any, z: np.ndarray) -> Results:
    return {"predicted": ujax.lvq.predict(state, z)}


def _fit_experts(key: Array, z: Any, y: Any, k: int = 4, **options: Any) -> Fitted:
    known = y >= 0 if y.dtype.kind == "i" else ~np.isnan(y)
    return Fitted(ujax.experts.fit(key, z[known], y[known], k, **options)[0], {"k": k})


def _experts(state: Any, z: np.ndarray) -> Results:
    expert = np.asarray(ujax.experts.gating(state, z)).argmax(1)
    return {"predicted": ujax.experts.predict(state, z), "expert": expert}


METHODS: dict[str, Method] = {
    "cluster": Method(_fit_kmeans, _kmeans),
    "mixture": Method(_fit_gmm, _gmm, takes_missing=True),
    "fill": Method(_fit_gmm, _fill, takes_missing=True),
    "map": Method(_fit_som, _som, takes_missing=True),
    "anomalies": Method(_fit_anomaly, _anomaly, takes_missing=True, style="scaled"),
    "reduce": Method(_fit_sanger, _sanger),
    "classify": Method(_fit_m1m2, _m1m2, labelled=True, style="safe"),
    "lvq": Method(_fit_lvq, _lvq, labelled=True),
    "experts": Method(_fit_experts, _experts, labelled=True, style="scaled"),
}
