"""Choose the number of clusters."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array

from ujax import metrics
from ujax.competitive import seeding
from ujax.core import validation
from ujax.core.batch import Batch
from ujax.core.sampling import FOLDS, folds, permutation
from ujax.numerics.nearest import nearest

Method = Literal["elbow", "silhouette", "cv"]
Fit = Callable[[Batch, int], Any]

_SILHOUETTE_ROWS = 4096


class Selection(NamedTuple):
    """The chosen ``k`` and its ``state``, then curves with an entry for each of ``ks``."""

    k: int
    state: Any
    ks: np.ndarray
    scores: np.ndarray  # Higher is better.
    inertia: np.ndarray
    mean_distance: np.ndarray  # From a row to its centre.


def select_k(
    fit: Callable[..., Any], key: Array, data: Batch, ks: Iterable[int], method: Method
) -> Selection:
    """Score each k, where ``fit(data, k, active)`` gives a state."""
    validation.choice("method", method, Method)
    tried = sorted({validation.size("Each of ks", k) for k in ks}) if np.iterable(ks) else []
    if not tried:
        raise ValueError("ks must list the numbers of clusters to try, such as range(1, 21).")
    n = len(data.x)
    seeding.check_enough_rows(tried[-1], n)
    # An elbow shows only between its neighbours.
    beside = {k + step for k in tried for step in (-1, 1, 2)} if method == "elbow" else set()
    fitted = sorted(k for k in {*tried, *beside} if 1 <= k <= n)

    def masked(data: Batch, k: int) -> Any:  # One compile serves every k.
        return fit(data, fitted[-1], k)

    states = {k: masked(data, k) for k in fitted}
    inertia, mean_distance = {}, {}
    for k, state in states.items():
        _, squared, weight = _assign(state, data)
        inertia[k], mean_distance[k] = weight @ squared, weight @ np.sqrt(squared) / weight.sum()

    if method == "elbow":
        scores = [_elbow(inertia, k) for k in tried]
    elif method == "silhouette":
        rows = _sample(key, data, _SILHOUETTE_ROWS)
        scores = [_silhouette(states[k], rows) for k in tried]
    else:
        scores = _cross_validate(masked, key, data, tried, _dimension(states[tried[-1]], key, data))

    best = tried[int(np.argmax(scores))]
    state = jax.tree.map(lambda leaf: leaf[:best] if leaf.ndim else leaf, states[best])
    curves = tried, scores, [inertia[k] for k in tried], [mean_distance[k] for k in tried]
    return Selection(best, state, *map(np.array, curves))


def _elbow(inertia: dict[int, float], k: int) -> float:
    """The drop in inertia from the k-th centre, over the larger of the next two drops.

    Two, because one fit that is a little off would make its neighbour look like an elbow.
    """
    if k == 1 or k + 1 not in inertia:
        return 0.0
    later = max(inertia[j] - inertia[j + 1] for j in (k, k + 1) if j + 1 in inertia)
    floor = max(1e-9 * inertia[k - 1], np.finfo(float).tiny)
    return (inertia[k - 1] - inertia[k]) / max(later, floor)


def _silhouette(state: Any, data: Batch) -> float:
    labels, k = _assign(state, data)[0], len(state.prototypes)
    return float(metrics.silhouette(data.x, labels, weight=data.weight, k=k))


def _cross_validate(
    fit: Fit, key: Array, data: Batch, ks: list[int], dimension: float
) -> list[float]:
    """The mean held-out log-probability of a row together with its cluster.

    Each cluster counts as a round Gaussian. Splitting one narrows it, but costs its rows log 2 to
    say which half they are in, so unlike held-out distortion this score has an optimum.
    """
    n = len(data.x)
    if n < FOLDS or n * (FOLDS - 1) // FOLDS < ks[-1]:
        raise ValueError(
            f"x has too few rows ({n}) to hold a fifth out and still fit k={ks[-1]}. "
            "Lower ks, or use another method."
        )
    totals, mass = np.zeros(len(ks)), 0.0
    for fold in folds(key, n):
        train, test = (validation.part(data, rows) for rows in fold)
        for i, k in enumerate(ks):
            state = fit(train, k)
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


def _dimension(state: Any, key: Array, data: Batch) -> float:
    """How many directions rows spread in about their centres: the participation ratio.

    The number of columns would count constant and repeated ones, and overrate every split.
    """
    data = _sample(key, data, 1024)
    residuals = np.asarray(data.x, float) - np.asarray(state.prototypes)[_assign(state, data)[0]]
    variances = np.linalg.svdvals(residuals) ** 2
    return float(variances.sum() ** 2 / np.sum(variances**2)) if variances.any() else 1.0


def _assign(state: Any, data: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's winner, squared distance and weight, on the host and in float64."""
    found = nearest(data.x, state.prototypes, state.competing)
    weight = np.ones(len(data.x)) if data.weight is None else np.asarray(data.weight, float)
    return np.asarray(found.index), np.asarray(found.distance, float), weight


def _sample(key: Array, data: Batch, most: int) -> Batch:
    return validation.part(data, np.asarray(permutation(key, len(data.x), min(len(data.x), most))))
