"""One round of each loop as a pure function: an epoch of `train`, and a step of `converge`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ujax.core.batch import Batch
from ujax.core.driver import Round, field
from ujax.core.struct import Struct, static
from ujax.numerics.sums import divide


class Epoch(Struct):
    update: Any
    sampler: Any
    data: Batch
    key: Array
    batch_size: int = static()
    bare: bool = static()

    def __call__(self, state: Any, last_info: Any, epoch: Array) -> Round:
        def step(state: Any, draw: tuple[Array, Array | None]) -> tuple[Any, Any]:
            indices, weight = draw
            batch = jax.tree.map(lambda leaf: leaf.at[indices].get(mode="clip"), self.data)
            return learn(self.update, state, reweighted(batch, weight), self.bare)

        draws = self.sampler(jax.random.fold_in(self.key, epoch), self.data, self.batch_size)
        short = len(self.data.x) % self.batch_size
        if self.bare and short:  # A bare array cannot mark padding, so its last batch is cut.
            state, most = lax.scan(step, state, (draws[0][:-1], None))
            state, last = lax.scan(step, state, (draws[0][-1:, :short], None))
            infos, mass = jax.tree.map(lambda *parts: jnp.concatenate(parts), most, last)
        else:
            state, (infos, mass) = lax.scan(step, state, draws)
        info, fault = summary(infos, mass)
        fault = jnp.where(fault > 0, epoch * len(mass) + fault, 0)
        return Round(state, info, jnp.asarray(False), fault.astype(jnp.int32))


class Step(Struct):
    update: Any
    data: Any
    tol: Array

    def __call__(self, state: Any, last_info: Any, step: Array) -> Round:
        state, info = self.update(state, self.data)
        change, loss = field(info, "change"), field(info, "loss")
        if change is not None:
            converged = change <= self.tol
        elif loss is not None:
            before = loss if last_info is None else field(last_info, "loss")
            converged = (step > 0) & (jnp.abs(before - loss) <= self.tol * jnp.abs(loss))
        else:
            raise ValueError("converge needs an update whose info has a `change` or a `loss`.")
        return Round(state, info, converged, jnp.where(_is_sound(info, axis=0), 0, step + 1))


def reweighted(batch: Batch, weight: Any) -> Batch:
    """The batch with a sampler's weights, if it has any, multiplied into its own."""
    if weight is None:
        return batch
    weight = weight.astype(batch.x.dtype)
    return batch.replace(weight=weight if batch.weight is None else weight * batch.weight)


def learn(update: Any, state: Any, batch: Batch, bare: bool) -> tuple[Any, tuple[Any, Any]]:
    """One step: the new state, then its info and the batch's weight."""
    state, info = update(state, batch.x if bare else batch)
    return state, (info, float(len(batch.x)) if batch.weight is None else batch.weight.sum())


def summary(infos: Any, mass: Any) -> tuple[Any, Array]:
    """The mean of some steps' infos, and the first with no finite loss, counted from 1, or 0."""
    share = divide(mass, mass.sum())
    info = jax.tree.map(lambda leaf: jnp.tensordot(share, leaf, 1, precision="highest"), infos)
    sound = jnp.broadcast_to(_is_sound(infos, axis=1), mass.shape)
    return info, jnp.where(sound.all(), 0, jnp.argmin(sound) + 1)


def _is_sound(info: Any, axis: int) -> Array:
    """Whether the loss is finite, over its axes from ``axis`` on."""
    loss = field(info, "loss")
    if loss is None:
        return jnp.asarray(True)
    return jnp.isfinite(loss).all(tuple(range(axis, jnp.ndim(loss))))
