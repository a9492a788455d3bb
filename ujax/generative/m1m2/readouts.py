"""What a trained M1+M2 says about rows, and the rows that it draws."""

from typing import Any

import jax
from jax import Array

from ujax.generative import m2, vae
from ujax.generative.m1m2.rule import State, posteriors
from ujax.generative.m2.readouts import generate, wishes
from ujax.generative.readouts import drawn, readout


@readout
def predict_proba(state: State, x: Array) -> Array:
    """q(y | z₁) at the posterior mean of z₁, with a column a class."""
    return m2.predict_proba(state.m2, posteriors(state.m1, x))


@readout
def predict(state: State, x: Array) -> Array:
    """Each row's likeliest class."""
    return m2.predict(state.m2, posteriors(state.m1, x))


@readout
def encode(state: State, x: Array) -> Array:
    """Each row's style: the mean of z₂ at its likeliest class."""
    return m2.encode(state.m2, posteriors(state.m1, x))


def decode(state: State, z: Any, y: Any) -> Array:
    """The row of style z₂ and class ``y``, through the centres of p(z₁ | y, z₂) and p(x | z₁)."""
    return vae.decode(state.m1, m2.decode(state.m2, z, y))


def sample(state: State, key: Array, n: int, y: Any = None) -> tuple[Array, Array]:
    """``n`` new rows and their classes, which ``y`` fixes if given."""
    return drawn(_generate, state, key, wishes(state, n, y))


def _generate(state: State, key: Array, wished: Array) -> tuple[Array, Array]:
    upper_key, lower_key = jax.random.split(key)
    z, y = generate(state.m2, upper_key, wished)
    return vae.generate(state.m1, lower_key, z), y
