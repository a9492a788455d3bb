"""Cut data that the device does not hold into pieces for the loops: `Rows`, or an iterable.

A feed gives ``chunks`` for a full-batch step, which cover this host's rows in any order, and
``steps`` for an epoch, which are batches stacked along a first axis.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from ujax.core import limits, rounds, sampling, sharding, validation
from ujax.core.batch import Batch
from ujax.core.rows import Rows, is_large_file
from ujax.core.schedules import as_pytree

PIECE_CELLS = 2**23
_PIECE_WORK = 2**33  # Rows times the size of the state: a second or so, after which Ctrl-C acts.
_PIECE_STEPS = 2**16
_BLOCK_BYTES = 2**16  # A read from the disk is worth at least this much.
_FEWEST_BLOCKS = 512  # In a piece, so that it mixes rows from all over a sorted file.
_HEAD_ROWS = 256


def piece_rows(state: Any, features: int) -> int:
    """How many rows to hand to the device at once."""
    return max(min(PIECE_CELLS // features, _PIECE_WORK // _size(state)), 256)


def is_long(state: Any, rows: int, batch_size: int) -> bool:
    """Whether an epoch could keep a CPU busy for many seconds."""
    is_heavy = rows * _size(state) > 8 * _PIECE_WORK or rows // batch_size > 16 * _PIECE_STEPS
    return is_heavy and batch_size < rows and jax.default_backend() == "cpu"


def is_iterable(data: Any) -> bool:
    """Whether ``data`` is an iterable of batches, or a function that returns one, and not rows."""
    if isinstance(data, list | tuple):
        return bool(data) and (isinstance(data[0], Batch) or getattr(data[0], "ndim", 0) == 2)
    is_rows = hasattr(data, "shape") or isinstance(data, range | str | bytes | dict)
    return not is_rows and (callable(data) or hasattr(data, "__iter__"))


class Table:
    """The feed of a `dataset`."""

    def __init__(self, data: Batch, bare: bool):
        self.data, self.bare = data, bare
        self.rows: Rows = data.x
        if not isinstance(data.x, Rows):
            self.rows = Rows(np.asarray(data.x), cast=data.x.dtype, missing=True)
        self.mesh, self.length = self.rows.mesh, len(self.rows)
        self.head = validation.part(data, np.linspace(0, self.length - 1, _HEAD_ROWS, dtype=int))
        self.beside = Batch(None, *jax.device_get((data.y, data.weight)))
        self._on_disk, self._checked = is_large_file(self.rows.held), False
        self._placed: list[Batch] = []

    def whole(self) -> Batch:
        """All the rows as one step."""
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], validation.in_memory(self.data))

    def chunks(self, size: int, place: Callable[[Batch], Batch]) -> Iterator[Batch]:
        if self._placed:
            yield from self._placed
            return
        # A multiple of 64 rows keeps a file's alignment, so a CPU computes on it with no copy.
        size, placed = -(-size // 64) * 64, []
        for first in range(0, self.rows.own, size):
            x = self.rows.read(first, first + size, check=not self._checked)
            at = slice(self.rows.before + first, self.rows.before + first + len(x))
            chunk = place(self._with_rest(x, at))
            if not self._on_disk:
                placed.append(chunk)
            yield chunk
        self._placed, self._checked = placed, True

    def steps(self, key: Array, sampler: Any, batch_size: int, size: int) -> Iterator[Batch]:
        batch_size = min(batch_size, self.length)
        cells = batch_size * self.rows.shape[1]
        limits.check(f"A batch of {batch_size:,} rows", cells, self.rows.dtype, copies=2)
        count = min(max(size // batch_size, 1), _PIECE_STEPS)
        for indices, weight in self._draws(key, sampler, batch_size, count):
            x = self.rows.take(indices.ravel()).reshape(*indices.shape, -1)
            yield rounds.reweighted(self._with_rest(x, indices), weight)

    def _with_rest(self, x: np.ndarray, at: Any) -> Batch:
        return jax.tree.map(lambda leaf: leaf[at], self.beside).replace(x=x)

    def _draws(self, key: Array, sampler: Any, batch_size: int, count: int) -> Iterator[Any]:
        """The indices and weights of ``count`` steps at a time."""
        n, size = self.length, count * batch_size
        if sampler not in (sampling.shuffled, sampling.in_order):
            indices, weight = self._sampled(key, sampler, batch_size)
            indices = np.clip(indices, 0, n - 1)
            for at in (slice(first, first + count) for first in range(0, len(indices), count)):
                yield indices[at], None if weight is None else weight[at]
            return

        # All the hosts must agree on the order, and they may differ in what they have on disk.
        any_on_disk = sharding.each_host(np.array([self._on_disk]), self.mesh).any()
        orders: Iterator[np.ndarray]
        if sampler is sampling.in_order:
            orders = (np.arange(first, min(first + size, n)) for first in range(0, n, size))
        elif any_on_disk:
            row_bytes = self.rows.shape[1] * self.rows.dtype.itemsize
            block = max(min(_BLOCK_BYTES // row_bytes, size // _FEWEST_BLOCKS), 1)
            orders = _shuffled_blocks(key, n, block, size)
        else:
            shuffled = self._sampled(key, sampler, batch_size)[0].ravel()[:n]
            orders = iter(np.split(shuffled, range(size, n, size)))
        for order in orders:
            most, short = np.split(order, [len(order) // batch_size * batch_size])
            if len(most):
                yield most.reshape(-1, batch_size), None
            if len(short) and self.bare:
                yield short[None], None
            elif len(short):
                padded = np.pad(short, (0, batch_size - len(short)), mode="edge")
                yield padded[None], np.arange(batch_size)[None] < len(short)

    def _sampled(self, key: Array, sampler: Any, batch_size: int) -> Any:
        x = self.data.x
        data = self.data.replace(x=None) if isinstance(x, Rows) else self.data
        draws = _sample(as_pytree(sampler), key, data, batch_size, x.shape, x.dtype)
        return jax.device_get(draws)


class Batches:
    """The feed of an iterable of batches. ``check`` makes a `dataset` of each."""

    length = 0  # Unknown.

    def __init__(self, source: Any, passes: int, check: Callable[[Any], Batch], mesh: Any):
        self.mesh = None if mesh is None else sharding.flat(mesh)
        self._source, self._check = source, check
        self._begun: Iterator[Any] | None = iter(source() if callable(source) else source)
        if self._begun is source and passes > 1:
            raise ValueError(
                "data is an iterator, which gives its batches only once, but the loop makes "
                "several passes. Pass a list, or a function that returns a new iterator."
            )
        first = next(self._begun, None)
        if first is None:
            raise ValueError("data holds no batches. Pass at least one.")
        self._begun = itertools.chain([first], self._begun)
        self.bare, self.head = not isinstance(first, Batch), self._dataset(0, first)

    def whole(self) -> Batch:
        raise ValueError(
            "Only a batch rule, made by ujax.batch_update, can take a full-batch step on an "
            "iterable. Use ujax.train, or pass an array."
        )

    def chunks(self, size: int, place: Callable[[Batch], Batch]) -> Iterator[Batch]:
        return (place(self._usual_length(batch)) for batch in self._pass())

    def steps(self, key: Array, sampler: Any, batch_size: int | None, size: int) -> Iterator[Batch]:
        if len(sharding.hosts(self.mesh)) > 1:
            raise ValueError("On several hosts train needs each one's rows as an array or memmap.")
        for i, batch in enumerate(self._pass()):
            if batch_size is None:
                batch = batch if self.bare else self._usual_length(batch)
                yield jax.tree.map(lambda leaf: leaf[None], batch)
            else:
                bare = self.bare and sampler in (sampling.shuffled, sampling.in_order)
                order = jax.random.fold_in(key, i)
                yield from Table(batch, bare).steps(order, sampler, batch_size, size)

    def _pass(self) -> Iterator[Batch]:
        items, self._begun, seen = self._begun, None, 0
        if items is None:
            items = iter(self._source() if callable(self._source) else self._source)
        for seen, item in enumerate(items, 1):
            is_padding = isinstance(item, Batch) and np.all(np.equal(item.weight, 0))
            if not is_padding:
                yield jax.device_get(self._dataset(seen - 1, item))
        if not seen:
            raise ValueError(
                "data gave no batches on a later pass. It must start afresh each time."
            )

    def _dataset(self, index: int, item: Any) -> Batch:
        try:
            x = item.x if isinstance(item, Batch) else item
            if isinstance(item, tuple) or np.ndim(x) != 2:
                raise ValueError("it must be a 2-D array of rows, or a ujax.Batch(x, y, weight).")
            return validation.in_memory(self._check(item))
        except ValueError as error:
            raise ValueError(f"In batch {index} of data, {error}") from None

    def _usual_length(self, batch: Batch) -> Batch:
        """Padded to the first batch's length times a power of two, so that few shapes compile."""
        usual = len(self.head.x)
        return padded(batch, int(np.ceil(usual * 2 ** np.ceil(np.log2(len(batch.x) / usual)))))


