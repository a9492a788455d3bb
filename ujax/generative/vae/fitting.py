"""Start a variational autoencoder, and train it."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from ujax import networks
from ujax.core import cells, fitting, gradient, schedules, validation
from ujax.core.history import History
from ujax.core.loops import train
from ujax.core.schedules import Schedule
from ujax.core.validation import Data
from ujax.generative import columns
from ujax.generative.likelihoods import broadcasting
from ujax.generative.vae.rule import Hyper, State, update


def init(
    key: Array,
    x: Data,
    *,
    weight: Any = None,
    latent: int | None = None,
    hidden: int | Sequence[int] | None = None,
    likelihood: columns.Name = "auto",
    learning_rate: Schedule = 1e-3,
    beta: Schedule = 1.0,
    weight_decay: ArrayLike = 0.04,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    optimizer: gradient.Optimizer = None,
) -> State:
    """An untrained model.

    Args:
        key: Seeds the weights and the noise of training.
        x: Rows, which set each column's likelihood and scale.
        weight: A weight a row.
        latent: The size of z. By default 50, or the number of columns if that is less.
        hidden: Each network's layer widths. By default two of 128 to 500, by the size of ``x``.
        likelihood: "bernoulli" for values in [0, 1], "gaussian", or "auto" to suit each column.
        learning_rate: A number or a schedule.
        beta: The weight of the KL term, a number or a schedule.
        weight_decay: Shrinks weights by this share of the learning rate each step.
        encoder: Your Flax module from rows to ``latent`` means, then as many raw scales.
        decoder: Your Flax module from z to a logit a column if all columns are Bernoulli, and
            otherwise to a mean or logit a column, then as many raw scales.
        optimizer: A function from a learning rate to an Optax optimiser. By default Adam.
    """
    key, data = validation.key(key), validation.dataset(x, weight=weight)
    chosen = columns.choose(data, likelihood)
    latent = min(50, data.features) if latent is None else validation.size("latent", latent)
    width = networks.default_width(len(data), data.features)
    hidden = networks.widths((width, width) if hidden is None else hidden)
    hyper = Hyper(
        schedules.cast("learning_rate", learning_rate, data.dtype),
        schedules.cast("beta", beta, data.dtype),
        validation.number("weight_decay", weight_decay, data.dtype),
    )
    blank = State(
        params=None,
        opt_state=None,
        step=cells.placed(np.int32(0)),
        hyper=hyper,
        optimizer=optimizer,
        likelihood=chosen,
        key=key,
        latent=latent,
        encoder=encoder or networks.MLP(hidden, 2 * latent),
        decoder=decoder or networks.MLP(hidden[::-1], chosen.outputs),
        header=data.header,
    )
    return _with_weights(blank)


@jax.jit
@broadcasting()
def _with_weights(state: State) -> State:
    key, first, second = jax.random.split(state.key, 3)
    x, z = (jnp.zeros((1, size), state.dtype) for size in (state.features, state.latent))
    params = {
        "encoder": networks.start("encoder", state.encoder, first, 2 * state.latent, x),
        "decoder": networks.start("decoder", state.decoder, second, state.likelihood.outputs, z),
    }
    return state.replace(params=params, opt_state=gradient.start(state.optimizer, params), key=key)


@fitting.entry(init, train)
def fit(
    key: Array,
    x: Data,
    *,
    weight: Any = None,
    epochs: int | None = None,
    batch_size: int | None = 250,
    learning_rate: Schedule = 2e-3,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train a model.

    By default it runs 300 epochs, but no fewer than 2,000 steps and no more than 72,000. A number
    as ``learning_rate`` is the peak of a warm-up and a cosine decay.
    """
    key, data = validation.key(key), validation.dataset(x, weight=weight, mesh=mesh)
    steps = int(np.clip(300 * len(data) // 250, 2000, 72_000))
    plan = fitting.mini_batches(options, len(data), batch_size, epochs, usual_steps=(steps, steps))
    state = init(key, data, learning_rate=gradient.annealed(learning_rate, plan.steps), **options)
    return plan.run(update, state, data, key)
