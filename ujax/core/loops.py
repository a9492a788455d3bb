"""The two loops: epochs of mini-batches, and full-batch steps to a tolerance.

Both take any ``update(state, batch) -> (state, info)`` over any pytree, and return ``(state,
history)``. ``update`` gets its rows as the loop got them: as a bare array or as a `Batch`.

Only this file chooses how a loop runs. Under `jit`, `vmap` or `grad` it is one pure program. On
concrete data the host calls small programs of fixed shape: whole rounds if the rows fit in one
block, and otherwise a block or a piece at a time.
"""

import functools
import os
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from ujax.core import driver, identity, passes, pieces, rounds, sampling, sharding, validation
from ujax.core.batch import Batch, Update, summed, usual_length
from ujax.core.history import History
from ujax.core.model import Model
from ujax.core.resuming import Checkpoint
from ujax.core.source import Source
from ujax.core.streams import Stream, is_iterable
from ujax.core.tracing import as_pytree, is_traced
from ujax.core.validation import Data

State = TypeVar("State")

_SHARED = ("monitor", "patience", "progress", "checkpoint", "mesh")
_LONGEST_EPOCH = 8  # In pieces' time. Ctrl-C must wait for an epoch that is one program.


def train(
    update: Update,
    state: State,
    data: Data,
    *,
    key: Array | None = None,
    epochs: int = 1,
    batch_size: int | Literal["auto"] | None = "auto",
    sampler: Callable[..., Any] = sampling.shuffled,
    monitor: Callable[[Any], Any] | None = None,
    patience: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    mesh: Mesh | None = None,
) -> tuple[State, History]:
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
    with sharding.outside_set_mesh():
        key = validation.key(jax.random.key(0) if key is None else key)
        epochs = validation.size("epochs", epochs)
        is_auto = isinstance(batch_size, str) and batch_size == "auto"
        size = None if is_auto or batch_size is None else validation.size("batch_size", batch_size)
        loop = _Loop(update, state, epochs, "epoch", monitor, patience, progress, checkpoint)
        rows = loop.read(data, mesh, key, sampler)
        is_once = isinstance(sampler, sampling.Once)
        if isinstance(rows, Source):
            size = 32 if is_auto else size or len(rows)
            if size >= len(rows) and is_once and summed(update):
                return loop.full_batches(None, key=key)
            may_pad = rows.form == "padded" and not (loop.is_traced and batch_size is None)
            size = min(size, usual_length(len(rows)) if may_pad else len(rows))
            size = usual_length(size) if may_pad and batch_size is None else size
        # Only a `Batch` can carry the weights of another sampler.
        return loop.mini_batches(key, sampler, size, rows.form == "bare" and (is_once or not size))


def converge(
    update: Update,
    state: State,
    data: Data,
    *,
    max_steps: int = 300,
    tol: ArrayLike = 1e-6,
    monitor: Callable[[Any], Any] | None = None,
    patience: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    mesh: Mesh | None = None,
) -> tuple[State, History]:
    """Run ``update`` on all the data until it settles, or ``max_steps`` times.

    It has settled when ``info.change <= tol``. For a rule whose info has no ``change``, the
    relative change in ``info.loss`` stands in. The other options are those of `train`, with a step
    for an epoch.
    """
    with sharding.outside_set_mesh():
        max_steps, tol = validation.size("max_steps", max_steps), validation.scalar("tol", tol)
        loop = _Loop(update, state, max_steps, "step", monitor, patience, progress, checkpoint)
        loop.read(data, mesh, tol)
        return loop.full_batches(tol)


def shard(data: Data, mesh: Mesh) -> Source:
    """Rows, or a `Batch`, as this host's share of the data on ``mesh``.

    ``init``, ``fit`` and the loops take the result in place of ``data``. ``init`` then draws its
    sample from all the hosts, and so gives each the same state.
    """
    with sharding.outside_set_mesh():
        source = validation.dataset(data, missing=True, mesh=mesh)
    return source.replace(form="batch" if isinstance(data, Batch) else "bare")


def loop_options(options: dict[str, Any], loop: Callable[..., Any]) -> dict[str, Any]:
    """Take the keywords of ``loop`` out of a ``fit``'s options, leaving those of ``init``."""
    own = ("epochs", "batch_size", "sampler") if loop is train else ("max_steps", "tol")
    return {name: options.pop(name) for name in (*own, *_SHARED) if name in options}


