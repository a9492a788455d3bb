"""Send rows as indices, and rebuild them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.competitive.vq import bitstream
from ujax.competitive.vq.rule import State
from ujax.competitive.vq.subspaces import each_subspace, join
from ujax.core import cells, validation
from ujax.core.readouts import rowwise
from ujax.core.validation import Data
from ujax.numerics.nearest import nearest
from ujax.numerics.tiles import take


@rowwise()
def compress(state: State, x: Data) -> Array:
    """Each row's code in each subspace, rows x subspaces, in the smallest unsigned integer type."""
    indices = each_subspace(lambda *pair: nearest(*pair).index, x, state.codebooks.prototypes)
    return indices.T.astype(np.min_scalar_type(state.k - 1))


def decompress(state: State, indices: Any) -> Array:
    """The rows that ``indices`` stand for."""
    return _decompress(state, _checked(state, indices))


@rowwise()
def encode(state: State, x: Data) -> Array:
    """Each row as it comes out of the codec."""
    return _look_up(state, compress(state, x))


@rowwise()
def distortion(state: State, x: Data) -> Array:
    """Each row's squared error."""
    return jnp.sum((x - encode(state, x)) ** 2, axis=1)


def rate(state: State, rows: int | None = None) -> float:
    """Bits a row: its indices, and with ``rows`` its share of the codebook as well."""
    codebook = state.k * state.features * 8 * state.dtype.itemsize
    shared = 0 if rows is None else codebook / validation.size("rows", rows)
    return state.subspaces * bitstream.bits(state.k) + shared


def to_bytes(state: State, x: Data) -> bytes:
    """The codebook and the rows' packed indices: `rate` bits a row, and a header of 25 bytes."""
    return bitstream.write(np.asarray(state.prototypes), np.asarray(compress(state, x)))


def from_bytes(message: bytes) -> Array:
    """The rows of a message from `to_bytes`."""
    prototypes, indices = bitstream.read(message)
    runs = np.array_split(prototypes, indices.shape[1], axis=1)
    return cells.placed(np.hstack([run[index] for run, index in zip(runs, indices.T, strict=True)]))


def _checked(state: State, indices: Any) -> Any:
    indices = validation.table(indices, "indices")
    if indices.shape[1] != state.subspaces or not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(
            f"indices is {indices.dtype} of shape {indices.shape}, but must be integers of shape "
            f"(rows, {state.subspaces}). Pass what compress returned."
        )
    if isinstance(indices, np.ndarray) and not 0 <= indices.min() <= int(indices.max()) < state.k:
        raise ValueError(f"indices must lie from 0 to {state.k - 1}. Use the state that made them.")
    return indices


@rowwise(width="subspaces")
def _decompress(state: State, indices: Array) -> Array:
    return _look_up(state, indices.astype(jnp.int32))


def _look_up(state: State, indices: Array) -> Array:
    codes = state.codebooks.prototypes.reshape(state.subspaces * state.k, -1)
    parts = take(codes, indices + state.k * jnp.arange(state.subspaces)[None])
    return join(parts.swapaxes(0, 1), state.features)
