"""What trained experts and their gate say about rows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ujax import networks
from ujax.core.readouts import rowwise
from ujax.mixture.experts.rule import State, forward

_readout = rowwise(most_rows=networks.CACHED_ROWS)


@_readout
def gating(state: State, x: Any) -> Array:
    """The gate's pᵢ, rows × k."""
    return jnp.exp(forward(state, x)[0]).T


@_readout
def opinions(state: State, x: Any) -> Array:
    """Each expert's own answer, rows × k × ...: class probabilities, or targets."""
    return _answers(state, forward(state, x)[1]).swapaxes(0, 1)


def predict_proba(state: State, x: Any) -> Array:
    """Each class's probability, rows × classes."""
    if state.targets is not None:
        raise ValueError("These experts learned float targets. Use predict, or fit integer y.")
    return _expected(state, x)


@_readout
def predict(state: State, x: Any) -> Array:
    """Each row's likeliest class, or its expected target."""
    expected = _expected(state, x)
    return expected.argmax(1) if state.targets is None else expected


@_readout
def _expected(state: State, x: Any) -> Array:
    log_gate, outputs = forward(state, x)
    mix = partial(jnp.einsum, "kn,kn...->n...", jnp.exp(log_gate), precision="highest")
    if state.objective == "competitive":
        return mix(_answers(state, outputs))
    return _answers(state, mix(outputs)[None])[0]


def _answers(state: State, outputs: Array) -> Array:
    if state.targets is None:
        return jax.nn.softmax(outputs)
    mean, spread = (part[None, None] for part in state.targets)
    return mean + spread * outputs.reshape(*outputs.shape[:2], *mean.shape[2:])
