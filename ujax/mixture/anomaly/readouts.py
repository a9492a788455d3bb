"""How strange rows are, and in which cells."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ujax.core import cells
from ujax.core.readouts import rowwise
from ujax.core.tracing import namespace
from ujax.mixture.anomaly import ladder
from ujax.mixture.anomaly.rule import State, terms, warp


@rowwise(missing=True, tell_nan="has_nan")
def score(state: State, x: Any, has_nan: bool | None = None) -> Array:
    """How strange each row is: higher is stranger. A NaN cell counts as an ordinary one."""
    joint, marginal = terms(state, x, has_nan)
    return joint + state.balance * marginal


def predict(state: State, x: Any) -> Array:
    """True for each row whose `score` is above the threshold."""
    scores = score(state, x)
    xp = namespace(scores)
    return cells.placed(xp.asarray(scores) > xp.asarray(state.threshold))


@rowwise(missing=True)
def explain(state: State, x: Any) -> Array:
    """How much stranger than usual each cell is, in nats, and 0 for NaN.

    It is the mean of two surprises: the cell's given the rest of its row, which catches a broken
    relation, and the cell's alone, which catches columns that are extreme together.
    """
    surprises = ladder.surprises(state.mixtures, warp(x, state.columns))
    return jnp.where(jnp.isnan(x), 0, (surprises - state.usual[None]).mean(1))
