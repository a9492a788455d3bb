"""The semi-supervised model M2 of Kingma, Rezende, Mohamed and Welling (2014).

    model   y ~ p(y) = prior      z ~ N(0, I)      x ~ likelihood(decoder(z, y))
    guide   q(y | x) = softmax(classifier(x))      q(z | x, y) = N(encoder(x, y))

    L(x, y) = -E_q[log p(x | y, z)] + β KL(q(z | x, y) ‖ p(z)) - log p(y)      labelled rows
    U(x)    = Σ_y q(y | x) L(x, y) - H(q(y | x))                               the others
    loss    = the mean of L and U over all rows + α the mean of -log q(y | x) over labelled rows

That is ``objective="paper"``, with ``alpha`` and ``beta``. The default objective adds the term of
`ujax.generative.consistency`, which takes over from U as the classifier's teacher.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.infer import TraceMeanField_ELBO

from ujax import networks
from ujax.core import gradient, sampling, schedules, validation
from ujax.core.batch import check_width, unpack
from ujax.core.classes import classified, of_batch
from ujax.core.driver import History
from ujax.core.loops import loop_options, train
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.generative import columns, consistency, labels
from ujax.generative.likelihoods import (
    Latents,
    Likelihood,
    Model,
    SharedNoiseNormal,
    broadcasting,
    normal,
    readout,
)
from ujax.networks import Network
from ujax.numerics.sums import divide

Objective = Literal["consistency", "paper"]


class Hyper(Struct):
    learning_rate: Schedule
    alpha: Schedule
    beta: Schedule
    consistency: Schedule
    push: Array
    prior_rate: Array
    weight_decay: Array


class State(Model):
    prior: Array  # p(y).
    likelihood: Likelihood
    key: Array
    latent: int = static()
    objective: Objective = static()
    summed: int = static()
    classifier: Network = static()
    encoder: Network = static()
    decoder: Network = static()

    @property
    def classes(self) -> int:
        return self.prior.shape[-1]

    @property
    def code_width(self) -> int:
        """The length of z with the class beside it."""
        return self.latent + 1


class Info(NamedTuple):
    loss: Array
    bound: Array  # The mean of L and U.
    cross_entropy: Array
    consistency: Array


def init(
    key: Array,
    x: Any,
    y: Any,
    *,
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
    classifier: Network = None,
    encoder: Network = None,
    decoder: Network = None,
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
    data, classes = classified(x, y, classes)
    key, columns_key = jax.random.split(validation.key(key))
    if isinstance(likelihood, Latents):
        chosen: Likelihood = likelihood
    else:
        chosen = columns.choose(columns_key, data.x, likelihood)
    latent = min(20, chosen.size) if latent is None else validation.size("latent", latent)
    width = networks.default_width(*data.x.shape)
    layers = networks.widths(width if hidden is None else hidden)
    deep = (width, width) if hidden is None else layers
    dtype = data.x.dtype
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
        step=jnp.int32(0),
        hyper=hyper,
        optimizer=optimizer,
        prior=labels.prior(prior, data.y, classes, dtype),
        likelihood=chosen,
        key=key,
        latent=latent,
        objective=objective,
        summed=min(validation.size("summed", summed, low=2 if paper else 1), classes),
        classifier=classifier
        or (networks.MLP(layers, classes) if paper else networks.MLP(deep, classes, "relu")),
        encoder=encoder or networks.MLP(layers, 2 * latent),
        decoder=decoder or networks.MLP(layers[::-1], chosen.outputs),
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


@broadcasting()
def log_q_y(state: State, values: Array) -> Array:
    """log q(y | x), for rows in the likelihood's units. A class of prior 0 is ruled out."""
    logits = state.classifier.apply(state.params["classifier"], state.likelihood.inputs(values))
    return jax.nn.log_softmax(jnp.where(state.prior > 0, logits, labels.IMPOSSIBLE))


@broadcasting()
def q_z(state: State, values: Array, y: Array) -> dist.Normal:
    """q(z | x, y)."""
    inputs = state.likelihood.inputs(values), jax.nn.one_hot(y, state.classes, dtype=state.dtype)
    return normal(state.encoder.apply(state.params["encoder"], *inputs))


