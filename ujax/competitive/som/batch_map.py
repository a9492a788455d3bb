"""The batch map's step in a `fit`, which reads only as many rows as the present σ needs.

The rows are dealt into parts, each of which takes one at random from every run of consecutive rows.
So any few parts are an even sample, also of sorted data, and all of them hold every row once.
Each step goes on to the next parts. The few rows that are farthest out would be too loud in one
part and missed in the others, so every part has them, at a share of their weight.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from ujax.competitive import strays
from ujax.competitive.som import sums
from ujax.competitive.som.rule import Info, State, apply, inputs
from ujax.competitive.som.sums import Statistics
from ujax.core import cores, passes
from ujax.core.batch import Batch, BatchRule, Summed, Total, Update, padded, usual_length
from ujax.core.rounds import reweighted
from ujax.core.source import Source
from ujax.core.struct import Struct, static
from ujax.core.tracing import is_traced, namespace
from ujax.numerics import noise
from ujax.numerics.tiles import take

_ROWS_A_CELL = 4  # A step reads this many rows for each σ x σ of the lattice,
_LEAST_SHARE, _LEAST_ROWS = 16, (512, 2**16)  # and one row in so many, within these bounds.
_LEAST_WIDTH = 0.1
_FAR_ROWS = 32
_CYCLE = 8  # The steps take turns among so many parts. More would only take time to gather.
_LEAST_SHARED_NANOSECONDS = 2 * _LEAST_SHARE * passes.BLOCK_NANOSECONDS  # Of a whole pass.


def rule(key: Array, state: State, data: Source, sampled: bool) -> Update:
    """The step for ``data`` of mean weight 1. To be ``sampled``, σ must have come from a pair."""
    n, won = len(data), _Won(data.has_nan is not False)
    if not sampled or n <= _LEAST_ROWS[0]:
        return BatchRule(won, Partial(apply))
    # Uneven weights make a sample noisier, as if it had fewer rows.
    weight = np.ones(1, data.dtype) if data.weight is None else data.weight
    unevenness = ((weight**2).sum() / (weight > 0).sum()).astype(data.dtype)
    # A step on a sample of few rows is over sooner than the host could share it out.
    is_small = n * passes.row_nanoseconds(state, data.features) < _LEAST_SHARED_NANOSECONDS
    length = usual_length(n) // (2 * _LEAST_SHARE)
    length = max(min(length, passes.block_length(state, n, data.features)), 256)
    far = strays.farthest(data, _FAR_ROWS).astype(np.int32)
    step = _Sampled(won, noise.seed(key), np.int32(n), far, unevenness, length)
    is_plain = is_small and _is_at_hand(data) and not is_traced(step, state, data)
    return Partial(_Sampled.__call__, step) if is_plain else step


def _is_at_hand(data: Source) -> bool:
    return data.mesh is None and not data.is_streamed


class _Won(Struct):
    """`statistics`, for rows that are known to have NaN cells or to have none."""

    missing: bool = static()

    @jax.jit
    def __call__(self, state: State, batch: Batch) -> Statistics:
        return sums.by_winner(state.prototypes, *inputs(state, batch), self.missing)


class _Sampled(Summed):
    won: _Won
    seed: Any
    rows: Any
    far: Any  # The indices of the rows that are in every part.
    unevenness: Any
    length: int = static()  # Of a part.

    def over(self, state: State, total: Total) -> tuple[State, Info]:
        return apply(state, total(self.won, state))

    def __call__(self, state: State, batch: Batch) -> tuple[State, Info]:
        """The step on rows that one program holds."""
        count = self._parts_needed(state)

        @jax.jit  # One trace serves both the shapes and the loop.
        def of_part(part: Array) -> Statistics:
            rows, share = self._part(self._turn(state.step, count, part), self.rows, self.far)
            taken = jax.tree.map(lambda leaf: take(jnp.asarray(leaf), rows), batch)
            return self.won(state, reweighted(taken, share))

        def add(total: Statistics, part: Array) -> tuple[Statistics, None]:
            def more() -> Statistics:
                return jax.tree.map(jnp.add, total, of_part(part))

            return lax.cond(part < count, more, lambda: total), None

        parts = jnp.arange(self._parts(len(batch.x)))
        zero = jax.tree.map(jnp.zeros_like, of_part.eval_shape(parts[0]))
        return apply(state, lax.scan(add, zero, parts)[0])

    def shortcut(self, blocks: passes.Blocks, state: State) -> tuple[Total, list[np.ndarray]]:
        """For any other rows. Those that are not at hand are dealt from their `Source.sample`."""
        data, dealt = blocks.data, {}
        pool, far = data, self.far
        if not _is_at_hand(data):
            chosen = np.union1d(data.sample_indices(), far)
            pool, far = data.part(chosen), np.searchsorted(chosen, far)

        def deal(part: int) -> None:
            rows, share = self._part(part, len(pool), far)
            dealt[part] = padded(reweighted(pool.take(rows), share), self.length)

        def total(won: Any, state: State) -> Statistics:
            if (count := int(self._parts_needed(state))) >= self._parts(len(pool)):
                return blocks.total(won, state)
            parts = self._turn(int(state.step), count, np.arange(count)).tolist()
            cores.share(deal, [part for part in parts if part not in dealt])
            return passes.add_up(won, state, [[dealt[part] for part in parts]], None, data.example)

        return total, []

    def _parts(self, rows: Any) -> Any:
        return -(-rows // (self.length - _FAR_ROWS))

    def _turn(self, step: Any, count: Any, place: Any) -> Any:
        """Which part is at a ``place`` among a step's ``count``."""
        xp = namespace(self, step, count, place)
        return (step * count + place) % xp.clip(_CYCLE, count, self._parts(self.rows))

    def _part(self, part: Any, rows: Any, far: Any) -> tuple[Any, Any]:
        """A part's indices among so many ``rows``, and the share of each one's weight."""
        xp, parts, runs = namespace(self, part), self._parts(rows), self.length - _FAR_ROWS
        offset = (noise.bits((runs,), self.seed) >> 1).astype(np.int32) % parts
        index = xp.arange(runs, dtype=np.int32) * parts + (offset + part) % parts
        is_own = (index < rows) & (index[None] != far[:, None]).all(0)
        share = xp.full(_FAR_ROWS, 1 / self._parts(self.rows).astype(self.unevenness.dtype))
        return xp.concatenate([xp.minimum(index, rows - 1), far]), xp.concatenate([is_own, share])

    def _parts_needed(self, state: State) -> Any:
        xp, sheet = namespace(self, state), state.lattice
        first, last, steps, _ = map(xp.asarray, jax.tree.leaves(state.hyper.sigma))
        done = xp.asarray(state.step) / steps
        # This is the state's σ, or less if that ends at 0. The host compiles nothing for it.
        width = (
            xp.maximum(first, _LEAST_WIDTH) ** (1 - done) * xp.maximum(last, _LEAST_WIDTH) ** done
        )
        width = width if state.neighborhood == "gaussian" else width / 2
        cell = width if min(sheet.rows, sheet.columns) == 1 else width**2
        least = xp.clip(self.rows / _LEAST_SHARE, *_LEAST_ROWS)
        wanted = self.unevenness * xp.maximum(_ROWS_A_CELL * sheet.units / cell, least)
        every = self._parts(self.rows)
        count = xp.minimum(xp.ceil(wanted / self.length), every)
        return xp.where(done < 1, count, every).astype(np.int32)
