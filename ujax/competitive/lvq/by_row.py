"""Learning vector quantisation, a row at a time."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ujax.competitive.lvq.rule import Info, State, inputs, is_wrong, pulls, rival
from ujax.core import schedules
from ujax.core.batch import Batch
from ujax.numerics import sequential
from ujax.numerics.sums import divide, dot


@jax.jit
def update_by_row(state: State, batch: Batch) -> tuple[State, Info]:
    """An `update` for each labelled row in turn, many times faster than a loop over it."""
    x, y, weight = inputs(state, batch)
    steps = sequential.steps(state.step, weight)
    rates = jax.vmap(lambda step: schedules.at(state.hyper.learning_rate, step))(steps[:-1])

    def learn(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, Array]:
        (w, credit), (x, y, weight, rate, step) = carry, row
        distances = sequential.squared_distances(w, x)
        if state.variant == "glvq":
            masks = y == state.labels, y != state.labels
            found = [sequential.smallest(jnp.where(mask, distances, jnp.inf)) for mask in masks]
        else:
            found = [sequential.smallest(distances)]
            if state.variant not in ("lvq1", "olvq1"):
                is_first = jnp.arange(len(distances)) == found[0][0]
                found.append(sequential.smallest(jnp.where(is_first, jnp.inf, distances)))
        rivals = [rival(state, i, distance, y) for i, distance in found]

        for (i, *_), h in zip(rivals, pulls(state.variant, state.hyper, step, rivals), strict=True):
            if state.variant == "olvq1":
                rate = rate / (1 + rate * credit[i])
                credit = lax.dynamic_update_index_in_dim(
                    credit, jnp.maximum(credit[i] + weight * h, 0), i, 0
                )
            moved = w[:, i] + jnp.clip(rate * weight * h, -1, 1) * (x - w[:, i])
            w = lax.dynamic_update_index_in_dim(w, moved, i, 1)
        return (w, credit), is_wrong(state.variant, rivals)

    rows = x, y, weight, rates, steps[:-1]
    (w, credit), wrong = lax.scan(learn, (state.prototypes.T, state.credit), rows)
    info = Info(divide(dot(weight, wrong), weight.sum()))
    return state.replace(prototypes=w.T, credit=credit, step=steps[-1]), info
