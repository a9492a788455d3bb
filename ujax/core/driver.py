"""What the loops share: a pure chunk of rounds, and the host driver around it.

A round is an epoch of `train` or a step of `converge`. Only the driver shows progress, stops on
divergence or checkpoints, and only when nothing is traced.
"""

import os
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.core import interrupts, limits, validation
from ujax.core.checkpoint import load, save
from ujax.core.schedules import as_pytree
from ujax.core.struct import Struct
from ujax.numerics import noise

_CHUNK_ROUNDS = 64
_CHUNK_SECONDS = 0.5
_CHECKPOINT_SECONDS = 10.0

interrupts.do_not_wait_at_exit()


class DivergedError(FloatingPointError, ValueError):
    """Training produced NaN or infinity."""


class History(Struct):
    """An entry a round. After an early stop the last entry repeats, so the shape is fixed.

    The fields of the rule's ``Info`` are also attributes: ``history.loss``.
    """

    info: Any
    monitor: Any  # What `monitor` returned after each round, or None.
    steps: Array  # How many rounds ran.
    converged: Array  # Whether the tolerance was met or patience ran out.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "info":
            raise AttributeError(name)
        found = field(self.info, name)
        if found is None:
            raise AttributeError(f"Neither History nor the rule's info has {name!r}.")
        return found


def field(info: Any, name: str) -> Any:
    """An entry of an info, whether that is a dict or a record, or None."""
    return info.get(name) if isinstance(info, dict) else getattr(info, name, None)


class Round(NamedTuple):
    """What one round gives."""

    state: Any
    info: Any
    converged: Any
    fault: Any  # The first step whose loss was not finite, counted from 1, or 0.


class _Run(NamedTuple):
    state: Any
    last_info: Any
    rounds: Any
    converged: Any
    fault: Any
    # With patience: the best state, its score and the round that followed it.
    best: Any


def run(
    advance: Callable[[Any, Any, Array], Round],
    state: Any,
    rounds: int,
    *,
    unit: str,
    differentiable: bool,
    monitor: Callable[[Any], Any] | None,
    patience: int | None,
    progress: bool | None,
    checkpoint: str | os.PathLike[str] | None = None,
    work: Any = None,
    settings: Any = (),
) -> tuple[Any, History]:
    """Call ``advance(state, last_info, round)``, a callable pytree, up to ``rounds`` times.

    With ``work`` from `ujax.core.piecewise`, ``advance`` holds only a few rows and gives the
    shapes, and ``work(state, round)`` returns what takes its place in each round.
    ``settings`` holds any numbers that a checkpoint must match, and that are not leaves already.
    """
    if patience is not None:
        if monitor is None:
            raise ValueError("patience needs monitor=, a function of the state to minimise.")
        patience = validation.number("patience", patience, jnp.int32, low=1)  # type: ignore[assignment]
    job = (advance, as_pytree(monitor), patience)
    traced = validation.is_traced(job, state)
    now, entry = _begin(job, state)
    numbers = rounds * sum(leaf.size for leaf in jax.tree.leaves(entry))
    limits.check(f"The history of {rounds:,} {unit}s", numbers, _float(), copies=4)

    if traced:
        if checkpoint is not None:
            raise ValueError("checkpoint cannot be written under jit, vmap or sweep. Leave it out.")
        now, entries = _chunk(job, now, entry, rounds, size=rounds, scan=differentiable)
        reached = jnp.minimum(jnp.arange(rounds), now.rounds - 1)
        entries = jax.tree.map(lambda leaf: leaf[reached], entries)
    else:
        settings = settings, None if work is None else work.origin
        now, entries = _drive(job, now, entry, rounds, unit, progress, checkpoint, work, settings)
        last = np.minimum(np.arange(rounds), int(now.rounds) - 1)
        entries = jax.device_put(jax.tree.map(lambda leaf: leaf[last], entries))
    history = History(entries[0], entries[1], now.rounds, now.converged)
    return (now.state if now.best is None else now.best[0]), history


def _begin(job: Any, state: Any) -> tuple[_Run, Any]:
    """The run before its first round, and a blank entry of its history."""
    shapes = _probe.eval_shape(job, state)
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    if job[2] is not None and [leaf.shape for leaf in jax.tree.leaves(blank[1])] != [()]:
        raise ValueError("With patience, monitor must return one number, lower being better.")
    zero = np.int32(0)
    best = None if job[2] is None else (state, np.array(np.inf, _float()), zero)
    return _Run(state, blank[0], zero, np.False_, zero, best), blank


@jax.jit
def _probe(job: Any, state: Any) -> Any:
    advance, monitor, _ = job
    step = advance(state, None, jnp.int32(0))
    return step.info, None if monitor is None else monitor(step.state)


