"""Scores for a clustering."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import passes, readouts, validation
from ujax.core.batch import Batch, unpack
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import divide, unit_sums
from ujax.numerics.tiles import map_tiles, tile_size, written_out


def silhouette(x: Any, labels: Any, *, weight: Any = None, k: int | None = None) -> Array:
    """Rousseeuw's (1987) mean silhouette, from -1 to 1. Time grows with the square of the rows.

    A row scores (b - a) / max(a, b), where a is its mean distance to the rest of its cluster and b
    that to the nearest other. A row alone in its cluster, or in the only cluster, scores 0. With
    ``k``, the labels must be 0 to k - 1, and may be traced.
    """
    if k is None:
        names, labels = np.unique(np.asarray(labels), return_inverse=True)
        k = len(names)
    elif not validation.is_traced(labels) and not np.isin(labels, np.arange(k)).all():
        raise ValueError(f"labels must be 0 to {k - 1}. For any others, leave k out.")
    data = validation.dataset(x, labels, weight)
    scores = passes.each(_silhouettes, (data.padded(), np.zeros(k, data.dtype)), data)
    return readouts.total(data.joined(scores) / data.mass, data.weight)


@jax.jit
def _silhouettes(among: tuple[Batch, Array], rows: Batch) -> Array:
    """The scores of some ``rows``, among all the rows and as many clusters as there are zeros."""
    (data, zeros), k = among, len(among[1])
    x, labels, weight = unpack(data, data.x.shape[1], zeros.dtype)
    sizes = unit_sums(weight, labels, k)[:, None]

    def score(tile: tuple[Array, Array, Array]) -> Array:
        rows, cluster, own_weight = tile
        distances = jnp.sqrt(_squared_distances(x, rows))
        totals = unit_sums(weight[:, None] * distances, labels, k)
        is_own = jnp.arange(k)[:, None] == cluster[None]
        others = sizes[cluster, 0] - own_weight
        a = divide(jnp.sum(totals, axis=0, where=is_own), others)
        b = jnp.min(divide(totals, sizes), axis=0, where=~is_own & (sizes > 0), initial=jnp.inf)
        return jnp.where((others > 0) & (b < jnp.inf), divide(b - a, jnp.maximum(a, b)), 0)

    return map_tiles(score, unpack(rows, x.shape[1], x.dtype), tile_size(len(x)))


def _squared_distances(x: Array, rows: Array) -> Array:
    """By direct differences, a few columns at a time, with the vector lanes along ``rows``."""
    runs = -(-x.shape[1] // 16)
    padding = (0, 0), (0, -x.shape[1] % runs)
    x, rows = (jnp.pad(a, padding).T.reshape(runs, -1, len(a)) for a in (x, rows))

    def add(total: Array, run: tuple[Array, Array]) -> tuple[Array, None]:
        return sum(((a[:, None] - b[None]) ** 2 for a, b in zip(*run, strict=True)), total), None

    return jax.lax.scan(
        add, jnp.zeros((x.shape[2], rows.shape[2]), x.dtype), written_out((x, rows))
    )[0]


def centroid_index(found: Any, true: Any) -> Array:
    """How many clusters are misplaced (Fränti, Rezaei and Zhao 2014). 0 means all were found.

    Each centre picks its nearest in the other set. The index counts the centres that nobody
    picked, in the direction where there are more.
    """
    found, true = jnp.asarray(found), jnp.asarray(true)

    def orphans(pickers: Array, picked: Array) -> Array:
        return jnp.ones(len(picked), bool).at[nearest(pickers, picked).index].set(False).sum()

    return jnp.maximum(orphans(found, true), orphans(true, found))


def adjusted_rand_index(first: Any, second: Any) -> float:
    """How far two labellings agree on pairs of rows: 1 if wholly, and near 0 by chance.

    Hubert and Arabie (1985). Labels may be of any type, and cannot be traced.
    """
    if np.ndim(first) != 1 or np.shape(first) != np.shape(second):
        raise ValueError(
            f"The labels have shapes {np.shape(first)} and {np.shape(second)}. "
            "Pass two lists with one label a row."
        )
    from scipy import sparse  # Importing it takes a tenth of a second.

    table = sparse.csr_array((np.ones(len(first)), (_codes(first), _codes(second))))
    both, rows, columns, everything = (
        np.sum(counts * (counts - 1) / 2)
        for counts in (table.data, table.sum(1), table.sum(0), table.sum())
    )
    if rows == columns == both:
        return 1.0
    expected = rows * columns / everything
    return float((both - expected) / ((rows + columns) / 2 - expected))


def _codes(labels: Any) -> np.ndarray:
    """Labels as small whole numbers. Those that are so already need no sort."""
    labels = np.asarray(labels)
    if labels.dtype.kind in "iu" and labels.min(initial=0) >= 0 and labels.max(initial=0) < 2**16:
        return labels
    return np.unique(labels, return_inverse=True)[1]
