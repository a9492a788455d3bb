"""What a trained layer says of rows."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ujax.core.readouts import rowwise
from ujax.hebbian.readout.rule import State, outputs


@rowwise()
def encode(state: State, x: Any) -> Array:
    """The outputs o, rows x outputs."""
    return outputs(state, x)


@rowwise()
def predict(state: State, x: Any) -> Array:
    """The class of largest output, or the outputs in the shape of the float targets."""
    o = outputs(state, x)
    if state.classes is None:
        return o.reshape(len(x), *state.target_shape)
    return jnp.argmax(jnp.where(state.seen[None], o, -jnp.inf), axis=1)
