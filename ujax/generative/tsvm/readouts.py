"""A trained transductive SVM's answers."""

import jax.numpy as jnp
from jax import Array

from ujax.core.readouts import rowwise
from ujax.generative.tsvm.rule import State, decision


@rowwise()
def decision_function(state: State, x: Array) -> Array:
    """f(x), with a column a class."""
    return decision(state, x)


@rowwise()
def predict(state: State, x: Array) -> Array:
    """The class of highest f(x), among those that have a labelled row."""
    return jnp.where(state.bias[None] > -1, decision(state, x), -jnp.inf).argmax(1)
