"""How a codec's many codebooks are cut, started and trained quickly."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.competitive import kmeans, seeding
from ujax.competitive.parts import sum_sample
from ujax.core import sampling, validation
from ujax.core.batch import Batch, unpack
from ujax.core.struct import Struct
from ujax.numerics import noise
from ujax.numerics.nearest import nearest

_ROWS_A_CODE = 256
_SEED_ROWS_A_CODE = 16
_SEED_ROUNDS = 8


def each_subspace(function: Callable[[Array, Any], Any], x: Array, items: Any) -> Any:
    """``function(columns, item)`` for each subspace, where ``items`` are stacked by subspace.

    When the subspaces do not divide the columns, the last few end in a column of zeros.
    """
    subspaces = len(jax.tree.leaves(items)[0])
    width = -(-x.shape[1] // subspaces)
    wide = x.shape[1] - subspaces * (width - 1)
    x = x if wide == subspaces else jnp.pad(x, ((0, 0), (0, 1)))

    def call(i: Array, item: Any) -> Any:
        columns = lax.dynamic_slice_in_dim(x, i * (width - 1) + jnp.minimum(i, wide), width, 1)
        if wide < subspaces:
            columns = jnp.where((i < wide) | (jnp.arange(width)[None] < width - 1), columns, 0)
        return function(columns, item)

    return lax.map(lambda pair: call(*pair), (jnp.arange(subspaces), items))


@partial(jax.jit, static_argnames="subspaces")
def split(x: Array, subspaces: int) -> Array:
    """Rows as subspaces x rows x width."""
    return each_subspace(lambda columns, _: columns, x, jnp.arange(subspaces))


def join(parts: Array, features: int) -> Array:
    """The inverse of `split`."""
    subspaces, rows, width = parts.shape
    if features == subspaces * width:
        return parts.swapaxes(0, 1).reshape(rows, features)
    full, rest = jnp.split(parts.swapaxes(0, 1), [features - subspaces * (width - 1)], axis=1)
    return jnp.concatenate([full.reshape(rows, -1), rest[:, :, :-1].reshape(rows, -1)], axis=1)


def thinned(key: Array, data: Batch, k: int) -> Batch:
    """As many rows as ``k`` codes need."""
    rows = max(_ROWS_A_CODE * k, 2**16)
    data = validation.sample(data, least=rows)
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
    at_once = -(-k // rounds)
    strata = (jnp.arange(at_once)[None] + noise.uniform((rounds, 1), noise.seed(key))) / at_once

    def of_subspace(x: Array, _: Array) -> Array:
        def add_round(closest: Array, strata: Array) -> tuple[Array, Array]:
            running = jnp.cumsum(jnp.where(jnp.isinf(closest), 1, closest))
            codes = x[jnp.sum(running[None, :-1] <= strata[:, None] * running[-1], axis=1)]
            return jnp.minimum(closest, nearest(x, codes).distance), codes

        codes = lax.scan(add_round, jnp.full(len(x), jnp.inf, x.dtype), strata)[1]
        return codes.reshape(-1, x.shape[1])[:k]

    return each_subspace(of_subspace, x, jnp.arange(subspaces))


class Progress(NamedTuple):
    loss: Array
    change: Array
    empty: Array  # How many codes had no rows, in each subspace.


def parts(rows: int, k: int) -> int:
    """How many parts the rows make, if each is to give every code some ten of them."""
    return min(max(rows // max(10 * k, 512), 1), 8)


class Lloyd(Struct):
    """A k-means step in each subspace, which gets as far in 5 passes as plain ones do in 25.

    All ``steps`` but the last read one part of the rows, whose noise shakes codes out of poor
    places. Their stride falls from overshooting the mean to stopping short, which calms the noise.
    """

    steps: Array

    def __call__(self, state: Any, data: Batch) -> tuple[Any, Progress]:
        x, _, weight = unpack(data, state.features, state.dtype)

        def statistics(x: Array, weight: Array) -> Any:
            return each_subspace(
                lambda columns, codebook: kmeans.statistics(codebook, Batch(columns, None, weight)),
                x,
                state.codebooks,
            )

        early, count = state.step + 1 < self.steps, parts(len(x), state.k)
        rows = jnp.where(early, 1, len(x))
        stats = sum_sample(statistics, x, weight, parts=count, rows=rows, step=state.step)
        falling = 1.5 - state.step / self.steps * (1 if count > 1 else 0.5)
        stride = jnp.where(early, falling, 1).astype(x.dtype)
        stats = stats._replace(deviation=stride * stats.deviation)
        if count > 1:
            # A part may miss a small cluster by chance, which must not cost it its code.
            spared = early & (state.step > 0) & (stats.count == 0)
            stats = stats._replace(count=jnp.where(spared, 1e-30, stats.count))
        codebooks, infos = jax.vmap(kmeans.apply)(state.codebooks, stats)
        change = jnp.where(early, 1, infos.change.max())
        progress = Progress(infos.loss.sum(), change, infos.empty)
        return state.replace(codebooks=codebooks), progress


def revived(codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, bool]:
    """One subspace's codes, the dead ones put on the farthest rows of the worst cells.

    Also returns whether some are left over, for want of distinct rows.
    """
    codes = codes.copy()
    while True:  # Each round lowers the distortion, so this ends.
        winner, error = map(np.asarray, nearest(rows, codes)[:2])
        dead = np.flatnonzero(np.bincount(winner, minlength=len(codes)) == 0)
        # A code this near to another could not win a row from it.
        apart = np.flatnonzero(error > np.finfo(error.dtype).tiny * 1e4)
        if len(dead) == 0 or len(apart) == 0:
            return codes, len(dead) > 0
        order = apart[np.argsort(-error[apart])]
        farthest = order[np.sort(np.unique(winner[order], return_index=True)[1])][: len(dead)]
        codes[dead[: len(farthest)]] = rows[farthest]
