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
from jax import Array

from ujax.competitive import units
from ujax.core import schedules, targets
from ujax.core.batch import Batch, unpack
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import divide, dot, unit_sums
from ujax.numerics.tiles import map_tiles, tile_size

Variant = Literal["lvq1", "olvq1", "lvq2", "lvq2.1", "lvq3", "glvq"]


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
    x, y, weight = inputs(state, batch)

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
        return [rival(state, i, distance, y) for i, distance in found]

    rivals = map_tiles(search, (x, y), tile_size(len(state.prototypes)))
    h = [weight * pull for pull in pulls(state.variant, state.hyper, state.step, rivals)]
    rate, credit = schedules.at(state.hyper.learning_rate, state.step), state.credit
    if state.variant == "olvq1":
        rate = rate / (1 + rate * credit)
        credit = jnp.maximum(credit + unit_sums(h[0], rivals[0].unit, len(credit)), 0)
    moved = state.prototypes + delta(state.prototypes, x, [r.unit for r in rivals], h, rate)
    info = Info(divide(dot(weight, is_wrong(state.variant, rivals)), weight.sum()))
    return state.replace(prototypes=moved, credit=credit, step=state.step + 1), info


def inputs(state: State, batch: Batch) -> tuple[Array, Array, Array]:
    """A batch's rows, classes and weights, which are 0 for unlabelled rows."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    if y is None:
        raise ValueError("The batch has no y. Pass ujax.Batch(x, y).")
    y = targets.of_batch(jnp.reshape(y, len(x)), weight)
    return x, y, weight * (y >= 0)


def rival(state: State, index: Any, distance: Any, y: Array) -> Rival:
    return Rival(index, distance, jnp.where(state.labels[index] == y, 1, -1).astype(state.dtype))


def is_wrong(variant: Variant, rivals: list[Rival]) -> Array:
    return rivals[0].distance > rivals[1].distance if variant == "glvq" else rivals[0].sign < 0
