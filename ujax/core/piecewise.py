"""A round of each loop on a feed: the host loads one piece while the device computes on the last.

Each class is called with the state, does a round's heavy work, and returns the rest of the round as
a pure function for the driver.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.tree_util import Partial

from ujax.core import driver, feeds, rounds, sharding
from ujax.core.batch import Batch, Update, batch_parts
from ujax.core.driver import Round
from ujax.core.schedules import as_pytree

Feed = feeds.Table | feeds.Batches


class _Work:
    def __init__(self, update: Update, feed: Feed):
        self.update, self.feed, self.mesh = update, feed, feed.mesh
        # What a checkpoint must match, beside the first rows.
        self.origin: Any = feed.length, getattr(feed, "beside", None)
        self.writes = sharding.hosts(feed.mesh)[0] == jax.process_index()
        self._agreed = len(sharding.hosts(feed.mesh)) == 1
        self._whole: Any = None

    def _check_agreement(self, state: Any, done: int) -> None:
        if not self._agreed:
            marks = sharding.each_host(driver.fingerprint((done, state)), self.mesh)
            if not driver.agree(marks, marks[:1]):
                raise ValueError(
                    "The hosts start from different states. Give init the same key and "
                    "ujax.shard(x, mesh), and keep a checkpoint where every host can read it."
                )
            self._agreed = True

    def _piece_rows(self, state: Any) -> int:
        devices = 1 if self.mesh is None else self.mesh.size // len(sharding.hosts(self.mesh))
        return devices * feeds.piece_rows(state, self.feed.head.x.shape[1])

    def _full_step(self, state: Any) -> tuple[Any, Any]:
        """A function of the state and its argument, which together finish a step on every row."""
        parts = batch_parts(self.update)
        if parts is not None:
            return as_pytree(parts[1]), self._statistics(parts[0], state)
        self._whole = self._whole or _spread(self.feed.whole(), self.mesh)
        placed = as_pytree(self.update), sharding.place(state, self.mesh), *self._whole
        stepped = _step(*placed, bare=self.feed.bare, mesh=self.mesh)
        return Partial(_known_step), sharding.collect(stepped, self.mesh)

    def _statistics(self, statistics: Callable[[Any, Any], Any], state: Any) -> Any:
        own = None if self.mesh is None else sharding.local(self.mesh)

        def place(chunk: Batch) -> Batch:
            spare = 0 if own is None else -len(chunk.x) % own.size
            return sharding.place(feeds.padded(chunk, len(chunk.x) + spare), own, 0)

        placed, chunks = (
            sharding.place(state, own),
            self.feed.chunks(self._piece_rows(state), place),
        )
        parts = _one_ahead(_sum(as_pytree(statistics), placed, chunk, own) for chunk in chunks)
        # A host whose rows all have weight 0 has no chunks.
        if (like := next(parts, None)) is None:
            shapes = jax.eval_shape(statistics, state, self.feed.head)
            like = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        total = jax.tree.map(lambda leaf: leaf.astype(np.result_type(leaf, np.int64)), like)
        for part in parts:
            total = jax.tree.map(np.add, total, part)
        total = jax.tree.map(lambda wide, leaf: wide.astype(leaf.dtype), total, like)
        return sharding.total(total, self.mesh)


class Step(_Work):
    """A step of `converge`."""

    def __init__(self, update: Update, feed: Feed, tol: Array):
        super().__init__(update, feed)
        self.tol = tol

    def __call__(self, state: Any, done: int) -> rounds.Step:
        self._check_agreement(state, done)
        return rounds.Step(*self._full_step(state), self.tol)


class Epoch(_Work):
    """An epoch of `train`. With no ``batch_size``, each batch of an iterable is a step."""

    def __init__(self, update: Update, feed: Feed, key: Array, sampler: Any, batch_size: Any):
        super().__init__(update, feed)
        self.key, self.sampler, self.batch_size = key, sampler, batch_size

    def __call__(self, state: Any, done: int) -> Partial:
        self._check_agreement(state, done)
        if self.batch_size == self.feed.length and batch_parts(self.update):
            return Partial(_single_step_epoch, *self._full_step(state))
        key, size = jax.random.fold_in(self.key, done), self._piece_rows(state)
        update, bare, now = as_pytree(self.update), self.feed.bare, sharding.place(state, self.mesh)

        def reports() -> Iterator[Any]:
            nonlocal now
            for piece in self.feed.steps(key, self.sampler, self.batch_size, size):
                now, report = _steps(update, now, *_spread(piece, self.mesh), bare, self.mesh)
                yield report, len(piece.x)

        info, mass, steps, fault = None, 0.0, 0, 0
        for (mean, weight, first_bad), count in _one_ahead(reports()):
            mass += float(weight)
            share = float(weight) / mass if mass else 0.0
            like, mean = mean, jax.tree.map(np.float64, mean)
            blend = partial(_blend, share)
            info = mean if info is None else jax.tree.map(blend, info, mean)
            fault = fault or (int(first_bad) and steps + int(first_bad))
            steps += count
        info = jax.tree.map(lambda wide, leaf: wide.astype(leaf.dtype), info, like)
        fault = min(fault and done * steps + fault, 2**31 - 1)
        ended = Round(sharding.collect(now, self.mesh), info, np.False_, np.int32(fault))
        return Partial(_known_round, ended)


def _blend(share: float, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (1 - share) * old + share * new


def _one_ahead(launched: Iterator[Any]) -> Iterator[Any]:
    """Each result on the host, fetched only once the next has been loaded and launched."""
    pending: list[Any] = []
    for result in launched:
        yield from map(jax.device_get, pending)
        pending = [result]
    yield from map(jax.device_get, pending)


def _spread(steps: Batch, mesh: Mesh | None) -> tuple[Batch, int]:
    """Stacked batches with each one's rows split over the mesh, and how many of them are real."""
    rows = steps.x.shape[1]
    if spare := (0 if mesh is None else -rows % mesh.size):
        index = np.minimum(np.arange(rows + spare), rows - 1)
        steps = jax.tree.map(lambda leaf: leaf.take(index, 1), steps)
    return sharding.place(steps, mesh, 1), rows


