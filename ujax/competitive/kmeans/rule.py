"""k-means: each centre moves to the mean of the rows that are nearest to it.

    Nᵢ ← m Nᵢ + nᵢ,    wᵢ ← wᵢ + Σ (x - wᵢ) / Nᵢ

The sum runs over the rows that centre i wins, and nᵢ is their weight. m is ``memory``: 0 gives the
step of Lloyd (1982), "Least squares quantization in PCM", and 1 the running mean of MacQueen
(1967) and of mini-batch k-means. With ``metric="cosine"``, rows and centres have length 1.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ujax.competitive import units
from ujax.competitive.kmeans import splitting
from ujax.competitive.units import Statistics
from ujax.core.batch import batch_update, remembered, unpack
from ujax.core.struct import Struct, static
from ujax.numerics.running import Mean
from ujax.numerics.sums import divide, normalize

Empty = Literal["split", "keep"]


class Hyper(Struct):
    memory: Array
    window: Array  # A batch lighter than this keeps enough memory to average over this weight.
    active: Array
    softness: Array


class State(units.Codebook):
    """``prototypes`` holds the centres wᵢ, k x features, and ``counts`` the Nᵢ."""

    counts: Array  # Nᵢ
    residuals: tuple[Array, Array]  # What rounding has dropped from the prototypes and the counts.
    step: Array
    hyper: Hyper
    metric: units.Metric = static()
    empty: Empty = static()
    code: units.Code = static()

    @property
    def competing(self) -> Array:
        """The mask of the active centres."""
        return units.first(self.hyper.active, len(self.prototypes))


class Info(NamedTuple):
    loss: Array  # The mean squared distance to the nearest centre, before the step.
    change: Array  # The share of the loss that moving the centres removed.
    empty: Array  # How many active centres had no rows.


@jax.jit
def statistics(state: State, batch: Any) -> Statistics:
    """Assign each row to its nearest centre, and sum nᵢ, Σ (x - wᵢ) and Σ |x - wᵢ|²."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    return units.compete(*units.inputs(state.metric, x, weight), state.prototypes, state.competing)


@jax.jit
def apply(state: State, stats: Statistics) -> tuple[State, Info]:
    """Move each centre to its mean, and deal with the empty ones."""
    mass = stats.count.sum()
    memory = remembered(state.hyper.memory, mass, state.hyper.window)
    past = Mean(state.prototypes, state.counts, state.residuals)
    prototypes, counts, residuals = past.add(stats.deviation, stats.count, memory)

    if state.metric == "cosine":  # Normalising leaves equal directions a rounding apart.
        rounding = stats.count * (4 * jnp.finfo(state.dtype).eps) ** 2
        stats = stats._replace(error=jnp.where(stats.error > rounding, stats.error, 0))
    empty = state.competing & (counts == 0)
    # A few mini-batches may miss a centre by chance.
    is_sure = (memory == 0) | (jnp.maximum(counts.sum(), state.step) >= 10 * state.hyper.active)
    revived = empty & is_sure & (state.empty == "split") & (stats.error.max() > 0)
    prototypes = splitting.revive(prototypes, stats, revived, state.step)
    if state.metric == "cosine":
        prototypes = jnp.where(prototypes.any(1)[:, None], normalize(prototypes), state.prototypes)

    change = jnp.where(revived.any(), 1, stats.gain(prototypes - state.prototypes))
    info = Info(divide(stats.error.sum(), mass), change, empty.sum())
    state = state.replace(prototypes=prototypes, counts=counts, residuals=residuals)
    return state.replace(step=state.step + 1), info


update = batch_update(statistics, apply)