def _traced_if_need_be(method: Callable[..., Any]) -> Callable[..., tuple[Any, History]]:
    """A traced value that a function closes over shows only when the host asks for a result."""

    @functools.wraps(method)
    def run(loop: "_Loop", *args: Any, **kwargs: Any) -> tuple[Any, History]:
        try:
            return method(loop, *args, **kwargs)
        except jax.errors.JAXTypeError:
            is_plain = isinstance(loop.data, Source) and loop.data.mesh is loop.checkpoint is None
            if loop.is_traced or not is_plain:
                raise
        loop.is_traced = True
        return method(loop, *args, **kwargs)

    return run


class _Loop:
    """One call of a loop."""

    def __init__(
        self,
        update: Update,
        state: Any,
        total: int,
        unit: str,
        monitor: Callable[[Any], Any] | None,
        patience: int | None,
        progress: bool | None,
        checkpoint: str | os.PathLike[str] | None,
    ):
        if patience is not None and monitor is None:
            raise ValueError("patience needs monitor=, a function of the state to minimise.")
        self.update, self.state, self.total, self.unit = update, sharding.home(state), total, unit
        self.monitor, self.progress, self.checkpoint = as_pytree(monitor), progress, checkpoint
        self.patience = (
            patience
            if patience is None
            else validation.scalar("patience", patience, "int32", low=1)
        )

    def read(self, data: Data, mesh: Mesh | None, *settings: Any) -> Source | Stream:
        """Check the rows, and find out whether anything is traced."""
        self.is_traced = is_traced(self.update, self.state, self.monitor, self.patience, settings)
        self.data: Source | Stream
        if is_iterable(data):
            if self.is_traced:
                raise ValueError(
                    "An iterable cannot be read under jit, vmap or sweep. Pass an array."
                )
            self.data = Stream(data, self.total, self._source, mesh, self.checkpoint is not None)
            return self.data
        form = (
            data.form
            if isinstance(data, Source)
            else "batch"
            if isinstance(data, Batch)
            else "bare"
        )
        self.data = self._source(data, mesh).replace(form=form)
        self.is_traced = self.is_traced or is_traced(self.data)
        if self.is_traced and self.data.mesh is not None:
            raise ValueError(sharding.NOT_TRACEABLE)
        if self.is_traced and self.checkpoint is not None:
            raise ValueError("checkpoint cannot be written under jit, vmap or sweep. Leave it out.")
        return self.data

    @_traced_if_need_be
    def full_batches(self, tol: Any, **settings: Any) -> tuple[Any, History]:
        """Steps on all the rows."""
        data, rule, update = self.data, summed(self.update), as_pytree(self.update)
        settings["tol"], bare = tol, data.form == "bare"
        if rule is not None and not self.is_traced:
            if isinstance(data, Stream):
                step = rounds.Step(rule.over, data.total, tol)
                return self._on_host(driver.one_round, step, settings)
            blocks = passes.Blocks(data, self.state)
            if len(blocks) == 1 and data.mesh is None:
                step = rounds.Step(rule, blocks[0], tol)
                return self._on_host(driver.chunk_on_one_core, step, settings)
            total, memo = rule.shortcut(blocks, self.state) or (blocks.total, [])
            return self._on_host(
                driver.one_round, rounds.Step(rule.over, total, tol), settings, memo
            )
        if isinstance(data, Stream):
            raise ValueError(
                "Only a batch rule, made by ujax.batch_update, can take a full-batch step on an "
                "iterable. Use ujax.train, or pass an array."
            )
        whole = data.padded() if data.form == "padded" and not self.is_traced else data.whole()
        if data.mesh is not None:

            def on_mesh(state: Any, piece: pieces.Piece) -> tuple[Any, Any]:
                return pieces.learn(update, state, [piece], bare, data.mesh)[:2]

            step = rounds.Step(on_mesh, pieces.one_step(whole), tol)
            return self._on_host(driver.one_round, step, settings)
        step = rounds.Step(update, jax.device_put(whole.x if bare else whole), tol)
        if self.is_traced:
            return driver.traced(self._job(step), self.state, self.total, tol is None)
        return self._on_host(driver.chunk, step, settings)

    @_traced_if_need_be
    def mini_batches(self, key: Array, sampler: Any, size: Any, bare: bool) -> tuple[Any, History]:
        """Epochs of steps on ``size`` rows each."""
        data, update = self.data, as_pytree(self.update)
        settings = {"key": key, "sampler": sampler, "batch_size": size}
        if isinstance(data, Source) and self.is_traced:
            epoch = rounds.Epoch(update, as_pytree(sampler), data.whole(), key, None, size, bare)
            return driver.traced(self._job(epoch), self.state, self.total, differentiable=True)
        if (
            isinstance(data, Source)
            and isinstance(sampler, sampling.Sampler)
            and not (data.is_streamed or data.mesh is not None or (bare and len(data) % size))
            and len(data) * data.features <= pieces.PIECE_CELLS
            and self._seconds <= _LONGEST_EPOCH * pieces.PIECE_NANOSECONDS / 1e9
        ):
            rows = jax.device_put(data.padded())
            epoch = rounds.Epoch(update, sampler, rows, key, np.int32(len(data)), size, bare)
            return self._on_host(driver.chunk, epoch, settings)
        in_pieces = functools.partial(pieces.epoch, update, data, key, sampler, size, bare)
        return self._on_host(driver.one_round, in_pieces, settings)

    @property
    def _seconds(self) -> float:
        """A first guess at the time of a round."""
        if isinstance(self.data, Stream):
            return 1
        return len(self.data) * passes.row_nanoseconds(self.state, self.data.features) / 1e9

    @property
    def _first(self) -> Source:
        return self.data.first if isinstance(self.data, Stream) else self.data

    def _job(self, advance: rounds.Advance) -> driver.Job:
        return driver.Job(advance, self.monitor, self.patience)

    def _on_host(
        self,
        runner: driver.Runner,
        advance: rounds.Advance,
        settings: dict[str, Any],
        memo: list[Any] | None = None,
    ) -> tuple[Any, History]:
        data, file = self.data, None
        if self.checkpoint is not None:
            digest = data.digest if isinstance(data, Stream) else lambda: identity.digest(data)
            file = Checkpoint(
                self.checkpoint, self.state, digest, self._identified(settings), data.mesh
            )
        return driver.on_host(
            runner,
            self._job(advance),
            self.state,
            self.total,
            unit=self.unit,
            seconds=10 * self._seconds,
            progress=self.progress,
            checkpoint=file,
            info=lambda: jax.eval_shape(self.update, self.state, self._example(settings))[1],
            memo=memo or [],
            mesh=data.mesh,
        )

    def _identified(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings that a checkpoint must match, with each function as what it computes."""
        named = settings | {
            "update": identity.program(self.update, self.state, self._example(settings))
        }
        if self.monitor is not None and self.patience is None:  # It then changes no result.
            named["monitor"] = str(jax.eval_shape(self.monitor, self.state))
        elif self.monitor is not None:
            named["monitor"] = self.patience, identity.program(self.monitor, self.state)
        sampler, size = settings.get("sampler", sampling.shuffled), settings.get("batch_size")
        if size and not isinstance(sampler, sampling.Sampler):
            rows = self._first.example(len(self._first))
            named["sampler"] = identity.program(
                lambda *given: sampler(*given, size), settings["key"], rows
            )
        return named

    def _example(self, settings: dict[str, Any]) -> Any:
        """The shapes of what one step gets."""
        rows = self._first.example(settings.get("batch_size") or len(self._first))
        is_once = isinstance(settings.get("sampler", sampling.shuffled), sampling.Once)
        return rows.x if self.data.form == "bare" and is_once else rows

    def _source(self, data: Data, mesh: Mesh | None = None) -> Source:
        state = self.state
        if not isinstance(state, Model):
            is_floats = hasattr(state, "dtype") and jnp.issubdtype(state.dtype, jnp.floating)
            return validation.dataset(data, mesh=mesh, dtype=state.dtype if is_floats else None)
        source = validation.dataset(data, mesh=mesh, like=state)
        if type(state).check_rows is not Model.check_rows:
            is_at_hand = source.mesh is None and not source.is_streamed
            state.check_rows((source if is_at_hand else source.sample()).x)
        return source