def _real(batch: Batch, rows: int, mesh: Mesh | None) -> Batch:
    batch = jax.tree.map(lambda leaf: leaf[:rows], batch)
    return batch if mesh is None else lax.with_sharding_constraint(batch, sharding.along(mesh, 0))


@partial(jax.jit, static_argnames=("rows", "bare", "mesh"))
def _steps(update: Any, state: Any, steps: Batch, rows: int, bare: bool, mesh: Any) -> Any:
    def step(state: Any, batch: Batch) -> Any:
        return rounds.learn(update, state, _real(batch, rows, mesh), bare)

    state, (infos, mass) = lax.scan(step, state, steps)
    info, fault = rounds.summary(infos, mass)
    result = state, (info, mass.sum(), fault)
    if mesh is None:
        return result
    return lax.with_sharding_constraint(result, sharding.along(mesh, None))


@partial(jax.jit, static_argnames=("rows", "bare", "mesh"))
def _step(update: Any, state: Any, steps: Batch, rows: int, bare: bool, mesh: Any) -> Any:
    batch = _real(jax.tree.map(lambda leaf: leaf[0], steps), rows, mesh)
    return update(state, batch.x if bare else batch)


@partial(jax.jit, static_argnames="mesh")
def _sum(statistics: Any, state: Any, chunk: Batch, mesh: Mesh | None) -> Any:
    if mesh is None:
        return statistics(state, chunk)
    whole, split = (sharding.along(mesh, axis).spec for axis in (None, 0))
    return jax.shard_map(
        lambda state, rows: lax.psum(statistics(state, rows), sharding.AXIS),
        mesh=mesh,
        in_specs=(whole, split),
        out_specs=whole,
        check_vma=False,
    )(state, chunk)


def _known_step(state: Any, stepped: tuple[Any, Any]) -> tuple[Any, Any]:
    return stepped


def _known_round(ended: Round, *_: Any) -> Round:
    return ended


def _single_step_epoch(finish: Any, argument: Any, state: Any, last: Any, epoch: Array) -> Round:
    state, info = finish(state, argument)
    info, fault = rounds.summary(jax.tree.map(lambda leaf: leaf[None], info), np.ones(1))
    return Round(state, info, np.False_, (fault * (epoch + 1)).astype(np.int32))