@broadcasting()
def p_x(state: State, z: Array, y: Array) -> dist.Distribution:
    """p(x | y, z)."""
    one_hot = jax.nn.one_hot(y, state.classes, dtype=state.dtype)
    return state.likelihood.distribution(state.decoder.apply(state.params["decoder"], z, one_hot))


@broadcasting()
def model(state: State, x: Array | None = None, y: Array | None = None, rows: int = 1) -> None:
    """p(y) p(z) p(x | y, z) in NumPyro. ``x`` is in the likelihood's units."""
    given = y if x is None else x
    with numpyro.plate("rows", rows if given is None else len(given), dim=-1):
        y = numpyro.sample("y", dist.Categorical(logits=labels.log(state.prior)), obs=y)
        z = numpyro.sample("z", dist.Normal(jnp.zeros(state.latent, state.dtype)).to_event(1))
        numpyro.sample("x", p_x(state, z, y), obs=x)


@broadcasting()
def guide(state: State, x: Array, y: Array | None = None, log_q: Array | None = None) -> None:
    """q(y | x) q(z | x, y) in NumPyro. ``log_q`` stands in for the classifier's answer."""
    with numpyro.plate("rows", len(x), dim=-1):
        if y is None:
            logits = log_q_y(state, x) if log_q is None else log_q
            y = numpyro.sample("y", dist.Categorical(logits=logits))
        q = q_z(state, x, y)
        numpyro.sample("z", SharedNoiseNormal(q.loc, q.scale, validate_args=False).to_event(1))


@broadcasting()
def bound(state: State, key: Array, values: Array, y: Array, log_q: Array, share: Array) -> Array:
    """L over the labelled rows and U over the rest, summed with weights ``share``."""
    chex.assert_shape([y, share], (len(values),))
    chex.assert_shape(log_q, (len(values), state.classes))
    class_key, z_key = jax.random.split(key)
    # L is U under a q(y | x) that is sure of the label.
    sure = labels.log(jax.nn.one_hot(y, state.classes, dtype=state.dtype))
    log_q = jnp.where(y[:, None] >= 0, sure, log_q)
    classes, weights = labels.summands(class_key, log_q, state.summed)

    def summed(program: Any) -> Any:
        program = numpyro.plate("classes", len(classes), dim=-2)(program)
        return handlers.scale(handlers.substitute(program, {"y": classes}), weights * share)

    sites: Any = TraceMeanField_ELBO(sum_sites=False).loss(
        z_key,
        {},
        summed(partial(model, state, values)),
        summed(partial(guide, state, values, log_q=log_q)),
    )
    return sites["x"] + sites["y"] + schedules.at(state.hyper.beta, state.step) * sites["z"]


@jax.jit
@broadcasting()
def loss(state: State, key: Array, batch: Any) -> tuple[Info, Array]:
    """The batch's loss with its parts, and its mean q(y | x)."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    y, share = of_batch(y, weight), divide(weight, weight.sum())
    data_key, bound_key, push_key = jax.random.split(key, 3)
    drawn = state.likelihood.draw(data_key, x)

    if state.objective == "paper":
        log_q = noisy_log_q = bound_log_q = log_q_y(state, drawn)
        penalty = jnp.zeros((), state.dtype)
    else:
        clean, fixed = (
            state.likelihood.values(x),
            state.replace(params=lax.stop_gradient(state.params)),
        )
        log_q = log_q_y(state, clean)
        bound_log_q = lax.stop_gradient(log_q)
        radius = (y < 0) * state.hyper.push * jnp.sqrt(state.likelihood.in_use).astype(state.dtype)
        noisy = consistency.perturb(
            partial(log_q_y, fixed), push_key, clean, drawn, bound_log_q, radius
        )
        noisy_log_q = log_q_y(state, noisy)
        penalty = consistency.penalty(log_q, noisy_log_q, share, state.prior)

    mean_bound = bound(state, bound_key, drawn, y, bound_log_q, share)
    mean_bound -= share @ state.likelihood.log_jacobian(x)
    cross_entropy = labels.cross_entropy(noisy_log_q, y, weight)
    alpha, kappa = (
        schedules.at(h, state.step) for h in (state.hyper.alpha, state.hyper.consistency)
    )
    total = mean_bound + alpha * cross_entropy + kappa * penalty
    return Info(total, mean_bound, cross_entropy, penalty), share @ jnp.exp(log_q)


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One gradient step. `labels.Mixed` makes batches that hold enough labelled rows."""
    key = jax.random.fold_in(state.key, state.step)

    def objective(params: Any) -> tuple[Array, tuple[Info, Array]]:
        info, marginal = loss(state.replace(params=params), key, batch)
        return info.loss, (info, marginal)

    state, (info, marginal) = gradient.step(state, objective)
    if state.objective == "paper":
        return state, info
    prior = state.prior + state.hyper.prior_rate * (marginal - marginal.sum() * state.prior)
    return state.replace(prior=prior), info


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
    return _decode(state, (jnp if validation.is_traced(z, y) else np).column_stack([z, y]))


