"""One pass over all the rows of a source: a sum, or a result for each row.

A traced pass is one call on all the rows. Any other cuts them into blocks of one length, which
depends on the data and the state alone, and gives the blocks to the cores and devices in turn.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ujax.core import cells, cores, limits, sharding
from ujax.core.batch import Batch, Statistics, usual_length
from ujax.core.source import Source
from ujax.core.tracing import as_pytree, is_traced

BLOCK_CELLS = 2**21
BLOCK_NANOSECONDS = 4e5  # A block should take at least so long, to outweigh the cost of a call.
_MOST_BLOCKS = 32  # Enough to share out evenly. More are made only to bound their size.


def row_nanoseconds(state: Any, features: int) -> float:
    """A rough guess at what a row costs a core."""
    size = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(state))
    return 4 + features + size / 64


def block_length(state: Any, rows: int, features: int) -> int:
    """The length of the blocks. If it is at least ``rows``, they are not worth sharing out."""
    cost, cells = row_nanoseconds(state, features), BLOCK_CELLS
    if jax.default_backend() != "cpu":
        cost, cells = cost / 256, cells * 32
    longest = (
        1 << int(max(min(cells / features, 256 * BLOCK_NANOSECONDS / cost), 256)).bit_length() - 1
    )
    work = rows * cost / BLOCK_NANOSECONDS
    count = 1 if work <= 2 else 1 << int(min(max(work / 3, 2), _MOST_BLOCKS)).bit_length() - 1
    return min(usual_length(-(-rows // count)), longest)


class Blocks:
    """A source cut into blocks. Unless it is streamed, those that are read twice are kept."""

    def __init__(self, data: Source, state: Any):
        self.data, self.mesh = data, data.mesh
        self.devices = [None] if data.mesh is None else data.mesh.local_devices
        self.length = block_length(state, len(data), data.features)
        if data.mesh is not None:
            self.length = min(self.length, usual_length(-(-len(data) // data.mesh.size)))
        self._threads: dict[Any, int | None] = {}
        self._is_streamed = data.is_streamed
        self._read: dict[int, Batch | None] = {}

    def __len__(self) -> int:
        return -(-self.data.own // self.length)

    def __getitem__(self, place: int) -> Batch:
        if (block := self._read.get(place)) is not None:
            return block
        first = place * self.length
        if self.data.has_nan is None and place not in self._read:
            self.data.check(first, first + self.length)
        block = self.data.block(first, self.length)
        if (device := self.devices[place % len(self.devices)]) or jax.default_backend() != "cpu":
            block = jax.device_put(block, device)
        self._read[place] = block if place in self._read and not self._is_streamed else None
        return block

    def total(self, statistics: Statistics, state: Any) -> Any:
        """``statistics(state, batch)`` of all the rows, on all the hosts."""
        kind = jax.tree.structure(as_pytree(statistics))
        if len(self) > 1 and kind not in self._threads:
            self._threads[kind] = threads_for(statistics, state, self.data.example(self.length))
        threads = self._threads.get(kind)
        return add_up(statistics, state, [self], self.mesh, self.data.example, threads)


def threads_for(function: Callable[[Any, Batch], Any], state: Any, block: Batch) -> int | None:
    """`cores.threads_for` a pass of ``function`` over such blocks."""
    return cores.threads_for(_call, as_pytree(function), state, block)


def add_up(
    statistics: Statistics,
    state: Any,
    waves: Iterable[Blocks | Sequence[Batch]],
    mesh: Mesh | None,
    example: Callable[[], Batch],
    threads: int | None = None,
) -> Any:
    """The sum over some waves of blocks, and over the hosts."""
    statistics, devices = as_pytree(statistics), [None] if mesh is None else mesh.local_devices
    copies = [state if device is None else jax.device_put(state, device) for device in devices]

    def of_block(wave: Any, place: int) -> Any:
        return _call(statistics, copies[place % len(copies)], wave[place])

    threads = 2 * len(devices) if jax.default_backend() != "cpu" else threads
    own = add_in_order(((partial(of_block, wave), len(wave)) for wave in waves), threads)
    if own is None:  # All of this host's rows have weight 0.
        shapes = jax.eval_shape(statistics, state, example())
        own = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return sharding.total(own, mesh)


def add_in_order(
    waves: Iterable[tuple[Callable[[int], Any], int]], threads: int | None = None
) -> Any:
    """For each ``function`` and ``count``, the sum of ``function(0)``, ``function(1)`` and so on.

    The cores share the calls, and their results are added in order and in float64.
    """
    sums: list[np.ndarray] = []
    like: list[Any] = []

    def add(part: Any) -> None:
        leaves = jax.tree.leaves(part)
        if not like:
            like.append(part)
            sums.extend(np.zeros(leaf.shape, np.result_type(leaf, np.int64)) for leaf in leaves)
        for whole, leaf in zip(sums, leaves, strict=True):
            whole += leaf

    def fetched(function: Callable[[int], Any], place: int) -> Any:
        return jax.tree.map(np.asarray, function(place))

    for function, count in waves:
        cores.share(partial(fetched, function), range(count), add, threads)
    wide = iter(sums)
    return jax.tree.map(lambda leaf: next(wide).astype(leaf.dtype), like[0]) if like else None


def total(statistics: Statistics, state: Any, data: Source) -> Any:
    """``statistics(state, batch)`` of all the rows: a weighted sum, as NumPy arrays or tracers.

    So that it compiles once, ``statistics`` must be a lasting function or a pytree, not a closure.
    """
    if is_traced(statistics, state, data):
        return statistics(state, data.whole())
    return Blocks(data, state).total(statistics, state)


def each(function: Callable[[Any, Batch], Any], state: Any, data: Source) -> Any:
    """``function(state, batch)``, which has an entry a row, for this host's rows.

    The results are NumPy arrays or tracers. ``function`` must be lasting, as for `total`.
    """
    if is_traced(function, state, data):
        return function(state, data.whole())
    function, length = as_pytree(function), block_length(state, data.own, data.features)

    def of_block(first: int) -> Any:
        if data.has_nan is None:
            data.check(first, first + length)
        return _call(function, state, data.block(first, length))

    threads = threads_for(function, state, data.example(length)) if data.own > length else 1
    return in_blocks(of_block, data.own, length, "The result", threads)


def in_blocks(
    of_block: Callable[[int], Any], rows: int, length: int, what: str, threads: int | None
) -> Any:
    """The results of ``of_block(first)`` for every ``length`` rows, joined as NumPy arrays."""
    wholes: dict[str, Any] = {}

    def blank(leaves: list[Any]) -> list[np.ndarray]:
        size = sum(leaf.nbytes for leaf in leaves) // length * rows
        limits.check(f"{what} on {rows:,} rows", size, np.uint8)
        return [cells.aligned((rows, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]

    def fill(first: int) -> None:
        leaves, wholes["tree"] = jax.tree.flatten(of_block(first))
        # The first core to get here decides where all of them write.
        arrays = wholes.get("arrays") or wholes.setdefault("arrays", blank(leaves))
        for whole, leaf in zip(arrays, leaves, strict=True):
            whole[first : first + length] = np.asarray(leaf)[: rows - first]

    cores.share(fill, range(0, rows, length), threads=threads)
    return jax.tree.unflatten(wholes["tree"], wholes["arrays"])


@cores.program
def _call(function: Any, state: Any, block: Batch) -> Any:
    return function(state, block)
