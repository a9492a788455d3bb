"""The two loops: epochs of mini-batches, and full-batch steps to a tolerance.

Both take any ``update(state, batch) -> (state, info)`` over any pytree, and return ``(state,
history)``. ``update`` gets its rows as the loop got them: as a bare array or as a `Batch`. Data
that one device holds runs as a pure function, and any other `piecewise`.
"""

import os
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from ujax.core import driver, feeds, piecewise, rounds, sampling, sharding, validation
from ujax.core.batch import Batch, Update
from ujax.core.driver import History
from ujax.core.rows import Rows
from ujax.core.schedules import as_pytree


def train(
    update: Update,
    state: Any,
    data: Any,
    *,
    key: Array | None = None,
    epochs: int = 1,
    batch_size: Any = "auto",
    sampler: Callable[..., Any] = sampling.shuffled,
    monitor: Callable[[Any], Any] | None = None,
    patience: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    mesh: Mesh | None = None,
) -> tuple[Any, History]:
    """Run ``update`` over mini-batches. The history holds each epoch's mean info.

    Args:
        update: The rule's step.
        state: Where to start. Schedules go on from its step.
        data: Rows, which may be memory-mapped, or a `Batch`. Or else an iterable of those, or a
            function that returns one.
        key: Orders the rows. None is a fixed key.
        epochs: Passes over the data.
        batch_size: Rows a step, or None for all. The last of an epoch may be short. By default
            it is 32, and each batch of an iterable is one step.
        sampler: Picks each step's rows: see `ujax.core.sampling`.
        monitor: A JAX function of the state, whose result after each epoch joins the history.
        patience: Stop when ``monitor`` has not fallen for this many epochs, and return the
            state where it was lowest.
        progress: Show a bar. By default it shows on a terminal, after two seconds.
        checkpoint: A file that is kept up to date, and resumed from if it exists.
        mesh: Split each batch's rows over these devices. Each host passes its own rows.

    Raises:
        DivergedError: If the loss stops being finite. A traced run returns NaN instead.
    """
    key = validation.key(jax.random.key(0) if key is None else key)
    epochs, is_auto = validation.size("epochs", epochs), batch_size == "auto"
    if not (is_auto or batch_size is None):
        batch_size = validation.size("batch_size", batch_size)
    # Only a `Batch` can carry the weights of another sampler.
    is_plain = sampler in (sampling.shuffled, sampling.in_order)
    bare = not isinstance(data, Batch) and is_plain
    data, feed = _source(state, data, bare, mesh, epochs, key, sampler, update, monitor)
    if isinstance(feed, feeds.Batches):
        batch_size = None if is_auto else batch_size
        bare = feed.bare = feed.bare and (is_plain or batch_size is None)
    else:
        rows = len(data.x) if feed is None else feed.length
        batch_size = min(32 if is_auto else batch_size or rows, rows)

    fields = vars(sampler).values() if is_dataclass(sampler) else ()
    work, settings = None, [n for n in (batch_size, *fields) if isinstance(n, int | float | Array)]
    if feed is not None:
        work = piecewise.Epoch(update, feed, key, sampler, batch_size)
        sampler, batch_size = sampling.in_order, len(data.x)
    elif feeds.is_long(state, rows, batch_size) and not validation.is_traced(
        state, data, key, sampler, update, monitor
    ):
        work = piecewise.Epoch(update, feeds.Table(data, bare), key, sampler, batch_size)
        work.origin = ()  # The driver has all the data, as it has for a short epoch.
    return driver.run(
        rounds.Epoch(as_pytree(update), as_pytree(sampler), data, key, batch_size, bare),
        state,
        epochs,
        unit="epoch",
        differentiable=True,
        monitor=monitor,
        patience=patience,
        progress=progress,
        checkpoint=checkpoint,
        work=work,
        settings=settings,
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
    mesh: Mesh | None = None,
) -> tuple[Any, History]:
    """Run ``update`` on all the data until it settles, or ``max_steps`` times.

    It has settled when ``info.change <= tol``. For a rule whose info has no ``change``, the
    relative change in ``info.loss`` stands in. The other options are those of `train`, with a step
    for an epoch.
    """
    max_steps, tol = validation.size("max_steps", max_steps), validation.number("tol", tol)
    bare = not isinstance(data, Batch)
    data, feed = _source(state, data, bare, mesh, max_steps, tol, update, monitor)
    bare, work = (bare, None) if feed is None else (feed.bare, piecewise.Step(update, feed, tol))
    return driver.run(
        rounds.Step(as_pytree(update), data.x if bare else data, tol),
        state,
        max_steps,
        unit="step",
        differentiable=False,
        monitor=monitor,
        patience=patience,
        progress=progress,
        checkpoint=checkpoint,
        work=work,
    )


def shard(data: Any, mesh: Mesh) -> Any:
    """Rows, or a `Batch`, as this host's share of the data on ``mesh``.

    ``init``, ``fit`` and the loops take the result in place of ``data``. ``init`` then draws its
    sample from all the hosts, and so gives each the same state.
    """
    shared = validation.dataset(data, mesh=mesh)
    return shared if isinstance(data, Batch) else shared.x


def loop_options(options: dict[str, Any], loop: Callable[..., Any]) -> dict[str, Any]:
    """Take the keywords of ``loop`` out of a ``fit``'s options, leaving those of ``init``."""
    return {name: options.pop(name) for name in loop.__kwdefaults__ or () if name in options}


def _source(
    state: Any, data: Any, bare: bool, mesh: Any, passes: int, *traceable: Any
) -> tuple[Batch, piecewise.Feed | None]:
    """The checked data on the device. If it cannot all be there, a few rows and a feed."""
    feed: piecewise.Feed
    if feeds.is_iterable(data):
        if validation.is_traced(state, traceable):
            raise ValueError("An iterable cannot be read under jit, vmap or sweep. Pass an array.")
        feed = feeds.Batches(data, passes, partial(_dataset, state), mesh)
        return feed.head, feed
    data = _dataset(state, data, mesh)
    if not isinstance(data.x, Rows):
        return data, None
    if not validation.is_traced(state, data, traceable):
        feed = feeds.Table(data, bare)
        return feed.head, feed
    if data.x.mesh is not None:
        raise ValueError(sharding.NOT_TRACEABLE)
    return validation.in_memory(data), None


def _dataset(state: Any, data: Any, mesh: Any = None) -> Batch:
    """A state may set ``dtype`` and ``classes``, say it ``takes_missing``, and ``check_rows``."""
    missing, dtype = getattr(state, "takes_missing", False), getattr(state, "dtype", None)
    data = validation.dataset(data, missing=missing, dtype=dtype, mesh=mesh)
    if hasattr(state, "check_rows"):
        state.check_rows(validation.sample(data, missing=missing).x)
    classes: Any = getattr(state, "classes", None)
    is_known = isinstance(classes, int) and data.y is not None and not validation.is_traced(data)
    if is_known and (highest := np.asarray(data.y).max()) >= classes:
        raise ValueError(
            f"y holds {highest}, but the state has classes 0 to {classes - 1}. "
            "Give init a row of every class, or classes=."
        )
    return data
