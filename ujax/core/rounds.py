"""One round of each loop: an epoch of `train`, and a step of `converge`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.core.batch import Batch, Update
from ujax.core.history import field
from ujax.core.struct import Struct, static
from ujax.core.tracing import namespace
from ujax.numerics.sums import divide


class Round(NamedTuple):
    """What one round gives."""

    state: Any
    info: Any
    loss: Any  # What the next round compares its own with.
    converged: Any
    fault: Any  # The first step whose loss was not finite, counted from 1, or 0.


# A round, given the state, the last round's loss and the number of rounds so far.
Advance = Callable[[Any, Any, Any], Round]


class Step(Struct):
    """``update(state, data)``. With no ``tol`` it never counts as converged."""

    update: Update
    data: Any
    tol: Any

    def __call__(self, state: Any, last_loss: Any, step: Any) -> Round:
        state, info = self.update(state, self.data)
        xp = namespace(info)
        info = jax.tree.map(xp.asarray, info)
        change, loss = field(info, "change"), field(info, "loss")
        if self.tol is None:
            converged = np.False_
        elif change is not None:
            converged = change <= self.tol
        elif loss is not None:
            converged = (step > 0) & (abs(last_loss - loss) <= self.tol * abs(loss))
            last_loss = loss.astype(last_loss.dtype)
        else:
            raise ValueError("converge needs an update whose info has a `change` or a `loss`.")
        is_sound = True if loss is None else xp.isfinite(loss).all()
        fault = namespace(info, step).where(is_sound, 0, step + 1).astype(np.int32)
        return Round(state, info, last_loss, converged, fault)


class Epoch(Struct):
    """Mini-batches of ``data``, of which only the first ``rows`` are real if that is given."""

    update: Update
    sampler: Any
    data: Batch
    key: Array
    rows: Any
    batch_size: int = static()
    bare: bool = static()

    def __call__(self, state: Any, last_loss: Any, epoch: Any) -> Round:
        given = () if self.rows is None else (self.rows,)
        key = jax.random.fold_in(self.key, epoch)
        indices, weight = self.sampler(key, self.data, self.batch_size, *given)
        count = len(indices) if self.rows is None else -(-self.rows // self.batch_size)

        def batch(step: Any, rows: int | None = None) -> Batch:
            at = indices[step, :rows]
            rows_at = jax.tree.map(lambda a: jnp.asarray(a).at[at].get(mode="clip"), self.data)
            return reweighted(rows_at, None if weight is None else weight[step, :rows])

        short = self.bare and self.rows is None and len(self.data.x) % self.batch_size
        state, record = steps(
            self.update, state, batch, count - bool(short), len(indices), self.bare
        )
        if short:  # A bare array cannot mark padding, so its last batch is cut.
            state, last = steps(self.update, state, lambda _: batch(-1, short), 1, 1, self.bare)
            record = jax.tree.map(lambda most, one: most.at[-1].set(one[0]), record, last)
        info, fault = summary(*record)
        fault = jnp.where(fault > 0, epoch * count + fault, 0).astype(jnp.int32)
        return Round(state, info, last_loss, np.False_, fault)


def steps(
    update: Update, state: Any, batch: Callable[[Any], Batch], count: Any, room: int, bare: bool
) -> tuple[Any, tuple[Any, Array]]:
    """Learn from ``batch(0)``, ``batch(1)``, ..., and record each step's info and weight.

    The record has ``room`` entries. For a ``count`` that is an int, the loop is a `lax.scan`.
    """

    def step(state: Any, i: Any) -> tuple[Any, Any]:
        rows = batch(i)
        state, info = update(state, rows.x if bare else rows)
        return state, (info, float(len(rows.x)) if rows.weight is None else rows.weight.sum())

    def recorded(i: Array, loop: tuple[Any, Any]) -> tuple[Any, Any]:
        state, entry = step(loop[0], i)
        return state, jax.tree.map(lambda kept, new: kept.at[i].set(new), loop[1], entry)

    return lax.fori_loop(
        0, count, recorded, (state, blank(jax.eval_shape(step, state, 0)[1], room))
    )


def blank(shapes: Any, room: int) -> Any:
    """Room for so many entries of these shapes."""
    return jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), shapes)


def reweighted(batch: Batch, weight: Any) -> Batch:
    """The batch with a sampler's weights, if it has any, multiplied into its own."""
    if weight is None:
        return batch
    weight = weight.astype(batch.x.dtype)
    return batch.replace(weight=weight if batch.weight is None else weight * batch.weight)


def summary(infos: Any, mass: Array) -> tuple[Any, Array]:
    """The mean of some steps' infos, and the first with no finite loss, counted from 1, or 0."""
    share = divide(mass, mass.sum())
    info = jax.tree.map(lambda leaf: jnp.tensordot(share, leaf, 1, precision="highest"), infos)
    loss = field(infos, "loss")
    sound = jnp.isfinite(mass if loss is None else loss).reshape(len(mass), -1).all(1)
    return info, jnp.where(sound.all(), 0, jnp.argmin(sound) + 1)