@partial(readout, width="code_width")
def _decode(state: State, code: Array) -> Array:
    z, y = code[:, :-1], code[:, -1].astype(jnp.int32)
    return state.likelihood.restore(p_x(state, z, y).mean)


def sample(state: State, key: Array, n: int, y: Any = None) -> tuple[Array, Array]:
    """``n`` new rows and their classes, which ``y`` fixes if given."""
    n = state.sample_size(n)
    y = None if y is None else labels.requested(y, state.classes, n)
    return _sample(state, validation.key(key), n, y)


@partial(jax.jit, static_argnames="n")
@broadcasting()
def _sample(state: State, key: Array, n: int, y: Array | None) -> tuple[Array, Array]:
    sites = handlers.trace(handlers.seed(model, key)).get_trace(state, y=y, rows=n)
    return state.likelihood.restore(sites["x"]["value"].astype(state.dtype)), sites["y"]["value"]


def fit(
    key: Array,
    x: Any,
    y: Any,
    *,
    objective: Objective = "consistency",
    epochs: int | None = None,
    batch_size: int | None = 250,
    labelled: int = 50,
    labelled_share: ArrayLike | None = None,
    learning_rate: Schedule = 3e-3,
    consistency: Schedule = 1.0,
    **options: Any,
) -> tuple[State, History]:
    """Train a model. The other options are those of `init` and of `ujax.train`.

    By default it runs 50 epochs, kept within 1,000 and 12,000 steps, and the paper's objective
    ten times as long. Each batch has ``labelled`` labelled rows beside ``batch_size`` others.
    They weigh what they do in the data, or ``labelled_share`` of the whole. A number as
    ``learning_rate`` is the peak of a warm-up and a cosine decay, and one as ``consistency`` is
    reached over 30% of the steps.
    """
    data, _ = classified(x, y, options.get("classes"), options.pop("mesh", None))
    rows, loop = len(data.x), loop_options(options, train)
    init_key, train_key = jax.random.split(validation.key(key))
    default_steps = int(np.clip(rows // 5, 1000, 12_000)) * (10 if objective == "paper" else 1)
    epochs, steps = sampling.length(rows, batch_size, epochs, default_steps)
    if labelled_share is not None:
        labelled_share = validation.number("labelled_share", labelled_share, high=1)
    loop.setdefault("sampler", labels.Mixed(validation.size("labelled", labelled), labelled_share))
    options.setdefault("prior_rate", min(20 / steps, 0.1))
    state = init(
        init_key,
        data.x,
        data.y,
        objective=objective,
        learning_rate=gradient.annealed(learning_rate, steps),
        consistency=gradient.ramped("consistency", consistency, 0.3 * steps),
        **options,
    )
    if not callable(consistency) and objective != "paper" and options.get("prior") is None:
        # The term holds each class to its share of p(y), so a wrong first p(y) gets time to settle.
        few = validation.sample(data.x, data.y)
        wait = 0.2 * steps * labels.mismatch(state.likelihood, few.x, few.y, state.classes)
        ramp = state.hyper.consistency
        ramp = ramp.replace(warmup=wait, steps=wait + ramp.steps)
        state = state.replace(hyper=state.hyper.replace(consistency=ramp))
    return train(update, state, data, key=train_key, epochs=epochs, batch_size=batch_size, **loop)
