"""The two loops: epochs of mini-batches, and full-batch steps to a tolerance.

Both take any ``update(state, batch) -> (state, info)`` over any pytree, and return ``(state,
history)``. ``update`` gets its rows as the loop got them: as a bare array or as a `Batch`.
"""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike

from ujax.core import driver, sampling, validation
from ujax.core.batch import Batch, Update
from ujax.core.driver import History, Round
from ujax.core.schedules import as_pytree
from ujax.numerics.sums import divide


def train(
    update: Update,
    state: Any,
    data: Any,
    *,
    key: Array | None = None,
    epochs: int = 1,
    batch_size: int | None = 32,
    sampler: Callable[..., Any] = sampling.shuffled,
    monitor: Callable[[Any], Any] | None = None,
    patience: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> tuple[Any, History]:
    """Run ``update`` over mini-batches. The history holds each epoch's mean info.

    Args:
        update: The rule's step.
        state: Where to start. Schedules go on from its step.
        data: Rows, or a `Batch`.
        key: Orders the rows. None is a fixed key.
        epochs: Passes over the data.
        batch_size: Rows a step, or None for all. The last of an epoch may be short.
        sampler: Picks each step's rows: see `ujax.core.sampling`.
        monitor: A JAX function of the state, whose result after each epoch joins the history.
        patience: Stop when ``monitor`` has not fallen for this many epochs, and return the
            state where it was lowest.
        progress: Show a bar. By default it shows on a terminal, after two seconds.
        checkpoint: A file that is kept up to date, and resumed from if it exists.

    Raises:
        DivergedError: If the loss stops being finite. A traced run returns NaN instead.
    """
    # Only a `Batch` can carry the weights of another sampler.
    bare = not isinstance(data, Batch) and sampler in (sampling.shuffled, sampling.in_order)
    data = _dataset(state, data)
    rows = len(data.x)
    batch_size = (
        rows if batch_size is None else min(validation.size("batch_size", batch_size), rows)
    )
    key = validation.key(jax.random.key(0) if key is None else key)
    return driver.run(
        _Epoch(as_pytree(update), as_pytree(sampler), data, key, batch_size, bare),
        state,
        validation.size("epochs", epochs),
        unit="epoch",
        differentiable=True,
        monitor=monitor,
        patience=patience,
        progress=progress,
        checkpoint=checkpoint,
    )


def converge(
    update: Update,
    state: Any,
    data: Any,
    *,
    max_steps: int = 300,
    tol: ArrayLike = 1e-6,
    monitor: Callable[[Any], Any] | None = None,
    patience: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> tuple[Any, History]:
    """Run ``update`` on all the data until it settles, or ``max_steps`` times.

    It has settled when ``info.change <= tol``. For a rule whose info has no ``change``, the
    relative change in ``info.loss`` stands in. The other options are those of `train`, with a step
    for an epoch.
    """
    checked = _dataset(state, data)
    data = checked if isinstance(data, Batch) else checked.x
    return driver.run(
        _Step(as_pytree(update), data, validation.number("tol", tol)),
        state,
        validation.size("max_steps", max_steps),
        unit="step",
        differentiable=False,
        monitor=monitor,
        patience=patience,
        progress=progress,
        checkpoint=checkpoint,
    )


def loop_options(options: dict[str, Any], loop: Callable[..., Any]) -> dict[str, Any]:
    """Take the keywords of ``loop`` out of a ``fit``'s options, leaving those of ``init``."""
    return {name: options.pop(name) for name in loop.__kwdefaults__ or () if name in options}


@struct.dataclass
class _Epoch:
    update: Any
    sampler: Any
    data: Batch
    key: Array
    batch_size: int = struct.field(pytree_node=False)
    bare: bool = struct.field(pytree_node=False)

    def __call__(self, state: Any, last_info: Any, epoch: Array) -> Round:
        def step(state: Any, draw: tuple[Array, Array | None]) -> tuple[Any, Any]:
            indices, weight = draw
            batch = jax.tree.map(lambda leaf: leaf.at[indices].get(mode="clip"), self.data)
            if weight is not None:
                weight = weight.astype(batch.x.dtype)
                batch = batch.replace(weight=weight * (1 if batch.weight is None else batch.weight))
            state, info = self.update(state, batch.x if self.bare else batch)
            return state, (
                info,
                float(len(indices)) if batch.weight is None else batch.weight.sum(),
            )

        draws = self.sampler(jax.random.fold_in(self.key, epoch), self.data, self.batch_size)
        short = len(self.data.x) % self.batch_size
        if self.bare and short:  # A bare array cannot mark padding, so its last batch is cut.
            state, most = lax.scan(step, state, (draws[0][:-1], None))
            state, last = lax.scan(step, state, (draws[0][-1:, :short], None))
            infos, mass = jax.tree.map(lambda *parts: jnp.concatenate(parts), most, last)
        else:
            state, (infos, mass) = lax.scan(step, state, draws)
        share = divide(mass, mass.sum())
        info = jax.tree.map(lambda leaf: jnp.tensordot(share, leaf, 1, precision="highest"), infos)
        sound = jnp.broadcast_to(_is_sound(infos, axis=1), mass.shape)
        fault = jnp.where(sound.all(), 0, epoch * len(mass) + jnp.argmin(sound) + 1)
        return Round(state, info, jnp.asarray(False), fault.astype(jnp.int32))


@struct.dataclass
class _Step:
    update: Any
    data: Any
    tol: Array

    def __call__(self, state: Any, last_info: Any, step: Array) -> Round:
        state, info = self.update(state, self.data)
        change, loss = driver.field(info, "change"), driver.field(info, "loss")
        if change is not None:
            converged = change <= self.tol
        elif loss is not None:
            before = loss if last_info is None else driver.field(last_info, "loss")
            converged = (step > 0) & (jnp.abs(before - loss) <= self.tol * jnp.abs(loss))
        else:
            raise ValueError("converge needs an update whose info has a `change` or a `loss`.")
        return Round(state, info, converged, jnp.where(_is_sound(info, axis=0), 0, step + 1))


def _is_sound(info: Any, axis: int) -> Array:
    """Whether the loss is finite, over its axes from ``axis`` on."""
    loss = driver.field(info, "loss")
    if loss is None:
        return jnp.asarray(True)
    return jnp.isfinite(loss).all(tuple(range(axis, jnp.ndim(loss))))


def _dataset(state: Any, data: Any) -> Batch:
    """NaN cells are refused unless the state says that its rule takes them."""
    missing, dtype = getattr(state, "takes_missing", False), getattr(state, "dtype", None)
    return validation.dataset(data, missing=missing, dtype=dtype)
