"""Networks that compete for rows, under a gate that learns who should answer.

    competitive:  E = -log Σᵢ pᵢ(x) P(y | oᵢ(x))
    cooperative:  E = -log P(y | Σᵢ pᵢ(x) oᵢ(x))

pᵢ is the softmax gate and oᵢ is expert i's output. For regression P is a Gaussian about the output,
whose width each expert learns, and for classes it is a softmax. Competition makes each expert
answer the whole target alone, so experts specialise. From Jacobs, Jordan, Nowlan and Hinton
(1991), "Adaptive mixtures of local experts".
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from ujax import networks
from ujax.core import attempts, gradient, sampling, schedules, validation
from ujax.core.batch import Batch, unpack
from ujax.core.driver import History
from ujax.core.loops import loop_options, train
from ujax.core.readouts import rowwise
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.mixture import labels
from ujax.numerics.sums import divide, moments

Objective = Literal["competitive", "cooperative"]

_BARRED = -1e30  # The bid of an inactive expert. Infinity would spoil the gradients.
_readout = rowwise(most_rows=networks.CACHED_ROWS)


class Hyper(Struct):
    learning_rate: Schedule
    weight_decay: Array
    balance: Schedule
    sharpness: Array
    least_noise: Array
    active: Array


class Scaling(NamedTuple):
    """The networks see each column less its mean, over its standard deviation."""

    mean: Array
    spread: Array

    def standardise(self, values: Array) -> Array:
        return (values - self.mean[None]) / self.spread[None]


class State(gradient.Learner):
    """``params`` holds k of each: Flax variables under "experts" and "gates", and raw "noise"."""

    inputs: Any  # A Scaling.
    targets: Any  # A Scaling, or None for classes.
    objective: Objective = static()
    expert: nn.Module = static()
    gate: nn.Module = static()

    @property
    def features(self) -> int:
        return self.inputs.mean.shape[-1]


class Info(NamedTuple):
    loss: Array  # The mean of E, with targets standardised.
    used: Array  # How many experts the gate uses: the perplexity of its mean choice.


def init(
    key: Array,
    x: Any,
    y: Any,
    k: int,
    *,
    weight: Any = None,
    classes: int | None = None,
    hidden: int | Sequence[int] = (),
    objective: Objective = "competitive",
    learning_rate: Schedule = 0.03,
    weight_decay: ArrayLike = 0.0,
    balance: Schedule = 0.0,
    sharpness: ArrayLike = 10.0,
    least_noise: ArrayLike = 0.01,
    active: ArrayLike | None = None,
    expert: nn.Module | None = None,
    gate: nn.Module | None = None,
    optimizer: gradient.Optimizer = None,
) -> State:
    """``k`` untrained experts and their gate.

    Args:
        key: Seeds the weights.
        x: Rows, or a `Batch`.
        y: Integer classes, with -1 for unlabelled; or floats, one or several a row, with NaN.
        k: The number of experts.
        weight: A weight a row.
        classes: How many there are. By default it is read from ``y``.
        hidden: Each expert's layer widths. By default experts are linear.
        objective: "competitive" or "cooperative".
        learning_rate: A number or a schedule.
        weight_decay: Shrinks the networks by this share of the learning rate each step.
        balance: The weight of a penalty on unused experts, a number or a schedule.
        sharpness: Multiplies the gate's logits, so that crisp borders need no long training.
        least_noise: The least width of P in regression, as a share of the target's spread.
        active: Use only this many experts. Unlike k, it can be swept.
        expert: Your Flax module from rows to an output a class, or a column of ``y``.
        gate: Your Flax module from rows to one number. Each expert bids with its own copy.
        optimizer: A function from a learning rate to an Optax optimiser. By default Adam.
    """
    key, k = validation.key(key), validation.size("k", k)
    data = validation.sample(x, y, weight)
    validation.choice("objective", objective, Objective)
    (data, outputs), dtype = labels.with_targets(data, classes), data.x.dtype
    hyper = Hyper(
        schedules.cast("learning_rate", learning_rate, dtype),
        validation.number("weight_decay", weight_decay, dtype),
        schedules.cast("balance", balance, dtype),
        validation.number("sharpness", sharpness, dtype, positive=True),
        validation.number("least_noise", least_noise, dtype, positive=True),
        validation.number("active", k if active is None else active, "int32", low=1, high=k),
    )
    expert = expert or networks.MLP(networks.widths(hidden), outputs, "tanh")
    gate = gate or networks.MLP((), 1)
    blank = State(None, None, jnp.int32(0), hyper, optimizer, None, None, objective, expert, gate)
    return _begin(blank, key, data, k, outputs)


@partial(jax.jit, static_argnames=("k", "outputs"))
def _begin(state: State, key: Array, data: Batch, k: int, outputs: int) -> State:
    x, y, weight = unpack(data, data.x.shape[1], data.x.dtype)

    def one(i: Array) -> dict[str, Any]:
        first, second = jax.random.split(jax.random.fold_in(key, i))
        bidder = networks.start("gate", state.gate, second, 1, x[:1])
        return {
            "experts": networks.start("expert", state.expert, first, outputs, x[:1]),
            "gates": jax.tree.map(lambda w: w / state.hyper.sharpness, bidder),
            "noise": jnp.zeros((), x.dtype),
        }

    def scaling(values: Array, weight: Array) -> Scaling:
        mean, variance = moments(values.reshape(len(values), -1), weight)
        spread = jnp.where(variance > 0, jnp.sqrt(variance), jnp.where(mean == 0, 1, abs(mean)))
        return Scaling(mean.reshape(values.shape[1:]), spread.reshape(values.shape[1:]))

    params = jax.vmap(one)(jnp.arange(k))
    is_regression = jnp.issubdtype(y.dtype, jnp.floating)
    targets = scaling(*labels.known(y, weight)) if is_regression else None
    opt_state, inputs = gradient.start(state.optimizer, params), scaling(x, weight)
    return state.replace(params=params, opt_state=opt_state, inputs=inputs, targets=targets)


def forward(state: State, x: Array) -> tuple[Array, Array]:
    """log pᵢ, experts × rows, and oᵢ, experts × rows × outputs: logits or standardised targets."""
    z = state.inputs.standardise(x)
    bids = _each(state.gate, state.params["gates"], z)[:, :, 0]
    live = jnp.arange(len(bids))[:, None] < state.hyper.active
    log_gate = jax.nn.log_softmax(jnp.where(live, state.hyper.sharpness * bids, _BARRED), axis=0)
    return log_gate, _each(state.expert, state.params["experts"], z)


def _each(network: nn.Module, stacked: Any, z: Array) -> Any:
    return jax.vmap(network.apply, (0, None))(stacked, z)


def error(state: State, x: Array, y: Array) -> tuple[Array, Array]:
    """Each row's E, and the gate's pᵢ."""
    log_gate, outputs = forward(state, x)
    p, noise = jnp.exp(log_gate), state.params["noise"]
    if state.objective == "competitive":
        return -jax.nn.logsumexp(log_gate + _log_likelihood(state, outputs, noise, y), axis=0), p
    blend = jnp.sum(p[:, :, None] * outputs, axis=0, keepdims=True)
    return -_log_likelihood(state, blend, noise[:1], y)[0], p


def _log_likelihood(state: State, outputs: Array, noise: Array, y: Array) -> Array:
    """log P(y | oᵢ), experts × rows."""
    if state.targets is None:
        hot = jax.nn.one_hot(y, outputs.shape[2], dtype=outputs.dtype)
        return jnp.sum(hot[None] * jax.nn.log_softmax(outputs), axis=2)
    target = state.targets.standardise(y.astype(outputs.dtype))
    width = state.hyper.least_noise + jnp.exp(noise)
    return norm.logpdf(target.reshape(1, *outputs.shape[1:]), outputs, width[:, None, None]).sum(2)


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One gradient step on the mean E of the batch's labelled rows."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    y, weight = labels.known(y, weight)
    share = divide(weight, weight.sum())

    def loss(params: Any) -> tuple[Array, Info]:
        errors, p = error(state.replace(params=params), x, y)
        use = jnp.sum(p * share[None], axis=1)
        info = Info(jnp.sum(share * errors), jnp.exp(entr(use).sum()))
        neglect = -jnp.log(use + 1e-6).sum() / state.hyper.active
        return info.loss + schedules.at(state.hyper.balance, state.step) * neglect, info

    return gradient.step(state, loss)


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


def fit(
    key: Array,
    x: Any,
    y: Any,
    k: int,
    *,
    weight: Any = None,
    restarts: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = 128,
    learning_rate: Schedule = 0.1,
    **options: Any,
) -> tuple[State, History]:
    """Train ``k`` experts and their gate to give ``y`` from ``x``.

    The best of ``restarts`` runs is kept: 3 by default, or 1 with a ``checkpoint``. A number as
    ``learning_rate`` is the peak of a cosine, and by default ``epochs`` is enough for 2,000 steps.
    ``balance`` falls from 3 to 0 over the first half, so that no expert is shut out early.
    The other options are those of `init` and `ujax.train`.
    """
    data = validation.dataset(x, y, weight, mesh=options.pop("mesh", None))
    loop = loop_options(options, train)
    epochs, steps = sampling.length(len(data.x), batch_size, epochs, 2000)
    rate = gradient.annealed(learning_rate, steps)
    options.setdefault("balance", schedules.decay(3.0, 0.0, max(steps // 2, 1)))
    fits = []
    for start_key in attempts.keys(key, restarts, 3, loop.get("checkpoint")):
        state = init(start_key, data, None, k, learning_rate=rate, **options)
        run = train(
            update, state, data, key=start_key, epochs=epochs, batch_size=batch_size, **loop
        )
        fits.append(run)
    return attempts.best(fits, lambda fit: fit[1].loss)
