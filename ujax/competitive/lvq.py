"""Learning vector quantisation: labelled prototypes move toward their class and away from others.

    Δwᵢ = η hᵢ (x - wᵢ)

η is ``learning_rate``. With s = 1 for a prototype of x's class and -1 for another, the ``variant``
sets h:

    lvq1    s for the nearest prototype.
    olvq1   The same, with a rate a prototype: ηᵢ ← ηᵢ / (1 + s ηᵢ) after its move, at most η.
    lvq2    s for the nearest two, if the first is wrong, the second right and x in the window.
    lvq2.1  The same, in either order.
    lvq3    As lvq2.1, and ε = ``epsilon`` for both if both are right, in the window or not.
    glvq    ± 8 f (1 - f) d∓ / (d₊ + d₋) for the nearest right (+) and wrong (-) prototypes.

The window is Kohonen's, on distances and not squares: |x - w₁| / |x - w₂| > (1 - ω) / (1 + ω), with
ω = ``window``. In GLVQ d is a squared distance, and f = sigmoid(β μ) with β = ``steepness`` and
μ = (d₊ - d₋) / (d₊ + d₋). That is gradient descent on f, scaled so that h is ±1 on a border.

Kohonen (1990), "The self-organizing map"; Sato and Yamada (1996), "Generalized learning vector
quantization".
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ujax.competitive import lvq_start, seeding, units
from ujax.core import sampling, schedules, validation
from ujax.core.batch import Batch, unpack
from ujax.core.classes import checked
from ujax.core.driver import History
from ujax.core.loops import loop_options, train
from ujax.core.readouts import rowwise, total
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.numerics import sequential
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import divide, dot, unit_sums
from ujax.numerics.tiles import map_tiles, tile_size

Variant = Literal["lvq1", "olvq1", "lvq2", "lvq2.1", "lvq3", "glvq"]

_RATES = {"lvq1": 0.03, "olvq1": 0.1, "lvq2": 0.03, "lvq2.1": 0.01, "lvq3": 0.03, "glvq": 0.1}


class Hyper(Struct):
    learning_rate: Schedule
    window: Array
    epsilon: Array
    steepness: Schedule


class State(units.Codebook):
    """``prototypes`` holds the wᵢ, class after class, and ``labels`` their classes."""

    labels: Array  # Each prototype's class.
    credit: Array  # OLVQ1's 1 / ηᵢ - 1 / η.
    step: Array
    hyper: Hyper
    variant: Variant = static()


class Info(NamedTuple):
    loss: Array  # The share of labelled rows whose nearest prototype was wrong, before the step.


class Rival(NamedTuple):
    """A prototype that a row may move."""

    unit: Array
    distance: Array  # Squared, and infinite if there is no such prototype.
    sign: Array  # s


def init(
    key: Array,
    x: Any,
    y: Any = None,
    *,
    per_class: int = 4,
    variant: Variant = "glvq",
    learning_rate: Schedule | None = None,
    window: ArrayLike = 0.3,
    epsilon: ArrayLike = 0.1,
    steepness: Schedule = 10.0,
    start: Any = "k-means",
    classes: int | None = None,
) -> State:
    """Place ``per_class`` prototypes in each class that ``y`` holds.

    Args:
        key: Draws the start.
        x: Rows, or a `Batch`.
        y: Each row's class, an integer from 0. Rows of class -1 are ignored.
        per_class: The number of prototypes a class.
        variant: "glvq", "lvq1", "olvq1", "lvq2", "lvq2.1" or "lvq3".
        learning_rate: η, a number or a schedule. The default suits the variant.
        window: ω, from 0 to 1.
        epsilon: ε, from 0 to 1.
        steepness: β. A higher one heeds only rows nearer a border.
        start: "k-means" within each class, "sample" (rows), or an array, class after class.
        classes: Make prototypes for classes 0 to ``classes`` - 1. Needed only if ``y`` is traced.
    """
    key, data = validation.key(key), validation.sample(_dataset(x, y))
    validation.choice("variant", variant, Variant)
    per_class, dtype = validation.size("per_class", per_class), data.x.dtype
    names = lvq_start.class_names(data, classes, given=not isinstance(start, str))
    seeding.check_room(len(names) * per_class, data.x)
    if isinstance(start, str):
        validation.choice("start", start, ("k-means", "sample"))
        prototypes = lvq_start.within_classes(key, data, names, per_class, start == "k-means")
    else:
        prototypes = seeding.given(start, len(names) * per_class, data.x)
    rate = _RATES[variant] if learning_rate is None else learning_rate
    hyper = Hyper(
        learning_rate=schedules.cast("learning_rate", rate, dtype),
        window=validation.number("window", window, dtype, high=1),
        epsilon=validation.number("epsilon", epsilon, dtype, high=1),
        steepness=schedules.cast("steepness", steepness, dtype),
    )
    blank = np.repeat(names, per_class), np.zeros(len(prototypes), dtype), np.int32(0)
    labels, credit, step = jax.device_put(blank)
    return State(prototypes, labels, credit, step, hyper, variant)


def pulls(variant: Variant, hyper: Hyper, step: Array, rivals: list[Rival]) -> list[Array]:
    """h for each rival: the nearest one or two, or in GLVQ the nearest right and wrong."""
    if variant in ("lvq1", "olvq1"):
        return [rivals[0].sign]
    (_, d1, s1), (_, d2, s2) = rivals

    if variant == "glvq":
        d1, d2 = (jnp.where(jnp.isfinite(d1 + d2), d, 0) for d in (d1, d2))
        share1, share2 = divide(d1, d1 + d2), divide(d2, d1 + d2)
        f = jax.nn.sigmoid(schedules.at(hyper.steepness, step) * (share1 - share2))
        return [8 * f * (1 - f) * share2, -8 * f * (1 - f) * share1]

    in_window = d1 > ((1 - hyper.window) / (1 + hyper.window)) ** 2 * d2
    on_border = in_window & (s1 < s2 if variant == "lvq2" else s1 != s2)
    inside = hyper.epsilon * ((s1 > 0) & (s2 > 0)) if variant == "lvq3" else 0
    return [on_border * s1 + inside, on_border * s2 + inside]


def delta(
    prototypes: Array, x: Array, index: list[Array], h: list[Array], learning_rate: Array
) -> Array:
    """Δw for each prototype, given each row's rivals and their weighted h."""
    won = [units.statistics(x, *pull, prototypes) for pull in zip(h, index, strict=True)]
    count = unit_sums(abs(jnp.concatenate(h)), jnp.concatenate(index), len(prototypes))
    return units.online_move(sum(stats.deviation for stats in won), count, learning_rate)  # type: ignore[arg-type]


