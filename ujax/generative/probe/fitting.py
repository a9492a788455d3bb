"""Start a probe, and train it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from ujax import networks
from ujax.core import cells, fitting, gradient, schedules, targets, validation
from ujax.core.batch import check_width
from ujax.core.history import History
from ujax.core.loops import train
from ujax.core.schedules import Schedule
from ujax.core.source import Source
from ujax.core.tracing import has_tracer
from ujax.core.validation import Data
from ujax.generative import labels, vae
from ujax.generative.likelihoods import broadcasting
from ujax.generative.probe.rule import Hyper, Latents, State, update
from ujax.numerics import scales


def init(
    key: Array,
    x: Data,
    y: Any,
    *,
    m1: vae.State,
    weight: Any = None,
    fine_tune: bool = False,
    latents: Latents = "samples",
    classes: int | None = None,
    hidden: int | Sequence[int] = 128,
    learning_rate: Schedule = 1e-3,
    weight_decay: ArrayLike = 0.01,
    head: nn.Module | None = None,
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
    (data, classes), seen, mean, std = _labelled(x, y, weight, m1, classes), None, None, None
    if classes is None:
        mean, std = (part.astype(m1.dtype) for part in scales.centre_and_scale(data.y, data.weight))
        outputs = mean.size
    else:
        seen, outputs = labels.frequencies(data.y, data.weight, classes) > 0, classes
    encoder = {"encoder": m1.params["encoder"]}
    blank = State(
        params=encoder if fine_tune else {},
        opt_state=None,
        step=cells.placed(np.int32(0)),
        hyper=Hyper(
            schedules.cast("learning_rate", learning_rate, m1.dtype),
            validation.number("weight_decay", weight_decay, m1.dtype),
        ),
        optimizer=optimizer,
        frozen={} if fine_tune else encoder,
        likelihood=m1.likelihood,
        key=validation.key(key),
        seen=seen,
        mean=mean,
        std=std,
        latents=latents,
        encoder=m1.encoder,
        head=head or networks.MLP(networks.widths(hidden), outputs),
        header=m1.header,
    )
    return _with_weights(blank, m1.latent, outputs)


@partial(jax.jit, static_argnames=("latent", "outputs"))
@broadcasting()
def _with_weights(state: State, latent: int, outputs: int) -> State:
    (key, head_key), z = jax.random.split(state.key), jnp.zeros((1, latent), state.dtype)
    params = {"head": networks.start("head", state.head, head_key, outputs, z)} | state.params
    return state.replace(params=params, opt_state=gradient.start(state.optimizer, params), key=key)


@fitting.entry(init, train)
def fit(
    key: Array,
    x: Data,
    y: Any,
    *,
    m1: vae.State,
    weight: Any = None,
    fine_tune: bool = False,
    epochs: int | None = None,
    batch_size: int | None = 100,
    learning_rate: Schedule | None = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train on the labelled rows.

    By default it runs 20 epochs and at least 1,000 steps. The rate peaks at 0.01, or at 0.001
    when fine-tuning.
    """
    data, options["classes"] = _labelled(x, y, weight, m1, options.get("classes"), mesh)
    steps = max(1000, len(data) // 5)
    plan = fitting.mini_batches(options, len(data), batch_size, epochs, usual_steps=(steps, steps))
    peak = (1e-3 if fine_tune else 1e-2) if learning_rate is None else learning_rate
    rate = gradient.annealed(peak, plan.steps)
    state = init(key, data, None, m1=m1, fine_tune=fine_tune, learning_rate=rate, **options)
    return plan.run(update, state, data, key)


def _labelled(
    x: Data, y: Any, weight: Any, m1: vae.State, classes: int | None, mesh: Mesh | None = None
) -> tuple[Source, int | None]:
    """The checked rows that have any target, and the number of classes, or None for floats."""
    if not isinstance(m1, vae.State):
        raise ValueError("m1 must be a vae.State. vae.fit returns (state, history).")
    data = validation.dataset(x, y, weight, mesh=mesh, like=m1)
    check_width((len(data), data.features), m1.features)
    m1.check_rows(data.sample().x)
    if data.y is None:
        raise ValueError("y must hold a class or a target for each row.")
    if classes is not None or data.y.dtype == np.int32:
        data, classes = labels.classified(data, classes)
        return targets.labelled(data), classes
    if has_tracer(data.y):
        return data, None
    if not (known := (data.y == data.y).reshape(len(data), -1).any(1)).any():
        raise ValueError("y has no labelled rows. Label some.")
    return data.subset(np.flatnonzero(known)), None
