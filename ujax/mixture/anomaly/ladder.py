"""Gaussian mixtures of 1, 2, 4, ... components, fitted and read as one.

Their components lie end to end, so every rung shares one pass over the rows and one compiled
program. Only the competition differs from `gmm`'s: it is held within each rung.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ujax.core import cores
from ujax.core.batch import Batch
from ujax.mixture import gmm
from ujax.mixture.gmm import averages
from ujax.mixture.gmm.rule import posterior
from ujax.numerics.gaussian import passes
from ujax.numerics.gaussian.density import Gaussians, prepare, product

_STEPS = 8
_FREEDOM = 4
_MOST_COMPONENTS = 63
_ROWS_A_COMPONENT = 2
_MOST_COVARIANCE_CELLS = 2**21


class Ladder(NamedTuple):
    weights: Array  # They sum to 1 over the whole ladder, with an equal share for each rung.
    means: Array
    covariances: Array


def component_count(rows: int, features: int) -> int:
    """The components in the tallest ladder that the rows can fill and memory can hold."""
    most = min(_MOST_COMPONENTS, rows // _ROWS_A_COMPONENT, _MOST_COVARIANCE_CELLS // features**2)
    return 2 ** max((most + 1).bit_length() - 1, 1) - 1


@partial(cores.program, static_argnames="has_nan")
def fit(rows: Batch, seeds: Array, ridge: Array, has_nan: bool) -> Ladder:
    """A few EM steps on standardised rows, from means at the rows numbered ``seeds``."""
    z, zero = rows.x, jnp.zeros_like(ridge)
    hyper = gmm.Hyper(zero, zero, zero, jnp.zeros_like(z[0]), ridge, jnp.int32(len(seeds)))
    narrow = jnp.full_like(z[0], jnp.maximum(ridge, 0.1))
    start = gmm.State.around(jnp.nan_to_num(z[seeds]), narrow, hyper, "full", "likelihood")

    def step(_: Array, state: gmm.State) -> gmm.State:
        moments, _ = passes.moments(_posterior, state.gaussians, z, None, rows.weight, has_nan)
        return averages.merge(state, moments, zero)

    end = lax.fori_loop(0, _STEPS, step, start)
    return Ladder(end.weights, end.means, end.covariances)


def strangeness(ladders: Ladder, z: Array, ridge: Array, has_nan: bool | None) -> Array:
    """-log p of each row, up to a constant, averaged over the rungs: ladders × rows.

    Components get Student's tails, so that one narrow component can't outvote the other rungs.
    """

    def of_ladder(g: Gaussians) -> Array:
        # What a cell adds to the distance on average: 1, less the ridge's share of its variance.
        ordinary = 1 - ridge * jnp.square(g.whitening).sum(1)

        def of_tile(distances: Array, rows: Array) -> Array:
            if has_nan is not False:
                distances += product("kd,td->kt", ordinary, jnp.isnan(rows).astype(z.dtype))
            tails = (_FREEDOM + z.shape[1]) / 2 * jnp.log(1 + distances / _FREEDOM)
            return -_posterior(g.log_peak[:, None] - tails)[1]

        return passes.read_distances(of_tile, g, z, has_nan)

    return _each(of_ladder, ladders)


def surprises(ladders: Ladder, z: Array) -> Array:
    """The Gaussians' -log p of each cell given its row, and alone: rows × 2 × features."""

    def of_tile(whole: Array, without: Array, alone: Array) -> Array:
        views = jnp.concatenate([whole[:, None], without, alone], axis=1)
        values = _posterior(views.reshape(len(views), -1))[1].reshape(views.shape[1:])
        without, alone = jnp.split(values[1:], 2)
        return jnp.stack([(without - values[:1]).T, -alone.T], axis=1)

    return _each(lambda g: passes.read_columns(of_tile, g, z), ladders).mean(0)


def _posterior(log_joint: Array, _: None = None) -> tuple[Array, Array]:
    rungs = len(log_joint).bit_length()
    parts = [posterior(log_joint[2**rung - 1 : 2 ** (rung + 1) - 1]) for rung in range(rungs)]
    shares, log_probs = zip(*parts, strict=True)
    return jnp.concatenate(shares), sum(log_probs[1:], log_probs[0]) / rungs + math.log(rungs)


def _each(function: Callable[[Gaussians], Array], ladders: Ladder) -> Array:
    return lax.map(lambda ladder: function(prepare(*ladder)), ladders)
