"""A trained probe's answers."""

import jax.numpy as jnp
from jax import Array

from ujax.generative.probe.rule import State, outputs
from ujax.generative.readouts import readout


@readout
def predict(state: State, x: Array) -> Array:
    """Each row's class, or its targets."""
    answers = outputs(state, x)
    if state.mean is None or state.std is None:
        return answers.argmax(-1)
    return answers.reshape(len(x), *state.mean.shape) * state.std + state.mean


@readout
def predict_proba(state: State, x: Array) -> Array:
    """The probability of each class."""
    if state.seen is None:
        raise ValueError("This probe is a regressor, since y held floats. Use predict.")
    return jnp.exp(outputs(state, x))
