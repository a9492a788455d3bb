"""k-means steps for a codec, which get as far in 5 passes as plain ones do in 25.

All steps but the last read one part of the rows, whose noise shakes codes out of poor places. Their
stride falls from overshooting the mean to stopping short, which calms the noise. The few rows that
are farthest out would be too loud in one part and missed in the others, so every part has them.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.competitive import kmeans, strays
from ujax.competitive.units import Statistics
from ujax.competitive.vq.rule import State
from ujax.competitive.vq.subspaces import each_subspace
from ujax.core import cores, passes
from ujax.core.batch import Batch, Summed, Total, padded, unpack, usual_length
from ujax.core.source import Source
from ujax.numerics import noise

_ROWS_A_CODE = 10  # In a part.
_MOST_PARTS = 10
_ROWS_A_FAR_ROW = 16


class Progress(NamedTuple):
    loss: Array
    change: Array
    empty: Array  # How many codes had no rows, in each subspace.


def part_length(rows: int, k: int) -> int:
    """The rows in a part, which is all of them if they are too few for two."""
    length = max(usual_length(rows) // _MOST_PARTS, _ROWS_A_CODE * k, 1024)
    return rows if rows < 2 * length else -(-length // 256) * 256


def usual_steps(rows: int, k: int) -> int:
    """Enough for about four rounds of the parts."""
    return int(np.clip(4 * round(rows / part_length(rows, k)) - 3, 17, 29))


@jax.jit
def statistics(state: State, batch: Batch) -> Statistics:
    """Those of k-means, stacked by subspace."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    return each_subspace(
        lambda columns, codebook: kmeans.statistics(codebook, Batch(columns, None, weight)),
        x,
        state.codebooks,
    )


class Lloyd(Summed):
    """One of so many ``steps``. Only the `shortcut` reads parts."""

    steps: Any
    seed: Any

    def over(self, state: State, total: Total) -> tuple[State, Progress]:
        return _apply(state, total(statistics, state), self.steps, isinstance(total, _Parts))

    def shortcut(
        self, blocks: passes.Blocks, state: State
    ) -> tuple[Total, list[np.ndarray]] | None:
        data = blocks.data
        if (length := part_length(len(data), state.k)) == len(data):
            return None
        return _Parts(_deal(self.seed, data, state, length), self.steps), []


@dataclasses.dataclass
class _Parts:
    blocks: list[list[Batch]]
    steps: int

    def __call__(self, statistics: Any, state: State) -> Statistics:
        step = int(np.asarray(state.codebooks.step)[0])
        is_last = step + 1 >= self.steps
        chosen = self.blocks if is_last else [self.blocks[step % len(self.blocks)]]
        wave = [block for part in chosen for block in part]
        return passes.add_up(statistics, state, [wave], None, lambda: wave[0])


def _deal(seed: Any, data: Source, state: State, length: int) -> list[list[Batch]]:
    """Parts of ``length`` rows, each cut into blocks for the cores. Together they are the data."""
    n, least_far = len(data), length // _ROWS_A_FAR_ROW
    count = -(-(n - least_far) // (length - least_far))
    each = -(-(n - length) // (count - 1))
    weight = np.ones(n, data.dtype) if data.weight is None else data.weight
    far = strays.farthest(data, length - each)
    others = np.delete(np.arange(n), far)
    others = others[np.argsort(noise.bits(others.shape, seed))]
    weight = weight.copy()
    weight[far] /= count

    size, cost = length // 2, passes.row_nanoseconds(state, data.features)
    while size * cost > 4 * passes.BLOCK_NANOSECONDS and size >= max(4 * state.k, 512):
        size //= 2

    def part(place: int) -> list[Batch]:
        rows = np.concatenate([far, others[place::count]])
        runs = np.split(rows, range(size, len(rows), size))
        return [padded(Batch(data.take(run).x, None, weight[run]), size) for run in runs]

    return cores.results(part, range(count))


@jax.jit
def _apply(state: State, stats: Statistics, steps: Any, is_part: Any) -> tuple[State, Progress]:
    is_early = state.step + 1 < steps
    falling = 1.5 - state.step / steps * jnp.where(is_part, 1, 0.5)
    stride = jnp.where(is_early, falling, 1).astype(state.dtype)
    # A part may miss a small cluster by chance, which must not cost it its code.
    # The first step does move the codes that it misses, since seeds can be copies of one another.
    is_spared = is_part & is_early & (state.step > 0) & (stats.count == 0)
    stats = Statistics(
        jnp.where(is_spared, 1e-30, stats.count), stride * stats.deviation, stats.error
    )
    codebooks, infos = jax.vmap(kmeans.apply)(state.codebooks, stats)
    progress = Progress(infos.loss.sum(), jnp.where(is_early, 1, infos.change.max()), infos.empty)
    return state.replace(codebooks=codebooks), progress
