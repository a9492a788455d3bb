"""Run rounds until one converges: as one pure program if traced, and otherwise from the host.

Only the host shows progress, stops on divergence and writes checkpoints.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from ujax.core import cells, cores, limits, rounds, sharding
from ujax.core.history import DivergedError, History, field
from ujax.core.interrupts import prompt_exit
from ujax.core.progress import Bar
from ujax.core.resuming import Checkpoint
from ujax.core.tracing import namespace, select

_CHUNK_ROUNDS = 64
_CHUNK_SECONDS = 0.5
_CHECKPOINT_SECONDS = 10.0


class Job(NamedTuple):
    advance: rounds.Advance
    monitor: Callable[[Any], Any] | None
    patience: Any


class Run(NamedTuple):
    state: Any
    loss: Any
    rounds: Any
    converged: Any
    fault: Any
    best: Any  # With patience: the best state, its score and the round that followed it.


# Takes the run up to a given round or less, and returns it with a record of the new rounds.
Runner = Callable[[Job, Run, Any], tuple[Run, Any]]


def traced(job: Job, state: Any, total: int, differentiable: bool) -> tuple[Any, History]:
    """Up to ``total`` rounds as one program: a scan if ``differentiable``, or a while loop."""
    _check_room(total, 1)
    run, entries = (_scanned if differentiable else _looped)(job, _begin(job, state), total, total)
    return _result(run, entries, total)


def on_host(
    runner: Runner,
    job: Job,
    state: Any,
    total: int,
    *,
    unit: str,
    seconds: float,
    progress: bool | None,
    checkpoint: Checkpoint | None,
    info: Callable[[], Any],
    memo: list[Any],
    mesh: Mesh | None,
) -> tuple[Any, History]:
    """Up to ``total`` rounds of about so many ``seconds`` each, a few at a time.

    To resume from a ``checkpoint``, ``info()`` gives the tree of a round's info, and ``memo`` holds
    whatever else the rounds remember, which they replace in place.
    """
    _check_room(total, 1)
    run, parts = _begin(job, state), []
    if checkpoint is not None and checkpoint.path.exists():
        watched = None if job.monitor is None else jax.eval_shape(job.monitor, state)
        run, past = _resume(checkpoint, run, (info(), watched), memo, total, unit)
        parts.append(past)
    sharding.check_agreement((run.rounds, run.state), mesh)

    done, saved_at = int(run.rounds), -np.inf
    stopped = done == total or bool(run.converged)
    with prompt_exit(), Bar(progress, total, unit) as bar:
        while not stopped:
            cores.stop_if_cancelled()
            began = time.perf_counter()
            stride = min(max(int(_CHUNK_SECONDS / seconds), 1), _CHUNK_ROUNDS)
            stride = 1 if checkpoint is not None and saved_at < 0 else stride
            run, entries = runner(job, run, np.int32(min(done + stride, total)))
            ran = int(run.rounds) - done
            parts.append(jax.tree.map(lambda leaf, ran=ran: np.asarray(leaf)[:ran], entries))
            if len(parts) == 1:
                _check_room(total, sum(leaf.size for leaf in jax.tree.leaves(parts)) // ran)
            done, seconds = done + ran, (time.perf_counter() - began) / ran
            stopped = done == total or bool(run.converged)

            saving = checkpoint is not None and (stopped or began > saved_at + _CHECKPOINT_SECONDS)
            if int(run.fault) or ((stopped or saving) and _overflowed(run.state, state)):
                raise _diverged(int(run.fault), f"{unit} {done}")
            if saving and checkpoint is not None:
                checkpoint.write(run.state, (run[1:], _joined(parts), memo))
                saved_at = time.perf_counter()
            loss = field(parts[-1][0], "loss")
            bar.reach(done, None if loss is None else loss[-1])
    return _result(run._replace(rounds=np.int32(done)), _joined(parts), total)


def one_round(job: Job, run: Run, stop: Any = None) -> tuple[Run, Any]:
    """The `Runner` for a round that the host itself takes part in."""
    monitor = None if job.monitor is None else lambda state: _watch(job.monitor, state)
    run, entry = _advance(job._replace(monitor=monitor), run)
    return run, jax.tree.map(lambda leaf: np.asarray(leaf)[None], entry)


def _advance(job: Job, run: Run) -> tuple[Run, Any]:
    state, info, loss, converged, fault = job.advance(run.state, run.loss, run.rounds)
    watched = None if job.monitor is None else job.monitor(state)
    done, best = run.rounds + 1, run.best
    if job.patience is not None:
        xp, scores = namespace(watched), jax.tree.leaves(watched)
        if [np.shape(score) for score in scores] != [()]:
            raise ValueError("With patience, monitor must return one number, lower being better.")
        score = xp.nan_to_num(xp.asarray(scores[0], best[1].dtype), nan=np.inf, posinf=np.inf)
        best = select((score < best[1]) | (done == 1), (state, score, done), best)
        converged = converged | (done - best[2] >= job.patience)
    return Run(state, loss, done, converged & (fault == 0), fault, best), (info, watched)


def _going(run: Run, stop: Any) -> Array:
    return (run.rounds < stop) & ~run.converged & (run.fault == 0)


def _chunk(job: Job, run: Run, stop: Any, room: int = _CHUNK_ROUNDS) -> tuple[Run, Any]:
    def record(loop: tuple[Run, Any]) -> tuple[Run, Any]:
        later, entry = _advance(job, loop[0])
        slot = loop[0].rounds - run.rounds
        return later, jax.tree.map(lambda kept, new: kept.at[slot].set(new), loop[1], entry)

    entries = rounds.blank(jax.eval_shape(_advance, job, run)[1], room)
    return lax.while_loop(lambda loop: _going(loop[0], stop), record, (run, entries))


# The `Runner` for pure rounds, and one for those that are too small for XLA to split among cores.
chunk, chunk_on_one_core = (
    jax.jit(_chunk),
    cores.program(_chunk, small=True),
)
_looped = jax.jit(_chunk, static_argnums=3)


@jax.jit(static_argnums=3)
def _scanned(job: Job, run: Run, stop: Any, room: int) -> tuple[Run, Any]:
    """Reverse-mode gradients cannot pass through a while loop."""

    def frozen_once_stopped(run: Run, _: None) -> tuple[Run, Any]:
        later, entry = _advance(job, run)
        return select(_going(run, stop), later, run), entry

    return lax.scan(frozen_once_stopped, run, length=room)


@jax.jit
def _watch(monitor: Any, state: Any) -> Any:
    return monitor(state)


def _begin(job: Job, state: Any) -> Run:
    zero, worst = np.int32(0), jax.dtypes.canonicalize_dtype(float).type(np.inf)
    best = None if job.patience is None else (state, worst, zero)
    return Run(state, worst, zero, np.False_, zero, best)


def _result(run: Run, entries: Any, total: int) -> tuple[Any, History]:
    reached = namespace(run.rounds).minimum(np.arange(total), run.rounds - 1)
    info, watched = jax.tree.map(lambda leaf: leaf[reached], entries)
    history = cells.placed(History(info, watched, run.rounds, run.converged))
    return (run.state if run.best is None else run.best[0]), history


def _joined(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def _resume(
    checkpoint: Checkpoint, run: Run, entry: Any, memo: list[Any], total: int, unit: str
) -> tuple[Run, Any]:
    state, leaves = checkpoint.read(run.state)
    layout: Any = jax.tree.structure((run[1:], entry))
    rest, past = jax.tree.unflatten(layout, leaves[: layout.num_leaves])
    kept = leaves[layout.num_leaves :]
    run = Run(state, *rest)
    if int(run.rounds) > total:
        raise ValueError(
            f"checkpoint {checkpoint.path} has reached {unit} {run.rounds}, and cannot go back to "
            f"{total}. Ask for at least as many, or name another file."
        )
    # On other devices a run takes other shortcuts, which can start afresh.
    if list(map(np.shape, kept)) == list(map(np.shape, jax.tree.leaves(memo))):
        memo[:] = jax.tree.unflatten(jax.tree.structure(memo), kept)
    return run, past


def _check_room(total: int, numbers: int) -> None:
    limits.check(f"The history of {total:,} rounds", total * numbers, np.float32, copies=4)


def _overflowed(state: Any, start: Any) -> bool:
    """Whether a leaf that began finite no longer is: the last step's loss cannot show that."""
    return any(
        jnp.issubdtype(leaf.dtype, jnp.floating)
        and not np.isfinite(np.asarray(leaf)).all()
        and np.isfinite(np.asarray(first)).all()
        for leaf, first in zip(jax.tree.leaves(state), jax.tree.leaves(start), strict=True)
    )


def _diverged(step: int, where: str) -> DivergedError:
    what = f"the loss stopped being finite at step {step}" if step else "the state overflowed"
    where = "" if where == f"step {step}" else f", in {where}"
    if step == 1:
        cure = "It never was finite: look for NaN in x, or for values of an extreme scale."
    else:
        cure = "The likely cause is too high a learning_rate. Lower it, or standardise x."
    return DivergedError(f"Training diverged: {what}{where}. {cure}")
