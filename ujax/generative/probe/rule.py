"""A classifier or a regressor on a VAE's latents.

    z ~ q(z | x)      loss = -log softmax(head(z))_y   or   ½ ‖head(z) - y‖²

The encoder stays frozen or, with ``fine_tune``, learns along with the head. Integer targets are
classes, and float ones are regressed.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import gradient, targets
from ujax.core.batch import Batch, unpack
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.generative import labels
from ujax.generative.likelihoods import Columns, Model, broadcasting, normal
from ujax.networks import Network
from ujax.numerics.sums import divide

Latents = Literal["samples", "means"]


class Hyper(Struct):
    learning_rate: Schedule
    weight_decay: Array


class State(Model):
    frozen: Any  # The encoder's variables, unless they are in `params` to be fine-tuned.
    likelihood: Columns
    key: Array
    seen: Array | None  # For classes: which have a labelled row.
    mean: Array | None  # For regression: what standardises the targets.
    std: Array | None
    latents: Latents = static()
    encoder: Network = static()
    head: Network = static()

    @property
    def classes(self) -> int | None:
        return None if self.seen is None else self.seen.shape[-1]

    def check_targets(self, y: np.ndarray) -> None:
        if self.classes is not None:
            targets.check_below(y, self.classes)


class Info(NamedTuple):
    loss: Array


def outputs(state: State, x: Array, key: Array | None = None) -> Array:
    """Log-probabilities or standardised targets, from the posterior mean or, by key, a draw."""
    params = state.frozen | state.params
    inputs = state.likelihood.inputs(state.likelihood.values(x))
    q = normal(state.encoder.apply(params["encoder"], inputs))
    answers = state.head.apply(params["head"], q.loc if key is None else q.sample(key))
    if state.seen is None:
        return answers
    return jax.nn.log_softmax(jnp.where(state.seen, answers, labels.IMPOSSIBLE))


@jax.jit
@broadcasting()
def update(state: State, batch: Batch) -> tuple[State, Info]:
    """One gradient step on the batch's labelled rows."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    if y is None:
        raise ValueError("A probe learns from targets. Pass ujax.Batch(x, y).")
    key = jax.random.fold_in(state.key, state.step) if state.latents == "samples" else None

    def loss(params: Any) -> tuple[Array, Info]:
        answers = outputs(state.replace(params=params), x, key)
        if state.seen is not None:
            value = labels.cross_entropy(answers, targets.of_batch(y, weight), weight)
        else:
            target = ((y - state.mean) / state.std).reshape(answers.shape).astype(state.dtype)
            known = weight[:, None] * ~jnp.isnan(target)
            error = answers - jnp.where(known > 0, target, 0)
            value = divide((known * gradient.tempered(error**2 / 2)).sum(), known.sum())
        return value, Info(value)

    return gradient.step(state, loss)
