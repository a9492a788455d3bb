"""Merge a map's units into a few clusters, which FlowSOM calls metaclusters."""

import numpy as np
from jax import Array

from ujax.competitive.som.readouts import as_nearest, rows_for
from ujax.competitive.som.rule import State, statistics
from ujax.core import limits, passes, validation
from ujax.core.tracing import NotTraceable, is_traced
from ujax.core.validation import Data


def metaclusters(state: State, x: Data, k: int) -> Array:
    """Each unit's cluster among ``k``, numbered from the largest down.

    The units are merged by average linkage, each standing at the mean of the rows that it wins and
    counting once for each of them. A unit with no rows joins the nearest prototype that has some,
    so ``metaclusters(...).ravel()[predict(state, new)]`` clusters any row.
    """
    if is_traced(state, x):
        raise NotTraceable("metaclusters cannot be traced. Use ujax.sweep in place of jit or vmap.")
    k, won = validation.size("k", k), passes.total(statistics, state, rows_for(state, x))
    hits = won.count.max(1).astype(float)
    used = np.flatnonzero(hits)
    if k > len(used):
        raise ValueError(
            f"k is {k}, but only {len(used)} units win a row. Lower k, or grow the map."
        )
    limits.check(f"Merging {len(used):,} units", len(used) ** 2, np.float64, copies=2)
    # Prototypes are drawn toward their neighbours, most of all those of a small cluster.
    means = np.asarray(state.prototypes, float) + won.deviation / np.where(won.count, won.count, 1)

    cluster = np.arange(len(used))
    for _, kept, gone in sorted(average_linkage(means[used], hits[used]))[: len(used) - k]:
        cluster[cluster == cluster[gone]] = cluster[kept]
    by_size = np.argsort(-np.bincount(cluster, hits[used]), kind="stable")
    labels = np.zeros(len(hits), int)
    labels[used] = np.argsort(by_size)[cluster]
    return as_nearest(state, labels, hits > 0)


def average_linkage(points: np.ndarray, weight: np.ndarray) -> list[tuple[float, int, int]]:
    """Each merge's height and a point of either side, by the nearest-neighbour chain."""
    from scipy.spatial.distance import pdist, squareform  # Slow to import, and seldom needed.

    apart = squareform(pdist(points))
    np.fill_diagonal(apart, np.inf)
    weight, chain = weight.copy(), [0]
    merges: list[tuple[float, int, int]] = []
    while len(merges) < len(points) - 1:
        chain = chain or [0]
        last, nearest = chain[-1], int(apart[chain[-1]].argmin())
        if len(chain) == 1 or apart[last, nearest] < apart[last, chain[-2]]:
            chain.append(nearest)
            continue
        kept, gone = pair = sorted((chain.pop(), chain.pop()))
        merges.append((float(apart[kept, gone]), kept, gone))
        apart[kept] = apart[:, kept] = np.average(apart[pair], 0, weight[pair])
        apart[gone] = apart[:, gone] = np.inf
        weight[kept] += weight[gone]
    return merges