@jax.jit
def update(state: State, batch: Batch) -> tuple[State, Info]:
    """One step. A batch of one row is the textbook's."""
    x, y, weight = _unpack(state, batch)

    def search(tile: tuple[Array, Array]) -> list[Rival]:
        x, y = tile
        found: list[Any]
        if state.variant == "glvq":
            right = y[:, None] == state.labels[None]
            found = [nearest(x, state.prototypes, mask)[:2] for mask in (right, ~right)]
        else:
            second = state.variant not in ("lvq1", "olvq1")
            best = nearest(x, state.prototypes, second=second)
            found = [best[:2], best[2:]][: 1 + second]
        return [_rival(state, i, distance, y) for i, distance in found]

    rivals = map_tiles(search, (x, y), tile_size(len(state.prototypes)))
    h = [weight * pull for pull in pulls(state.variant, state.hyper, state.step, rivals)]
    rate, credit = schedules.at(state.hyper.learning_rate, state.step), state.credit
    if state.variant == "olvq1":
        rate = rate / (1 + rate * credit)
        credit = jnp.maximum(credit + unit_sums(h[0], rivals[0].unit, len(credit)), 0)
    moved = state.prototypes + delta(state.prototypes, x, [r.unit for r in rivals], h, rate)
    info = Info(divide(dot(weight, _is_wrong(state.variant, rivals)), weight.sum()))
    return state.replace(prototypes=moved, credit=credit, step=state.step + 1), info


