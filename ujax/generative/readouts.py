"""Run a generative model on rows of any number, with or without noise."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from ujax import networks
from ujax.core import cells, limits, passes, sharding, validation
from ujax.core.batch import Batch, check_width
from ujax.core.model import Model
from ujax.core.readouts import Function, rowwise
from ujax.core.source import Source
from ujax.core.struct import Struct
from ujax.core.tracing import as_pytree, namespace
from ujax.core.validation import Data
from ujax.generative.likelihoods import broadcasting


def readout(function: Function, width: str = "features") -> Function:
    """`rowwise`, for a function that calls NumPyro."""
    return rowwise(width=width, most_rows=networks.CACHED_ROWS)(broadcasting()(function))


def rows_for(state: Model, x: Data) -> Source:
    """Every row of ``x``, checked as a `readout` checks them."""
    data = validation.dataset(x.x if isinstance(x, Batch) else x, like=state)
    check_width((len(data), data.features), state.features)
    state.check_rows(data.held if data.kept is None else data.x)
    return data


def blank_rows(state: Model, n: int, fill: Any = 0) -> Source:
    """``n`` rows of one cell, which stand for the rows of a sample."""
    n = validation.size("n", n)
    limits.check(f"A sample of {n:,} rows", n * state.features, state.dtype)
    column = namespace(fill).broadcast_to(fill, (n,)).astype(state.dtype)
    return Source(column[:, None], dtype=state.dtype, has_nan=False)


def drawn(function: Callable[..., Any], state: Any, key: Array, data: Source) -> Any:
    """``function(state, key, x)`` with a key for each row, so that blocks share no noise."""
    numbered = data.replace(y=np.arange(len(data), dtype=np.int32), weight=None)
    with sharding.outside_set_mesh():
        keyed = _Keyed(as_pytree(function), validation.key(key))
        return cells.placed(passes.each(keyed, state, numbered))


class _Keyed(Struct):
    function: Callable[..., Any]
    key: Array

    @jax.jit
    @broadcasting()
    def __call__(self, state: Any, block: Batch) -> Any:
        def of_row(x: Array, number: Array) -> Any:
            result = self.function(state, jax.random.fold_in(self.key, number), x[None])
            return jax.tree.map(lambda leaf: leaf[0], result)

        return jax.vmap(of_row)(block.x, block.y)
