"""Train a codec, and put its unused codes to work."""

import warnings
from typing import Any

import numpy as np
from jax import Array
from jax.sharding import Mesh

from ujax.competitive import coreset
from ujax.competitive.vq import lloyd
from ujax.competitive.vq.rule import Rule, State, update
from ujax.competitive.vq.start import init
from ujax.competitive.vq.subspaces import split
from ujax.core import cells, cores, fitting, passes, schedules, validation
from ujax.core.batch import Batch, check_width
from ujax.core.history import History
from ujax.core.loops import converge, train
from ujax.core.source import Source
from ujax.core.tracing import NotTraceable, is_traced
from ujax.core.validation import Data
from ujax.numerics import noise
from ujax.numerics.nearest import Nearest, nearest

_ROWS_A_CODE, _LEAST_ROWS = 256, 2**16  # Larger data is thinned.
_SURE_ROWS_A_CODE = 32  # With so many, a code that has just moved to its mean keeps some.


@fitting.entry(init, converge, train)
def fit(
    key: Array,
    x: Data,
    k: int,
    *,
    weight: Any = None,
    rule: Rule = "kmeans",
    batch_size: Any = "auto",
    epochs: int | None = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train a codec on a coreset of at most 256 rows a code, and `revive` its dead codes.

    By default "kmeans" takes steps of which all but the last read a sample, for about five passes
    in all, and "wta" takes 10 epochs of mini-batches.
    """
    _check_concrete("fit", key, x, weight, options)
    key, k = validation.key(key), validation.size("k", k)
    data = validation.dataset(x, weight=weight, mesh=mesh).replace(y=None)
    size = max(_ROWS_A_CODE * k, _LEAST_ROWS)
    data = coreset.draw(key, data, coreset.middle(data), size).sample(least=size)
    data = data.with_mean_weight_1()
    if isinstance(batch_size, str) and batch_size == "auto":
        batch_size = max(k, 32) if rule == "wta" else None

    if rule == "kmeans" and batch_size is None:
        options["epochs"] = epochs
        plan = fitting.full_batches(options, max_steps=lloyd.usual_steps(len(data), k), tol=0.0)
        state, history = _by_lloyd(key, data, k, plan, options)
        is_doubtful = np.asarray(history.empty)[-1] > 0
        suspects = np.flatnonzero(is_doubtful | (len(data) < _SURE_ROWS_A_CODE * k))
    else:
        plan = fitting.mini_batches(options, len(data), batch_size, epochs, usual_steps=(1, np.inf))
        if rule == "wta":
            options.setdefault("learning_rate", schedules.decay(0.3, 0.01, plan.steps))
        state = revive(init(key, data, k, rule=rule, **options), data)
        state, history = plan.run(update, state, data, key)
        suspects = np.arange(state.subspaces)
    state, spare = _revive(state, data, suspects)
    if spare == state.subspaces:
        message = f"x has fewer than k = {k} distinct rows. Lower k to save bits."
        warnings.warn(message, stacklevel=3)
    return state, history


def _by_lloyd(
    key: Array, data: Source, k: int, plan: fitting.Plan, options: dict[str, Any]
) -> tuple[State, History]:
    memory, is_given = options.pop("memory", None), options.get("start") is not None
    start = init(key, data, k, memory=0.0 if memory is None else memory, **options)
    start = revive(start, data) if is_given else start
    state, history = plan.run(lloyd.Lloyd(np.int32(plan.steps), noise.seed(key)), start, data, key)
    books: Any = state.codebooks
    if is_given:  # Noisy steps can undo a start that was good already.
        before, after = (
            passes.total(lloyd.statistics, s, data).error.sum(1) for s in (start, state)
        )
        is_better = (after <= before)[:, None, None]
        books = books.replace(
            prototypes=np.where(is_better, books.prototypes, start.codebooks.prototypes)
        )
    if memory is None:  # Or a small batch would later overwrite all the codes.
        books = books.replace(hyper=books.hyper.replace(window=np.asarray(books.counts).sum(-1)))
    return cells.placed(state.replace(codebooks=books)), history


def revive(state: State, x: Data) -> State:
    """Move the codes that no row uses onto the worst-coded rows, until all are in use.

    Codes stay unused only in a subspace with fewer than k distinct rows.
    """
    _check_concrete("revive", state, x)
    return _revive(state, validation.dataset(x, like=state), np.arange(state.subspaces))[0]


def _revive(state: State, data: Source, suspects: np.ndarray) -> tuple[State, int]:
    """The state with some subspaces revived, and how many of those have codes to spare."""
    check_width((len(data), data.features), state.features)
    if not len(suspects):
        return state, 0
    codes, columns = np.array(state.codebooks.prototypes), split(data.whole().x, state.subspaces)
    spare = cores.results(lambda i: _fill(codes[i], columns[i]), suspects.tolist())
    codebooks = state.codebooks.replace(prototypes=cells.placed(codes))
    return state.replace(codebooks=codebooks), sum(spare)


def _fill(codes: np.ndarray, rows: np.ndarray) -> bool:
    """Put a subspace's dead codes on the farthest rows of the worst cells, in place.

    The result says whether some are left over, for want of distinct rows.
    """
    data = Source(rows, dtype=codes.dtype, has_nan=False)
    while True:  # Each round lowers the distortion, so this ends.
        winner, error, *_ = passes.each(_match, codes.copy(), data)
        dead = np.flatnonzero(np.bincount(winner, minlength=len(codes)) == 0)
        # A code this near to another could not win a row from it.
        apart = np.flatnonzero(error > np.finfo(error.dtype).tiny * 1e4)
        if len(dead) == 0 or len(apart) == 0:
            return len(dead) > 0
        order = apart[np.argsort(-error[apart])]
        farthest = order[np.sort(np.unique(winner[order], return_index=True)[1])][: len(dead)]
        codes[dead[: len(farthest)]] = rows[farthest]


def _match(codes: Array, batch: Batch) -> Nearest:
    return nearest(batch.x, codes)


def _check_concrete(name: str, *arguments: Any) -> None:
    if is_traced(arguments):
        raise NotTraceable(
            f"vq.{name} looks at its results as it goes, so it cannot be traced. Use vq.init and "
            "vq.update under jit, or ujax.sweep in place of vmap."
        )