def padded(batch: Batch, rows: int) -> Batch:
    """The batch, with rows of weight 0 added to make ``rows``."""
    given = len(batch.x)
    if given == rows:
        return batch
    index = np.minimum(np.arange(rows), given - 1)
    return rounds.reweighted(jax.tree.map(lambda leaf: leaf[index], batch), np.arange(rows) < given)


@partial(jax.jit, static_argnames=("batch_size", "shape", "dtype"))
def _sample(sampler: Any, key: Array, data: Batch, batch_size: int, shape: Any, dtype: Any) -> Any:
    x = jax.ShapeDtypeStruct(shape, dtype) if data.x is None else data.x
    return sampler(key, data.replace(x=x), batch_size)


def _shuffled_blocks(key: Array, n: int, block: int, size: int) -> Iterator[np.ndarray]:
    """Every row once, ``size`` at a time: runs of ``block`` rows from all over, then mixed."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    offset, starts = rng.integers(n), block * np.append(rng.permutation(n // block), n // block)
    for first in range(0, n, size):
        which, within = np.divmod(first + rng.permutation(min(size, n - first)), block)
        yield (offset + starts[which] + within) % n


def _size(state: Any) -> int:
    return max(sum(np.size(leaf) for leaf in jax.tree.leaves(state)), 1)
