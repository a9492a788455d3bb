"""Start M2, and train it."""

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
from ujax.generative import columns, labels
from ujax.generative.likelihoods import Latents, broadcasting
from ujax.generative.m2.programs import Hyper, Objective, State
from ujax.generative.m2.rule import update


def init(
    key: Array,
    x: Data,
    y: Any,
    *,
    weight: Any = None,
    objective: Objective = "consistency",
    classes: int | None = None,
    prior: ArrayLike | None = None,
    latent: int | None = None,
    hidden: int | Sequence[int] | None = None,
    likelihood: columns.Name | Latents = "auto",
    learning_rate: Schedule = 1e-3,
    alpha: Schedule | None = None,
    beta: Schedule = 1.0,
    consistency: Schedule = 1.0,
    push: ArrayLike = 0.08,
    prior_rate: ArrayLike = 0.002,
    summed: int | None = None,
    weight_decay: ArrayLike | None = None,
    classifier: nn.Module | None = None,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    optimizer: gradient.Optimizer = None,
) -> State:
    """An untrained model. Arguments that aren't listed here are as in `vae.init`.

    Args:
        y: Each row's class from 0, or -1 if it is unlabelled.
        objective: "consistency", or "paper" for the loss of Kingma and colleagues alone.
        classes: Their number, by default read from ``y``.
        prior: Fixes p(y), in proportion. By default it starts as the labels' frequencies.
        latent: The size of z. By default 20, or the number of columns if that is less.
        alpha: The weight of the cross-entropy. By default 1, or 0.1 in the paper's objective.
        consistency: The weight of the consistency term.
        push: The size of that term's adversarial step, a column, in the likelihood's units.
        prior_rate: How far p(y) moves toward the mean prediction each step, under that term.
        summed: How many classes a row U sums. With fewer than all, the likeliest are summed and
            one more is drawn, without bias. By default 1, or all in the paper's objective.
        classifier: Your Flax module from rows to a logit a class.
        encoder: Your Flax module of ``(x, one_hot_y)``, with the outputs of `vae.init`'s. The
            class has one more leading axis than x, so broadcast them.
        decoder: Your Flax module of ``(z, one_hot_y)``, with the outputs of `vae.init`'s.
    """
    validation.choice("objective", objective, Objective)
    paper = objective == "paper"
    data, classes = labels.classified(validation.dataset(x, y, weight), classes)
    chosen = likelihood if isinstance(likelihood, Latents) else columns.choose(data, likelihood)
    latent = min(20, chosen.size) if latent is None else validation.size("latent", latent)
    width = networks.default_width(len(data), chosen.width)
    layers = networks.widths(width if hidden is None else hidden)
    deep = (width, width) if hidden is None else layers
    dtype = data.dtype
    hyper = Hyper(
        schedules.cast("learning_rate", learning_rate, dtype),
        schedules.cast("alpha", (0.1 if paper else 1.0) if alpha is None else alpha, dtype),
        schedules.cast("beta", beta, dtype),
        schedules.cast("consistency", consistency, dtype),
        validation.number("push", push, dtype),
        validation.number("prior_rate", prior_rate if prior is None else 0, dtype, high=1),
        validation.number(
            "weight_decay",
            (0.01 if paper else 0.1) if weight_decay is None else weight_decay,
            dtype,
        ),
    )
    summed = (classes if paper else 1) if summed is None else summed
    blank = State(
        params=None,
        opt_state=None,
        step=cells.placed(np.int32(0)),
        hyper=hyper,
        optimizer=optimizer,
        prior=labels.prior(prior, data, classes),
        likelihood=chosen,
        key=validation.key(key),
        latent=latent,
        objective=objective,
        summed=min(validation.size("summed", summed, low=2 if paper else 1), classes),
        classifier=classifier
        or (networks.MLP(layers, classes) if paper else networks.MLP(deep, classes, "relu")),
        encoder=encoder or networks.MLP(layers, 2 * latent),
        decoder=decoder or networks.MLP(layers[::-1], chosen.outputs),
        header=data.header,
    )
    return _with_weights(blank)


@jax.jit
@broadcasting()
def _with_weights(state: State) -> State:
    key, *keys = jax.random.split(state.key, 4)
    x = jnp.zeros((1, state.likelihood.size), state.dtype)
    z, y = (jnp.zeros((1, 1, size), state.dtype) for size in (state.latent, state.classes))
    outputs = state.likelihood.outputs
    params = {
        "classifier": networks.start("classifier", state.classifier, keys[0], state.classes, x),
        "encoder": networks.start("encoder", state.encoder, keys[1], 2 * state.latent, x, y),
        "decoder": networks.start("decoder", state.decoder, keys[2], outputs, z, y),
    }
    return state.replace(params=params, opt_state=gradient.start(state.optimizer, params), key=key)


@fitting.entry(init, train)
def fit(
    key: Array,
    x: Data,
    y: Any,
    *,
    weight: Any = None,
    objective: Objective = "consistency",
    epochs: int | None = None,
    batch_size: int | None = 250,
    labelled: int = 50,
    labelled_share: ArrayLike | None = None,
    learning_rate: Schedule = 3e-3,
    consistency: Schedule = 1.0,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train a model.

    By default it runs 50 epochs, kept within 1,000 and 12,000 steps, and the paper's objective
    ten times as long. Each batch has ``labelled`` labelled rows beside ``batch_size`` others.
    They weigh what they do in the data, or ``labelled_share`` of the whole. A number as
    ``learning_rate`` is the peak of a warm-up and a cosine decay, and one as ``consistency`` is
    reached over 30% of the steps.
    """
    data = validation.dataset(x, y, weight, mesh=mesh)
    key, (data, classes) = validation.key(key), labels.classified(data, options.get("classes"))
    if labelled_share is not None:
        labelled_share = validation.number("labelled_share", labelled_share, high=1)
    sampler = labels.Mixed(validation.size("labelled", labelled), labelled_share)
    options.setdefault("sampler", sampler)
    steps = int(np.clip(len(data) // 5, 1000, 12_000)) * (10 if objective == "paper" else 1)
    plan = fitting.mini_batches(options, len(data), batch_size, epochs, usual_steps=(steps, steps))
    options.setdefault("prior_rate", min(20 / plan.steps, 0.1))
    state = init(
        key,
        data,
        None,
        objective=objective,
        learning_rate=gradient.annealed(learning_rate, plan.steps),
        consistency=gradient.ramped("consistency", consistency, 0.3 * plan.steps),
        **options,
    )
    if not callable(consistency) and objective != "paper" and options.get("prior") is None:
        # The term holds each class to its share of p(y), so a wrong first p(y) gets time to settle.
        mismatch = labels.mismatch(state.likelihood, data.sample().padded(), classes)
        state = state.replace(hyper=_delayed(state.hyper, 0.2 * plan.steps, mismatch))
    return plan.run(update, state, data, key)


@jax.jit
def _delayed(hyper: Hyper, steps: float, share: Array) -> Hyper:
    ramp: Any = hyper.consistency
    wait = (steps * share).astype(ramp.steps.dtype)
    return hyper.replace(consistency=ramp.replace(warmup=wait, steps=wait + ramp.steps))
