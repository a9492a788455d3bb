"""Which classes get prototypes, and where those start."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ujax.competitive import seeding, strays, units
from ujax.competitive.lvq.rule import Hyper, State, Variant
from ujax.core import cells, limits, schedules, targets, validation
from ujax.core.batch import Batch
from ujax.core.schedules import Schedule
from ujax.core.source import Source
from ujax.core.tracing import has_tracer, namespace
from ujax.core.validation import Data
from ujax.numerics import noise
from ujax.numerics.sums import divide

RATES = {"lvq1": 0.03, "olvq1": 0.1, "lvq2": 0.03, "lvq2.1": 0.01, "lvq3": 0.03, "glvq": 0.1}
_ROWS_A_PROTOTYPE = 32
_LLOYD_STEPS = 8


def init(
    key: Array,
    x: Data,
    y: Any = None,
    *,
    weight: Any = None,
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
        weight: A weight a row.
        per_class: The number of prototypes a class.
        variant: "glvq", "lvq1", "olvq1", "lvq2", "lvq2.1" or "lvq3".
        learning_rate: η, a number or a schedule. The default suits the variant.
        window: ω, from 0 to 1.
        epsilon: ε, from 0 to 1.
        steepness: β. A higher one heeds only rows nearer a border.
        start: "k-means" within each class, "sample" (rows), or an array, class after class.
        classes: Make prototypes for classes 0 to ``classes`` - 1. Needed only if ``y`` is traced.
    """
    key, per_class = validation.key(key), validation.size("per_class", per_class)
    validation.choice("variant", variant, Variant)
    data = labelled(validation.dataset(x, y, weight))
    names, dtype = _class_names(data.y, classes, given=not isinstance(start, str)), data.dtype
    k = len(names) * per_class
    seeding.check_room(k, data)
    hyper = Hyper(
        learning_rate=schedules.cast(
            "learning_rate", RATES[variant] if learning_rate is None else learning_rate, dtype
        ),
        window=validation.scalar("window", window, dtype, high=1),
        epsilon=validation.scalar("epsilon", epsilon, dtype, high=1),
        steepness=schedules.cast("steepness", steepness, dtype),
    )
    if isinstance(start, str):
        validation.choice("start", start, ("k-means", "sample"))
        rows = class_samples(key, data, names, _ROWS_A_PROTOTYPE * per_class)
        prototypes = _within_classes(
            noise.seed(key), _without_strays(rows), per_class, start == "k-means"
        )
    else:
        prototypes = seeding.given(start, k, data)
    labels, credit, step = cells.placed(
        (np.repeat(names, per_class), np.zeros(k, dtype), np.int32(0))
    )
    hyper, header = cells.placed((hyper, data.header))
    return State(prototypes, labels, credit, step, hyper, variant, header=header)


def labelled(data: Source) -> Source:
    """The rows with their classes, but for those that are known to be unlabelled."""
    if data.y is None:
        raise ValueError("y is missing. Pass each row's class.")
    # Only the classes that occur get prototypes, so their numbers may be as high as they like.
    return targets.labelled(targets.classified(data, np.iinfo(np.int32).max)[0])


def class_samples(key: Array, data: Source, names: Any, size: int) -> Batch:
    """A stack of ``size`` weighted rows that stand for each class, in random order.

    They are drawn by priority, as in `coreset`. A class with fewer rows repeats them at weight 0.
    """
    data = data.sample(least=4 * size * len(names))
    weight = np.ones(len(data), data.dtype) if data.weight is None else data.weight
    priority = weight / noise.uniform((len(data),), noise.seed(key))
    xp = namespace(priority, data.y, names)
    y, weight = xp.where(weight > 0, data.y, -1), xp.asarray(weight)
    order = xp.lexsort((-priority, y))
    first, last = (xp.searchsorted(y[order], names, side)[:, None] for side in ("left", "right"))
    place = np.arange(size + 1)[None]
    rows, is_new = order[first + place % xp.maximum(last - first, 1)], first + place < last
    threshold = (xp.asarray(priority)[rows] * is_new)[:, -1:]
    weight = xp.maximum(weight[rows], threshold) * is_new
    x = data.take(rows[:, :-1].ravel()).x.reshape(len(names), size, -1)
    return Batch(x, None, weight[:, :-1].astype(data.dtype))


def _class_names(y: Any, classes: int | None, given: bool) -> np.ndarray:
    """The labels that get prototypes, in order. Each needs a row, unless the start is ``given``."""
    if classes is None:
        if has_tracer(y):
            raise ValueError("y is traced, so its classes cannot be read. Pass classes=.")
        if len(seen := np.unique(y)) < 2:
            raise ValueError(
                f"y needs two classes or more, but has {seen.tolist()}. "
                "Number them from 0, since -1 means unlabelled."
            )
        return seen
    limits.check(
        f"{classes} classes", validation.size("classes", classes, low=2), np.int32, copies=16
    )
    names = np.arange(classes, dtype=np.int32)
    if not has_tracer(y):
        targets.check_below(y, classes)
        for name in [] if given else np.setdiff1d(names, y)[:1]:
            raise ValueError(f"y has no row of class {name} to start from. Leave classes= out.")
    return names


def _without_strays(rows: Batch) -> Batch:
    """A far row would take a prototype, which would then classify nothing else."""
    _, apart, usual = strays.fence(rows.x, rows.weight)
    return rows.replace(weight=rows.weight * (apart <= usual))


@partial(jax.jit, static_argnames=("per_class", "cluster"))
def _within_classes(seed: Array, samples: Batch, per_class: int, cluster: bool) -> Array:
    """The first rows of each class's sample, or with ``cluster`` its k-means centres."""

    def of_class(rows: Batch) -> Array:
        if not cluster:
            counts = rows.weight > 0
            return rows.x[
                jnp.flatnonzero(counts, size=per_class)[np.arange(per_class) % counts.sum()]
            ]

        def lloyd(_: int, w: Array) -> Array:
            won = units.compete(rows.x, rows.weight, w)
            return w + divide(won.deviation, won.count[:, None])

        return lax.fori_loop(0, _LLOYD_STEPS, lloyd, seeding.greedy(seed, rows, per_class))

    return lax.map(of_class, samples).reshape(-1, samples.x.shape[-1])
