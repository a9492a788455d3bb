"""Start some experts and their gate, and train them."""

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
from ujax.core.history import History
from ujax.core.loops import train
from ujax.core.schedules import Schedule
from ujax.core.source import Source
from ujax.core.tracing import namespace
from ujax.core.validation import Data
from ujax.mixture.experts.rule import Hyper, Objective, Scaling, State, update
from ujax.numerics import scales

_SCALE_ROWS = 2**13


def init(
    key: Array,
    x: Data,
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
    validation.choice("objective", objective, Objective)
    data, classes = _labelled(validation.dataset(x, y, weight), classes)
    few, dtype = data.sample(most=_SCALE_ROWS).whole(), data.dtype
    outputs = classes or few.y[0].size
    hyper = Hyper(
        schedules.cast("learning_rate", learning_rate, dtype),
        validation.number("weight_decay", weight_decay, dtype),
        schedules.cast("balance", balance, dtype),
        validation.number("sharpness", sharpness, dtype, positive=True),
        validation.number("least_noise", least_noise, dtype, positive=True),
        validation.number("active", k if active is None else active, "int32", low=1, high=k),
    )
    blank = State(
        params=None,
        opt_state=None,
        step=cells.placed(np.int32(0)),
        hyper=hyper,
        optimizer=optimizer,
        inputs=_scaling(few.x, few.weight),
        targets=None if classes else _scaling(few.y, few.weight),
        objective=objective,
        expert=expert or networks.MLP(networks.widths(hidden), outputs, "tanh"),
        gate=gate or networks.MLP((), 1),
        classes=classes,
        header=data.header,
    )
    return _with_weights(blank, key, k, outputs)


def _labelled(data: Source, classes: int | None) -> tuple[Source, int | None]:
    count = None if classes is None else validation.size("classes", classes, low=2)
    data, count = targets.outputs(data, count)
    return targets.labelled(data), count


def _scaling(values: Any, weight: Any) -> Scaling:
    mean, spread = scales.moments(values, weight)
    spread = namespace(spread).where(spread > 0, spread, abs(mean) + (mean == 0))
    return Scaling(mean.astype(values.dtype), spread.astype(values.dtype))


@partial(jax.jit, static_argnames=("k", "outputs"))
def _with_weights(state: State, key: Array, k: int, outputs: int) -> State:
    x = jnp.zeros((1, state.features), state.dtype)

    def one(i: Array) -> dict[str, Any]:
        first, second = jax.random.split(jax.random.fold_in(key, i))
        bidder = networks.start("gate", state.gate, second, 1, x)
        return {
            "experts": networks.start("expert", state.expert, first, outputs, x),
            "gates": jax.tree.map(lambda w: w / state.hyper.sharpness, bidder),
            "noise": jnp.zeros((), x.dtype),
        }

    params = jax.vmap(one)(jnp.arange(k))
    return state.replace(params=params, opt_state=gradient.start(state.optimizer, params))


@fitting.entry(init, train)
def fit(
    key: Array,
    x: Data,
    y: Any,
    k: int,
    *,
    weight: Any = None,
    restarts: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = 128,
    learning_rate: Schedule = 0.1,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train ``k`` experts and their gate to give ``y`` from ``x``.

    The best of ``restarts`` runs is kept: 3 by default, or 1 with a ``checkpoint``. A number as
    ``learning_rate`` is the peak of a cosine, and by default ``epochs`` is enough for 2,000 steps.
    ``balance`` falls from 3 to 0 over the first half, so that no expert is shut out early.
    """
    data = validation.dataset(x, y, weight, mesh=mesh)
    data, options["classes"] = _labelled(data, options.get("classes"))
    keys = fitting.keys(validation.key(key), restarts, 3, options.get("checkpoint"))
    plan = fitting.mini_batches(options, len(data), batch_size, epochs, usual_steps=(2000, 2000))
    rate = gradient.annealed(learning_rate, plan.steps)
    options.setdefault("balance", schedules.decay(3.0, 0.0, max(plan.steps // 2, 1)))

    def attempt(key: Array) -> tuple[State, History]:
        return plan.run(update, init(key, data, None, k, learning_rate=rate, **options), data, key)

    return fitting.best(map(attempt, keys), lambda fit: namespace(fit).asarray(fit[1].loss)[-1])
