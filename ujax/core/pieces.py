"""An epoch piece by piece, for rows that one program does not hold.

A piece is a run of mini-batches. The host gathers one while the device learns from the last.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from ujax.core import cells, limits, passes, rounds, sampling, sharding
from ujax.core.batch import Batch, Update, padded, usual_length
from ujax.core.source import Source
from ujax.core.streams import Stream
from ujax.core.tracing import as_pytree

PIECE_CELLS = 2**23
PIECE_NANOSECONDS = 1e9  # Ctrl-C acts between pieces.
_PIECE_STEPS = 2**16
_RUN_BYTES = 2**16  # A read from the disk is worth at least this much.
_FEWEST_RUNS = 512  # In a piece, so that it mixes rows from all over a sorted file.

Piece = tuple[Batch, int]  # Batches stacked along a first axis, and how many of them are real.


def piece_rows(state: Any, features: int) -> int:
    """The most rows to hand to one program."""
    in_time = int(PIECE_NANOSECONDS / passes.row_nanoseconds(state, features))
    return max(min(PIECE_CELLS // features, in_time), 256)


def epoch(
    update: Update,
    data: Source | Stream,
    key: Array,
    sampler: Any,
    batch_size: int | None,
    bare: bool,
    state: Any,
    last_loss: Any,
    done: Any,
) -> rounds.Round:
    """One epoch. With no ``batch_size``, each batch of a stream is a step."""
    key = jax.random.fold_in(key, done)

    def of_stream() -> Iterator[Piece]:
        assert isinstance(data, Stream)
        if len(sharding.hosts(data.mesh)) > 1:
            raise ValueError("On several hosts train needs each one's rows as an array or memmap.")
        for i, source in enumerate(data):
            if batch_size is None:
                yield one_step(source.padded(len(source)) if bare else data.padded(source))
            else:
                yield from _cut(
                    source, jax.random.fold_in(key, i), sampler, batch_size, bare, state
                )

    if isinstance(data, Source):
        pieces = _cut(data, key, sampler, batch_size or len(data), bare, state)
    else:
        pieces = of_stream()
    state, info, steps, fault = learn(update, state, pieces, bare, data.mesh)
    fault = min(fault and int(done) * steps + fault, 2**31 - 1)
    return rounds.Round(state, info, last_loss, np.False_, np.int32(fault))


def one_step(batch: Batch) -> Piece:
    """A piece of one batch."""
    return jax.tree.map(lambda leaf: leaf[None], batch), 1


def learn(
    update: Update, state: Any, pieces: Iterable[Piece], bare: bool, mesh: Mesh | None
) -> tuple[Any, Any, int, int]:
    """The state after all the pieces, their mean info, their steps, and the first bad step or 0."""
    update, state = as_pytree(update), sharding.place(state, mesh)
    reports: list[Any] = []
    steps = 0
    for batches, count in pieces:
        rows = batches.x.shape[1]
        if spare := (0 if mesh is None else -rows % mesh.size):
            index = np.minimum(np.arange(rows + spare), rows - 1)
            batches = jax.tree.map(lambda leaf, index=index: leaf.take(index, 1), batches)
        batches = sharding.place(batches, mesh, 1)
        state, report = _learn(update, state, batches, np.int32(count), rows, bare, mesh)
        # Waiting for the last piece, and not this one, lets the next be gathered meanwhile.
        reports[-1:] = [*jax.device_get(reports[-1:]), (*report, steps)]
        steps += count
    infos, masses, faults, before = zip(*jax.device_get(reports), strict=True)
    share = np.array(masses, float) / (np.sum(masses, dtype=float) or 1)

    def mean(*parts: np.ndarray) -> np.ndarray:
        return np.tensordot(share, np.array(parts), 1).astype(parts[0].dtype)

    with np.errstate(invalid="ignore"):
        info = jax.tree.map(mean, *infos)
    fault = next((int(bad + done) for bad, done in zip(faults, before, strict=True) if bad), 0)
    return sharding.collect(state, mesh), info, steps, fault


@partial(jax.jit, static_argnames=("rows", "bare", "mesh"))
def _learn(
    update: Update, state: Any, batches: Batch, count: Array, rows: int, bare: bool, mesh: Any
) -> Any:
    def laid_out(tree: Any, axis: int | None) -> Any:
        return (
            tree if mesh is None else lax.with_sharding_constraint(tree, sharding.along(mesh, axis))
        )

    def batch(step: Array) -> Batch:
        return laid_out(jax.tree.map(lambda leaf: leaf[step, :rows], batches), 0)

    state, (infos, mass) = rounds.steps(update, state, batch, count, len(batches.x), bare)
    info, fault = rounds.summary(infos, mass)
    return laid_out((state, (info, mass.sum(), fault)), None)


def _cut(
    data: Source, key: Array, sampler: Any, batch_size: int, bare: bool, state: Any
) -> Iterator[Piece]:
    """The steps of an epoch, in pieces of one shape."""
    limits.check(
        f"A batch of {batch_size:,} rows", batch_size * data.features, data.dtype, copies=2
    )
    most = min(piece_rows(state, data.features), usual_length(len(data)) + batch_size - 1)
    room = min(max(most // batch_size, 1), _PIECE_STEPS)

    def piece(indices: np.ndarray, weight: Any, room: int) -> Piece:
        rows = rounds.reweighted(
            data.take(indices.ravel()), None if weight is None else weight.ravel()
        )

        def stacked(leaf: np.ndarray) -> np.ndarray:
            steps = cells.aligned((room, indices.shape[1], *leaf.shape[1:]), leaf.dtype)
            steps[: len(indices)] = leaf.reshape(len(indices), *steps.shape[1:])
            return steps

        return jax.tree.map(stacked, rows), len(indices)

    for indices, weight in _draws(data, key, sampler, batch_size, room):
        short = bare and int(weight[-1].sum()) % batch_size
        if len(indices) > bool(short):
            whole = slice(-1 if short else None)
            yield piece(indices[whole], None if weight is None else weight[whole], room)
        if short:  # A bare array cannot mark padding, so its last batch is cut.
            yield piece(indices[-1:, :short], None, 1)


def _draws(data: Source, key: Array, sampler: Any, batch_size: int, room: int) -> Iterator[Any]:
    """The indices and weights of up to ``room`` steps at a time."""
    n, size = len(data), room * batch_size
    # All the hosts must agree on the order, and they may differ in what they have on disk.
    is_streamed = sharding.each_host(np.array([data.is_streamed]), data.mesh).any()
    if isinstance(sampler, sampling.Once) and is_streamed:
        run = _RUN_BYTES // (data.features * data.dtype.itemsize)
        run = max(min(run, size // _FEWEST_RUNS), 1)
        in_order = (np.arange(first, min(first + size, n)) for first in range(0, n, size))
        for order in shuffled_runs(key, n, run, size) if sampler.shuffle else in_order:
            places = np.arange(-(-len(order) // batch_size) * batch_size).reshape(-1, batch_size)
            yield order.take(places, mode="clip"), places < len(order)
        return

    rows = Batch(np.empty((n, 0), data.dtype), data.y, data.weight)
    if isinstance(sampler, sampling.Sampler):
        draws = _draw(sampler, key, padded(rows), batch_size, np.int32(n))
        indices, weight = (np.asarray(part)[: -(-n // batch_size)] for part in draws)
    else:
        rows = rows if is_streamed or data.own < n else data.whole()
        indices, weight = jax.device_get(_draw(as_pytree(sampler), key, rows, batch_size))
    for at in (slice(first, first + room) for first in range(0, len(indices), room)):
        yield np.clip(indices[at], 0, n - 1), None if weight is None else weight[at]


@partial(jax.jit, static_argnums=3)
def _draw(sampler: Any, key: Array, data: Batch, batch_size: int, *rows: Array) -> Any:
    return sampler(key, data, batch_size, *rows)


def shuffled_runs(key: Array, n: int, run: int, size: int) -> Iterator[np.ndarray]:
    """Every row once, ``size`` at a time: runs of ``run`` rows from all over, then mixed."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    offset, starts = rng.integers(n), run * np.append(rng.permutation(n // run), n // run)
    for first in range(0, n, size):
        which, within = np.divmod(first + rng.permutation(min(size, n - first)), run)
        yield (offset + starts[which] + within) % n