@jax.jit
def update_by_row(state: State, batch: Batch) -> tuple[State, Info]:
    """An `update` for each labelled row in turn, many times faster than a loop over it."""
    x, y, weight = _unpack(state, batch)
    steps = sequential.steps(state.step, weight)
    rates = jax.vmap(lambda step: schedules.at(state.hyper.learning_rate, step))(steps[:-1])

    def learn(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, Array]:
        (w, credit), (x, y, weight, rate, step) = carry, row
        distances = sequential.squared_distances(w, x)
        if state.variant == "glvq":
            masks = y == state.labels, y != state.labels
            found = [sequential.smallest(jnp.where(mask, distances, jnp.inf)) for mask in masks]
        else:
            found = [sequential.smallest(distances)]
            if state.variant not in ("lvq1", "olvq1"):
                is_first = jnp.arange(len(distances)) == found[0][0]
                found.append(sequential.smallest(jnp.where(is_first, jnp.inf, distances)))
        rivals = [_rival(state, i, distance, y) for i, distance in found]

        for (i, *_), h in zip(rivals, pulls(state.variant, state.hyper, step, rivals), strict=True):
            if state.variant == "olvq1":
                rate = rate / (1 + rate * credit[i])
                credit = lax.dynamic_update_index_in_dim(
                    credit, jnp.maximum(credit[i] + weight * h, 0), i, 0
                )
            moved = w[:, i] + jnp.clip(rate * weight * h, -1, 1) * (x - w[:, i])
            w = lax.dynamic_update_index_in_dim(w, moved, i, 1)
        return (w, credit), _is_wrong(state.variant, rivals)

    rows = x, y, weight, rates, steps[:-1]
    (w, credit), wrong = lax.scan(learn, (state.prototypes.T, state.credit), rows)
    info = Info(divide(dot(weight, wrong), weight.sum()))
    return state.replace(prototypes=w.T, credit=credit, step=steps[-1]), info


@rowwise()
def predict(state: State, x: Any) -> Array:
    """The class of each row's nearest prototype."""
    return state.labels[nearest(x, state.prototypes).index]


def accuracy(state: State, x: Any, y: Any) -> Array:
    """The share of the labelled rows that `predict` gets right."""
    predicted = predict(state, x)
    y = checked(y, len(predicted))
    return total(predicted == y) / total(y >= 0)


def fit(
    key: Array,
    x: Any,
    y: Any = None,
    *,
    variant: Variant = "glvq",
    learning_rate: Schedule | None = None,
    epochs: int | None = None,
    batch_size: int | None = 1,
    **options: Any,
) -> tuple[State, History]:
    """Train a classifier. The other options are those of `init` and of `ujax.train`.

    By default it learns a row at a time while η falls linearly to 0. It runs 20 epochs, or the
    whole epochs that bring it within 500 to 3 million steps.
    """
    data = _dataset(x, y, options.pop("mesh", None))
    validation.choice("variant", variant, Variant)
    rows = len(data.x)
    usual = sampling.bounded_steps(rows, batch_size, epochs=20, most=3_000_000)
    epochs, steps = sampling.length(rows, batch_size, epochs, usual)
    if learning_rate is None:
        learning_rate = schedules.decay(_RATES[variant], 0.0, steps)
    loop = loop_options(options, train)
    state = init(key, data, variant=variant, learning_rate=learning_rate, **options)
    step, size = (
        (update_by_row, sequential.block(rows)) if batch_size == 1 else (update, batch_size)
    )
    return train(step, state, data, key=key, epochs=epochs, batch_size=size, **loop)


def _dataset(x: Any, y: Any, mesh: Any = None) -> Batch:
    """Checked rows and classes, without the rows that are known to be unlabelled."""
    data = x if isinstance(x, Batch) else Batch(x)
    y = data.y if y is None else y
    if y is None:
        raise ValueError("y is missing. Pass each row's class.")
    with jax.ensure_compile_time_eval():  # Labels that a jitted caller closes over stay known.
        data = validation.dataset(data, y, mesh=mesh)
        data = data.replace(y=jax.device_put(checked(data.y, len(data.x))))
    if isinstance(data.y, jax.core.Tracer) or np.asarray(data.y).min() >= 0:
        return data
    known = np.flatnonzero(np.asarray(data.y) >= 0)
    with jax.ensure_compile_time_eval():
        return jax.tree.map(lambda part: part[known], data)


def _unpack(state: State, batch: Batch) -> tuple[Array, Array, Array]:
    x, y, weight = unpack(batch, state.features, state.dtype)
    if y is None:
        raise ValueError("The batch has no y. Pass ujax.Batch(x, y).")
    y = jnp.asarray(y)
    return x, y, weight * (y >= 0)


def _rival(state: State, index: Any, distance: Any, y: Array) -> Rival:
    return Rival(index, distance, jnp.where(state.labels[index] == y, 1, -1).astype(state.dtype))


def _is_wrong(variant: Variant, rivals: list[Rival]) -> Array:
    return rivals[0].distance > rivals[1].distance if variant == "glvq" else rivals[0].sign < 0
