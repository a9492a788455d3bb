"""What a fitted mixture says about rows."""

from collections.abc import Callable
from functools import partial, wraps
from operator import length_hint
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from ujax.core import cells, limits, validation
from ujax.core.batch import Batch
from ujax.core.passes import block_length
from ujax.core.readouts import Function, rowwise, summed
from ujax.core.tracing import namespace
from ujax.mixture.gmm import covariance as shapes
from ujax.mixture.gmm.planning import expansion_of, plan
from ujax.mixture.gmm.rule import posterior
from ujax.mixture.gmm.state import State
from ujax.numerics.gaussian import passes


def _readout(function: Function) -> Function:
    """`rowwise`, with the state planned beforehand if the rows make many blocks."""
    by_blocks = rowwise(missing=True, tell_nan="has_nan")(function)

    @wraps(function)
    def public(state: State, x: Any) -> Any:
        rows = length_hint(x.x if isinstance(x, Batch) else x)
        length = block_length(state, rows, state.features)
        return by_blocks(plan(state, length) if rows > 4 * length else state, x)

    return cast(Function, public)


def _read(
    function: Callable[[Array], Array], state: State, x: Array, has_nan: bool | None
) -> Array:
    g, frame = state.gaussians, expansion_of(state)
    return passes.read(lambda log_joint, _: function(log_joint), g, x, None, has_nan, frame)


@_readout
def log_prob(state: State, x: Any, has_nan: bool | None = None) -> Array:
    """log p(x) of each row. NaN cells are integrated out."""
    values = _read(lambda joint: posterior(joint)[1], state, x, has_nan)
    return jnp.where(jnp.isnan(values), -jnp.inf, values)  # So far out that a distance overflowed.


@_readout
def predict_proba(state: State, x: Any, has_nan: bool | None = None) -> Array:
    """Each component's probability given each row, rows × k."""
    shares = _read(lambda joint: posterior(joint)[0].T, state, x, has_nan)
    return jnp.where(jnp.isnan(shares), state.gaussians.weights[None], shares)


encode = predict_proba


@_readout
def predict(state: State, x: Any, has_nan: bool | None = None) -> Array:
    """The index of each row's likeliest component."""
    return _read(lambda joint: joint.argmax(0), state, x, has_nan)


@rowwise(missing=True)
def impute(state: State, x: Any) -> Array:
    """``x`` with each NaN cell replaced by its expectation given the rest of its row."""
    return passes.fill(lambda log_joint: posterior(log_joint)[0], state.gaussians, x)


def sample(state: State, key: Array, n: int) -> Array:
    """``n`` new rows."""
    n = validation.size("n", n)
    limits.check(f"A sample of {n:,} rows", n * state.features, state.dtype, copies=3)
    return _sample(state, validation.key(key), n)


@partial(jax.jit, static_argnames="n")
def _sample(state: State, key: Array, n: int) -> Array:
    return passes.draw(key, state.gaussians, n)


def parameter_count(state: State) -> Any:
    """The number of free parameters."""
    k, d = namespace(state).asarray(state.hyper.active), state.features
    return k - 1 + k * d + shapes.parameter_count(state.covariance, k, d)


def aic(state: State, x: Any, weight: Any = None) -> Array:
    """Akaike's information criterion. Lower is better."""
    return _criterion(state, summed(log_prob, state, x, weight)[0], 2)


def bic(state: State, x: Any, weight: Any = None) -> Array:
    """The Bayesian information criterion, with weights as counts of rows. Lower is better."""
    log_likelihood, rows = summed(log_prob, state, x, weight)
    return _criterion(state, log_likelihood, namespace(rows).log(rows))


def _criterion(state: State, log_likelihood: Array, price: Any) -> Array:
    xp = namespace(state, log_likelihood, price)
    value = price * parameter_count(state) - 2 * xp.asarray(log_likelihood)
    return cells.placed(value.astype(state.dtype))
