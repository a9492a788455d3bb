"""Choose the number of clusters."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ujax import metrics
from ujax.competitive import seeding
from ujax.competitive.kmeans.fitting import fit
from ujax.competitive.kmeans.readouts import match
from ujax.competitive.kmeans.rule import State
from ujax.core import cells, cores, fitting, selection, validation
from ujax.core.selection import Selection
from ujax.core.source import Source
from ujax.core.validation import Data

Method = Literal["elbow", "silhouette", "cv"]

_SILHOUETTE_ROWS = 4096


@fitting.entry(fit, without=("active", "checkpoint"))
def select_k(
    key: Array,
    x: Data,
    ks: Iterable[int],
    *,
    method: Method = "elbow",
    weight: Any = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> Selection[State]:
    """Fit each of ``ks`` and choose one. The curves are ``inertia`` and ``mean_distance``.

    ``method`` is "elbow" (where the drops in inertia shrink most), "silhouette", or "cv" (held-out
    likelihood, the only one that can find a single cluster).
    """
    validation.choice("method", method, Method)
    key, data = validation.key(key), validation.dataset(x, weight=weight, mesh=mesh)
    tried, metric = selection.candidates(ks, data, key), options.get("metric", "euclidean")
    # An elbow shows only between its neighbours.
    beside = {k + step for k in tried for step in (-1, 1, 2)} if method == "elbow" else set()
    fitted = sorted(k for k in {*tried, *beside} if 1 <= k <= len(data))

    def fit_each(rows: Source, ks: list[int]) -> list[State]:
        def masked(k: int) -> State:  # One compile serves many k.
            room = min(max(16, 1 << (k - 1).bit_length()), fitted[-1], len(rows))
            return fit(key, rows, room, active=k, **options)[0]

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "x has fewer distinct rows")
            return cores.results(masked, ks) if rows.mesh is None else list(map(masked, ks))

    states = dict(zip(fitted, fit_each(data, fitted), strict=True))
    inertia, mean_distance = {}, {}
    for k, state in states.items():
        _, squared, share = _assign(state, data)
        inertia[k], mean_distance[k] = share @ squared, share @ np.sqrt(squared) / share.sum()

    few = seeding.as_seen(metric, data.sample(most=_SILHOUETTE_ROWS), 1)
    if method == "elbow":
        scores = [_elbow(inertia, k) for k in tried]
    elif method == "silhouette":
        labels = (match(states[k], few)[0] for k in tried)
        scores = [float(metrics.silhouette(few, each, k=tried[-1])) for each in labels]
    else:
        scores = _cross_validate(fit_each, key, data, tried, _dimension(states[tried[-1]], few))

    best = tried[int(np.argmax(scores))]
    whole = jax.device_get(states[best].replace(header=None))
    state = cells.placed(jax.tree.map(lambda leaf: leaf[:best] if leaf.ndim else leaf, whole))
    curves = {"inertia": inertia, "mean_distance": mean_distance}
    listed = {name: [curve[k] for k in tried] for name, curve in curves.items()}
    return selection.chosen(best, state.replace(header=states[best].header), tried, scores, listed)


def _elbow(inertia: dict[int, float], k: int) -> float:
    """The drop in inertia from the k-th centre, over the larger of the next two drops.

    Two, because one fit that is a little off would make its neighbour look like an elbow.
    """
    if k == 1 or k + 1 not in inertia:
        return 0.0
    later = max(inertia[j] - inertia[j + 1] for j in (k, k + 1) if j + 1 in inertia)
    floor = max(1e-9 * inertia[k - 1], np.finfo(float).tiny)
    return (inertia[k - 1] - inertia[k]) / max(later, floor)


def _cross_validate(
    fit_each: Callable[[Source, list[int]], list[State]],
    key: Array,
    data: Source,
    ks: list[int],
    dimension: float,
) -> list[float]:
    """The mean held-out log-probability of a row together with its cluster.

    Each cluster counts as a round Gaussian. Splitting one narrows it, but costs its rows log 2 to
    say which half they are in, so unlike held-out distortion this score has an optimum.
    """
    totals, mass = np.zeros(len(ks)), 0.0
    for fold in selection.folds(key, data):
        train, test = map(data.subset, fold)
        if len(train) < ks[-1]:
            raise ValueError(
                f"x has too few rows ({len(data)}) to hold a fifth out and still fit k={ks[-1]}. "
                "Lower ks, or use another method."
            )
        for i, (k, state) in enumerate(zip(ks, fit_each(train, ks), strict=True)):
            winner, squared, weight = _assign(state, train)
            weight = weight / weight.mean()
            # One extra, average row a cluster keeps a tiny cluster's variance above 0.
            counts = np.bincount(winner, weight, k) + 1
            pooled = max(np.mean(weight * squared), float(np.finfo(state.dtype).tiny))
            variance = (np.bincount(winner, weight * squared, k) + pooled) / counts / dimension
            constant = np.log(counts / counts.sum()) - dimension / 2 * np.log(2 * np.pi * variance)
            winner, squared, weight = _assign(state, test)
            totals[i] += weight @ (constant[winner] - squared / variance[winner] / 2)
        mass += weight.sum()
    return list(totals / mass)


def _dimension(state: State, data: Source) -> float:
    """How many directions rows spread in about their centres: the participation ratio.

    The number of columns would count constant and repeated ones, and overrate every split.
    """
    data = data.sample(most=1024)
    residuals = np.asarray(data.x, float) - np.asarray(state.prototypes)[_assign(state, data)[0]]
    variances = np.linalg.svdvals(residuals) ** 2
    return float(variances.sum() ** 2 / np.sum(variances**2)) if variances.any() else 1.0


def _assign(state: State, data: Source) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's winner, squared distance and weight, on the host and in float64."""
    winner, squared, counts = (data.joined(np.asarray(part)) for part in match(state, data))
    weight = counts * (1.0 if data.weight is None else data.weight.astype(float))
    return winner, squared.astype(float), weight