@partial(jax.jit, static_argnames=("size", "scan"))
def _chunk(
    job: Any, now: _Run, blank: Any, stop: Any, *, size: int, scan: bool
) -> tuple[_Run, Any]:
    """Advance to round ``stop``, or by ``size`` rounds, and record each."""
    advance, monitor, patience = job

    def going(now: _Run) -> Array:
        return (now.rounds < stop) & ~now.converged & (now.fault == 0)

    def one_round(now: _Run) -> tuple[_Run, Any]:
        state, info, converged, fault = advance(now.state, now.last_info, now.rounds)
        watched = None if monitor is None else monitor(state)
        rounds, best = now.rounds + 1, now.best
        if patience is not None:
            score = jax.tree.leaves(watched)[0].astype(best[1].dtype)
            score = jnp.where(jnp.isnan(score), jnp.inf, score)
            best = _select((score < best[1]) | (rounds == 1), (state, score, rounds), best)
            converged |= rounds - best[2] >= patience
        return _Run(state, info, rounds, converged & (fault == 0), fault, best), (info, watched)

    if scan:  # Reverse-mode gradients cannot pass through a while loop.

        def frozen_once_stopped(now: _Run, _: None) -> tuple[_Run, Any]:
            later, entry = one_round(now)
            return _select(going(now), later, now), entry

        return lax.scan(frozen_once_stopped, now, length=size)

    def record(loop: tuple[_Run, Any]) -> tuple[_Run, Any]:
        later, entry = one_round(loop[0])
        slot = loop[0].rounds - now.rounds
        return later, jax.tree.map(lambda kept, new: kept.at[slot].set(new), loop[1], entry)

    entries = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape)), blank)
    return lax.while_loop(lambda loop: going(loop[0]), record, (now, entries))


def _drive(
    job: Any,
    now: _Run,
    blank: Any,
    rounds: int,
    unit: str,
    progress: bool | None,
    checkpoint: Any,
    work: Any,
    settings: Any,
) -> tuple[_Run, Any]:
    from tqdm.auto import tqdm

    start = now.state
    entries = jax.tree.map(lambda leaf: np.zeros((rounds, *leaf.shape), leaf.dtype), blank)
    if checkpoint is not None:
        origin = fingerprint((job, start)) * np.prod(1 + fingerprint(settings))
        if os.path.exists(checkpoint):
            now, entries = _resume(checkpoint, origin, job, now, entries)

    # Placing everything first gives the first chunk the same signature as those that follow.
    job, now = _placed((job, now))
    done, saved_at = int(now.rounds), -np.inf
    # A chunk of one round finds the pace, which a small job need not know.
    is_small = checkpoint is None and sum(map(np.size, jax.tree.leaves((job, now)))) <= 2**19
    stride = 8 if is_small else 1
    stopped = done == rounds or bool(now.converged)
    writes = work is None or work.writes
    hidden = None if progress is None else not progress
    delay = 0 if progress else 2
    with tqdm(total=rounds, initial=done, unit=unit, disable=hidden, delay=delay) as bar:
        while not stopped:
            began = time.perf_counter()
            if work is not None:
                job, stride = (work(now.state, done), *job[1:]), 1
            stop = np.int32(min(done + stride, rounds))
            now, new = _chunk(job, now, blank, stop, size=_CHUNK_ROUNDS, scan=False)
            ran = int(now.rounds) - done
            for kept, part in zip(jax.tree.leaves(entries), jax.tree.leaves(new), strict=True):
                kept[done : done + ran] = np.asarray(part)[:ran]
            done += ran
            stopped = done == rounds or bool(now.converged)
            pace = (time.perf_counter() - began) / ran
            stride = int(np.clip(_CHUNK_SECONDS / pace, 1, _CHUNK_ROUNDS))

            saving = checkpoint is not None and (stopped or began > saved_at + _CHECKPOINT_SECONDS)
            if int(now.fault) or ((stopped or saving) and _overflowed(now.state, start)):
                raise _diverged(int(now.fault), f"{unit} {done}")
            if saving and writes:
                save(checkpoint, {"run": now._asdict(), "history": entries, "origin": origin})
                saved_at = time.perf_counter()
            if (loss := field(entries[0], "loss")) is not None:
                bar.set_postfix(loss=f"{np.mean(loss[done - 1]):.5g}", refresh=False)
            bar.update(ran)
    return now, entries


def _placed(tree: Any) -> Any:
    """`jax.device_put`, less its cost for each leaf that is on a device already."""
    return jax.tree.map(lambda a: a if isinstance(a, jax.Array) else jax.device_put(a), tree)


def _resume(path: Any, origin: np.ndarray, job: Any, now: _Run, entries: Any) -> tuple[_Run, Any]:
    saved = load(path, like={"run": now._asdict(), "history": entries, "origin": origin})
    # This is what a checkpoint of ujax 0.1 holds.
    magnitudes = [np.nansum(abs(values), dtype=float) for values in _thinned((job, now.state))]
    if not (agree(saved["origin"], origin) or agree(saved["origin"], magnitudes)):
        raise ValueError(
            f"checkpoint {path} is from a run with other data, settings or key. "
            "Delete it, or name another file."
        )
    return _Run(**saved["run"]), jax.tree.map(np.array, saved["history"])


def fingerprint(tree: Any) -> np.ndarray:
    """A number for each leaf. Floats are not hashed, so it survives another machine's rounding."""

    def mark(values: np.ndarray) -> float:
        if not jnp.issubdtype(values.dtype, jnp.floating):
            return zlib.crc32(values.astype(np.int64).tobytes())
        wide = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
        # The random projection feels signs and order, and the norm keeps the sum clear of 0.
        return 8 * np.linalg.norm(wide) + wide @ np.random.RandomState(0).uniform(-2, 2, len(wide))

    return np.array([mark(values) for values in _thinned(tree)], float)


def agree(marks: Any, others: Any) -> bool:
    """Whether two fingerprints are the same but for rounding."""
    return np.allclose(marks, others, rtol=1e-4, atol=0, equal_nan=True)


def _thinned(tree: Any) -> Iterator[np.ndarray]:
    """A million or two of each leaf's numbers, at most."""
    for leaf in jax.tree.leaves(tree):
        is_key = jnp.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
        values = np.ravel(noise.seed(leaf) if is_key else leaf)
        yield values[:: len(values) // 2**20 | 1]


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


def _select(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), yes, no)


def _float() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)
