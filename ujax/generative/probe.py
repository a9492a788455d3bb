"""A classifier or a regressor on a VAE's latents.

    z ~ q(z | x)      loss = -log softmax(head(z))_y   or   ½ ‖head(z) - y‖²

The encoder stays frozen or, with ``fine_tune``, learns along with the head. Integer targets are
classes, and float ones are regressed.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax import networks
from ujax.core import gradient, sampling, schedules, validation
from ujax.core.batch import Batch, check_width, unpack
from ujax.core.classes import classified, of_batch
from ujax.core.driver import History
from ujax.core.loops import loop_options, train
from ujax.core.rows import Rows
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.generative import labels, vae
from ujax.generative.likelihoods import Columns, Model, broadcasting, normal, readout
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


class Info(NamedTuple):
    loss: Array


def init(
    key: Array,
    x: Any,
    y: Any,
    *,
    m1: vae.State,
    fine_tune: bool = False,
    latents: Latents = "samples",
    classes: int | None = None,
    hidden: int | Sequence[int] = 128,
    learning_rate: Schedule = 1e-3,
    weight_decay: ArrayLike = 0.01,
    head: Network = None,
    optimizer: gradient.Optimizer = None,
) -> State:
    """An untrained head on the encoder of ``m1``.

    Args:
        y: Integer classes with -1 for unlabelled, or float targets with NaN.
        fine_tune: Train the encoder too.
        latents: Train on "samples" of the posterior or on its "means". Read-outs use the means.
        hidden: The head's layer widths. ``()`` makes a linear probe.
        head: Your Flax module from z to a logit a class, or to the standardised targets.
    """
    validation.choice("latents", latents, Latents)
    data, seen, mean, std = _labelled(x, y, m1), None, None, None
    if classes is None and jnp.issubdtype(data.y.dtype, jnp.floating):
        mean, std = _target_moments(data.y)
        outputs = mean.size
    else:
        data, outputs = classified(data, None, classes)
        seen = labels.frequencies(data.y, outputs, m1.dtype) > 0
    head = head or networks.MLP(networks.widths(hidden), outputs)
    key, head_key = jax.random.split(validation.key(key))
    z = jnp.zeros((1, m1.latent), m1.dtype)
    encoder = {"encoder": m1.params["encoder"]}
    params = {"head": networks.start("head", head, head_key, outputs, z)}
    params, frozen = (params | encoder, {}) if fine_tune else (params, encoder)
    return State(
        params=params,
        opt_state=gradient.start(optimizer, params),
        step=jnp.int32(0),
        hyper=Hyper(
            schedules.cast("learning_rate", learning_rate, m1.dtype),
            validation.number("weight_decay", weight_decay, m1.dtype),
        ),
        optimizer=optimizer,
        frozen=frozen,
        likelihood=m1.likelihood,
        key=key,
        seen=seen,
        mean=mean,
        std=std,
        latents=latents,
        encoder=m1.encoder,
        head=head,
    )


def _outputs(state: State, x: Array, key: Array | None = None) -> Array:
    """Log-probabilities or standardised targets, from the posterior mean or, by key, a draw."""
    params = state.frozen | state.params
    inputs = state.likelihood.inputs(state.likelihood.values(x))
    q = normal(state.encoder.apply(params["encoder"], inputs))
    outputs = state.head.apply(params["head"], q.loc if key is None else q.sample(key))
    if state.seen is None:
        return outputs
    return jax.nn.log_softmax(jnp.where(state.seen, outputs, labels.IMPOSSIBLE))


@jax.jit
@broadcasting()
def update(state: State, batch: Batch) -> tuple[State, Info]:
    """One gradient step on the batch's labelled rows."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    if y is None:
        raise ValueError("A probe learns from targets. Pass ujax.Batch(x, y).")
    key = jax.random.fold_in(state.key, state.step) if state.latents == "samples" else None

    def loss(params: Any) -> tuple[Array, Info]:
        outputs = _outputs(state.replace(params=params), x, key)
        if state.seen is not None:
            value = labels.cross_entropy(outputs, of_batch(y, weight), weight)
        else:
            target = ((y - state.mean) / state.std).reshape(outputs.shape).astype(state.dtype)
            known = weight[:, None] * ~jnp.isnan(target)
            error = outputs - jnp.where(known > 0, target, 0)
            value = divide((known * error**2).sum(), 2 * known.sum())
        return value, Info(value)

    return gradient.step(state, loss)


@readout
def predict(state: State, x: Array) -> Array:
    """Each row's class, or its targets."""
    outputs = _outputs(state, x)
    if state.mean is None or state.std is None:
        return outputs.argmax(-1)
    return outputs.reshape(len(x), *state.mean.shape) * state.std + state.mean


@readout
def predict_proba(state: State, x: Array) -> Array:
    """The probability of each class."""
    if state.seen is None:
        raise ValueError("This probe is a regressor, since y held floats. Use predict.")
    return jnp.exp(_outputs(state, x))


def fit(
    key: Array,
    x: Any,
    y: Any,
    *,
    m1: vae.State,
    fine_tune: bool = False,
    epochs: int | None = None,
    batch_size: int | None = 100,
    learning_rate: Schedule | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train on the labelled rows. The other options are those of `init` and of `ujax.train`.

    By default it runs 20 epochs and at least 1,000 steps. The rate peaks at 0.01, or at 0.001
    when fine-tuning.
    """
    data = _labelled(x, y, m1, options.pop("mesh", None))
    loop = loop_options(options, train)
    init_key, train_key = jax.random.split(validation.key(key))
    epochs, steps = sampling.length(len(data.x), batch_size, epochs, max(1000, len(data.x) // 5))
    peak = (1e-3 if fine_tune else 1e-2) if learning_rate is None else learning_rate
    rate = gradient.annealed(peak, steps)
    state = init(
        init_key, data.x, data.y, m1=m1, fine_tune=fine_tune, learning_rate=rate, **options
    )
    return train(update, state, data, key=train_key, epochs=epochs, batch_size=batch_size, **loop)


def _labelled(x: Any, y: Any, m1: vae.State, mesh: Any = None) -> Batch:
    """The checked data, less its unlabelled rows if they can be told."""
    if not isinstance(m1, vae.State):
        raise ValueError("m1 must be a vae.State. vae.fit returns (state, history).")
    data = validation.dataset(x, y, dtype=m1.dtype, mesh=mesh)
    check_width(data.x.shape, m1.features)
    m1.check_rows(validation.sample(data.x).x)
    if data.y is None:
        raise ValueError("y must hold a class or a target for each row.")
    if validation.is_traced(data):
        return data
    targets = np.asarray(data.y).reshape(len(data.x), -1)
    if np.isinf(targets).any():
        raise ValueError("y holds infinity. Mark a row that has no target with NaN.")
    known = (~np.isnan(targets) if targets.dtype.kind == "f" else targets != -1).any(1)
    if not known.any():
        raise ValueError("y has no labelled rows. Label some.")
    kept = np.flatnonzero(known)
    if not isinstance(data.x, Rows):
        return validation.part(data, kept)
    return validation.part(data.replace(x=None), kept).replace(x=data.x[kept])


@jax.jit
def _target_moments(y: Array) -> tuple[Array, Array]:
    std = jnp.nanstd(y, axis=0)
    return jnp.nan_to_num(jnp.nanmean(y, axis=0)), jnp.where(std > 0, std, 1)
