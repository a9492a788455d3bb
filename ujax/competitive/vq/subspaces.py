"""Cut rows into runs of columns. If those cannot all be as wide, the last few end in a zero."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ujax.core.tracing import namespace


def each_subspace(function: Callable[[Array, Any], Any], x: Array, items: Any) -> Any:
    """``function(columns, item)`` for each subspace, where ``items`` are stacked by subspace."""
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


def split(x: Any, subspaces: int) -> list[Any]:
    """Each subspace's columns."""
    xp, width = namespace(x), -(-x.shape[1] // subspaces)
    runs = xp.array_split(xp.asarray(x), subspaces, axis=1)
    return [run if run.shape[1] == width else xp.pad(run, ((0, 0), (0, 1))) for run in runs]


def join(parts: Array, features: int) -> Array:
    """The rows again, from subspaces x rows x width."""
    subspaces, rows, width = parts.shape
    if features == subspaces * width:
        return parts.swapaxes(0, 1).reshape(rows, features)
    full, rest = jnp.split(parts.swapaxes(0, 1), [features - subspaces * (width - 1)], axis=1)
    return jnp.concatenate([full.reshape(rows, -1), rest[:, :, :-1].reshape(rows, -1)], axis=1)
