"""What a trained M2 says about rows, and the rows that it draws."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers

from ujax.core import validation
from ujax.core.batch import check_width
from ujax.core.source import Source
from ujax.core.tracing import namespace
from ujax.generative import labels
from ujax.generative.m2.programs import State, log_q_y, model, p_x, q_z
from ujax.generative.readouts import blank_rows, drawn, readout


@readout
def predict_proba(state: State, x: Array) -> Array:
    """q(y | x), with a column a class."""
    return jnp.exp(log_q_y(state, state.likelihood.values(x)))


@readout
def predict(state: State, x: Array) -> Array:
    """Each row's likeliest class."""
    return log_q_y(state, state.likelihood.values(x)).argmax(-1)


@readout
def encode(state: State, x: Array) -> Array:
    """Each row's style: the mean of q(z | x, y) at its likeliest class."""
    values = state.likelihood.values(x)
    return q_z(state, values, log_q_y(state, values).argmax(-1)).loc


def decode(state: State, z: Any, y: Any) -> Array:
    """The centre of p(x | y, z) in the data's units. ``y`` is one class, or one a row."""
    z = validation.table(z, "z")
    check_width(z.shape, state.latent)
    y = labels.requested(y, state.classes, len(z))
    return _decode(state, namespace(z, y).column_stack([z, y]))


@partial(readout, width="code_width")
def _decode(state: State, code: Array) -> Array:
    z, y = code[:, :-1], code[:, -1].astype(jnp.int32)
    return state.likelihood.restore(p_x(state, z, y).mean)


def sample(state: State, key: Array, n: int, y: Any = None) -> tuple[Array, Array]:
    """``n`` new rows and their classes, which ``y`` fixes if given."""
    return drawn(generate, state, key, wishes(state, n, y))


def wishes(state: Any, n: int, y: Any) -> Source:
    """A row for each one to draw. It holds the class, or -1 if that is to be drawn too."""
    rows = blank_rows(state, n, -1)
    return rows if y is None else blank_rows(state, n, labels.requested(y, state.classes, n))


def generate(state: State, key: Array, wished: Array) -> tuple[Array, Array]:
    """A draw of the model for each of some `wishes`."""
    (class_key, key), y = jax.random.split(key), wished[:, 0].astype(jnp.int32)
    y = jnp.where(
        y < 0, jax.random.categorical(class_key, labels.log(state.prior), shape=y.shape), y
    )
    x = handlers.trace(handlers.seed(model, key)).get_trace(state, y=y)["x"]["value"]
    return state.likelihood.restore(x.astype(state.dtype)), y
