"""The online map, a row at a time."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ujax.competitive import lattice as lattices
from ujax.competitive.som.rule import Info, State, inputs, report
from ujax.core import schedules
from ujax.numerics import sequential
from ujax.numerics.sums import divide, normalize


@partial(jax.jit, static_argnames="missing")
def update_by_row(state: State, batch: Any, missing: bool = True) -> tuple[State, Info]:
    """An online `update` for each row in turn, many times faster than a loop over it.

    ``missing=False`` promises that no cell is NaN, which saves a little more.
    """
    if state.hyper.learning_rate is None:
        raise ValueError("learning_rate is None, so this is a batch map. Use som.update.")
    x, weight = inputs(state, batch)
    steps = sequential.steps(state.step, weight)
    rate, sigma = (
        jax.vmap(lambda step, value=value: schedules.at(value, step))(steps[:-1])
        for value in (state.hyper.learning_rate, state.hyper.sigma)
    )

    def learn(w: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        x, rate, sigma = row
        winner, distance = sequential.smallest(sequential.squared_distances(w, x, missing))
        f = lattices.neighborhood(state.lattice, winner, sigma, state.neighborhood)
        w = w + jnp.minimum(rate * f, 1)[None] * sequential.differences(w, x, missing)
        return (w if state.metric == "euclidean" else normalize(w.T).T), distance

    w, distance = lax.scan(learn, state.prototypes.T, (x, rate * weight, sigma))
    info = report(state, w.T, divide(jnp.sum(weight * distance), weight.sum()))
    return state.replace(prototypes=w.T, step=steps[-1]), info
