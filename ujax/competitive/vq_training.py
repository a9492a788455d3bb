"""How a codec's many codebooks are cut, started and trained quickly."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from ujax.competitive import kmeans, seeding
from ujax.competitive.parts import sum_sample
from ujax.core import sampling
from ujax.core.batch import Batch, unpack
from ujax.numerics.nearest import nearest

_ROWS_A_CODE = 256
_SEED_ROWS_A_CODE = 16
_SEED_ROUNDS = 8


@partial(jax.jit, static_argnames="subspaces")
def split(x: Array, subspaces: int) -> Array:
    """Rows as subspaces x rows x width. The narrower subspaces end in a column of zeros."""
    width = -(-x.shape[1] // subspaces)
    narrow = subspaces * width - x.shape[1]
    full, rest = jnp.split(x, [(subspaces - narrow) * width], axis=1)
    rest = jnp.pad(rest.reshape(len(x), narrow, width - 1), ((0, 0), (0, 0), (0, 1)))
    return jnp.concatenate([full.reshape(len(x), -1, width), rest], axis=1).swapaxes(0, 1)


def join(parts: Array, features: int) -> Array:
    """The inverse of `split`."""
    subspaces, rows, width = parts.shape
    full, rest = jnp.split(parts.swapaxes(0, 1), [features - subspaces * (width - 1)], axis=1)
    return jnp.concatenate([full.reshape(rows, -1), rest[:, :, :-1].reshape(rows, -1)], axis=1)


def thinned(key: Array, data: Batch, k: int) -> Batch:
    """As many rows as ``k`` codes need."""
    rows = max(_ROWS_A_CODE * k, 2**16)
    return data if len(data.x) <= rows else Batch(_draw(key, data, rows))


@partial(jax.jit, static_argnames="rows")
def _draw(key: Array, data: Batch, rows: int) -> Array:
    """Rows that need no weights: each is drawn as often as its weight deserves."""
    if data.weight is None:
        return data.x[sampling.permutation(key, len(data.x), rows)]
    return seeding.importance_sample(key, data, jnp.zeros_like(data.weight), rows).x


@partial(jax.jit, static_argnames=("k", "subspaces"))
def seed(key: Array, data: Batch, k: int, subspaces: int) -> Array:
    """k-means++ in a few rounds of many codes each, since k rounds would outlast the training."""
    x = _draw(key, data, min(len(data.x), max(_SEED_ROWS_A_CODE * k, 1024)))
    rounds = min(k, _SEED_ROUNDS)
    keys, at_once = jax.random.split(key, rounds), -(-k // rounds)
    strata = (jnp.arange(at_once)[None] + jax.random.uniform(keys[0], (rounds, 1))) / at_once

    def of_subspace(x: Array) -> Array:
        def add_round(closest: Array, strata: Array) -> tuple[Array, Array]:
            running = jnp.cumsum(jnp.where(jnp.isinf(closest), 1, closest))
            codes = x[jnp.sum(running[None, :-1] <= strata[:, None] * running[-1], axis=1)]
            return jnp.minimum(closest, nearest(x, codes).distance), codes

        codes = lax.scan(add_round, jnp.full(len(x), jnp.inf, x.dtype), strata)[1]
        return codes.reshape(-1, x.shape[1])[:k]

    return lax.map(of_subspace, split(x, subspaces))


class Progress(NamedTuple):
    loss: Array
    change: Array


@struct.dataclass
class Lloyd:
    """A k-means step in each subspace, which gets as far in 7 passes as plain ones do in 25.

    Early steps read a quarter of the rows, whose noise also shakes codes out of poor places. All
    but the last overshoot the mean, since the next step would go on in the same direction.
    """

    steps: Array

    def __call__(self, state: Any, data: Batch) -> tuple[Any, Progress]:
        x, _, weight = unpack(data, state.features, state.dtype)

        def statistics(x: Array, weight: Array) -> Any:
            return lax.map(
                lambda part: kmeans.statistics(part[0], Batch(part[1], None, weight)),
                (state.codebooks, split(x, state.subspaces)),
            )

        early, last = 4 * (state.step + 1) <= 3 * self.steps, state.step + 1 >= self.steps
        parts = min(max(len(x) // max(8 * state.k, 512), 1), 4)
        rows = jnp.where(early, 1, len(x))
        stats = sum_sample(statistics, x, weight, parts=parts, rows=rows, salt=state.step)
        stride = jnp.select([last, early], [1.0, 1.3], 1.7).astype(x.dtype)
        # A sample may miss a small cluster by chance, which must not cost it its code.
        count = jnp.where(early & (stats.count == 0) & (state.step > 0), 1e-30, stats.count)
        stats = stats._replace(count=count, deviation=stride * stats.deviation)
        codebooks, infos = jax.vmap(kmeans.apply)(state.codebooks, stats)
        change = jnp.where(early, 1, infos.change.max())
        return state.replace(codebooks=codebooks), Progress(infos.loss.sum(), change)


def revived(codebooks: Array, x: Array, winners: np.ndarray, dead: np.ndarray) -> Array | None:
    """Dead codes put on the farthest row of each of the worst cells, or None if none can move."""
    codes = np.array(codebooks)
    edges = np.array_split(np.arange(x.shape[1]), len(codes))
    moved = False
    for part in np.flatnonzero(dead.any(axis=1)):
        rows = np.asarray(x)[:, edges[part][0] : edges[part][-1] + 1]
        own, winner = codes[part, :, : rows.shape[1]], winners[part]
        error = np.sum((rows - own[winner]) ** 2, axis=1)
        # XLA flushes tiny squares to 0, so a row this near its code could not be won from it.
        apart = np.flatnonzero(error > np.finfo(error.dtype).tiny * 1e4)
        order = apart[np.argsort(-error[apart])]
        farthest = order[np.sort(np.unique(winner[order], return_index=True)[1])]
        movers = np.flatnonzero(dead[part])[: len(farthest)]
        codes[part, movers] = 0
        own[movers] = rows[farthest[: len(movers)]]
        moved |= len(movers) > 0
    return jax.device_put(codes) if moved else None
