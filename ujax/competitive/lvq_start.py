"""Which classes get prototypes, and where those start."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.competitive import seeding, units
from ujax.core import sampling, validation
from ujax.core.batch import Batch, unpack
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import divide

_ROWS_A_PROTOTYPE = 32
_LLOYD_STEPS = 8


def class_names(data: Batch, classes: int | None, given: bool) -> np.ndarray:
    """The labels that get prototypes, in order. Each needs a row, unless the start is ``given``."""
    names = None if classes is None else np.arange(validation.size("classes", classes, low=2))
    if isinstance(data.y, jax.core.Tracer):
        if names is None:
            raise ValueError("y is traced, so its classes cannot be read. Pass classes=.")
        return names.astype(np.int32)

    seen = np.unique(np.asarray(data.y))
    seen = seen[seen >= 0]
    if names is None:
        if len(seen) < 2:
            raise ValueError(
                f"y needs two classes or more, but has {seen.tolist()}. "
                "Number them from 0, since -1 means unlabelled."
            )
        return seen
    for name in np.setdiff1d(seen, names)[:1]:
        raise ValueError(f"y holds class {name}, but classes is {classes}. Raise classes.")
    for name in [] if given else np.setdiff1d(names, seen)[:1]:
        raise ValueError(f"y has no row of class {name} to start from. Leave classes= out.")
    return names.astype(np.int32)


@partial(jax.jit, static_argnames=("per_class", "cluster"))
def within_classes(key: Array, data: Batch, names: Array, per_class: int, cluster: bool) -> Array:
    """Rows of each class, or with ``cluster`` the k-means centres of a sample of them."""
    x, y, weight = unpack(data, data.x.shape[1], data.x.dtype)
    shuffled = sampling.permutation(key, len(x))
    y, order = lax.sort_key_val(jnp.where(weight > 0, y, -1)[shuffled], shuffled)
    place = jnp.arange(_ROWS_A_PROTOTYPE * per_class if cluster else per_class)

    def of_class(name: Array) -> Array:
        count = jnp.sum(y == name)
        rows = order[jnp.sum(y < name) + place % jnp.maximum(count, 1)]
        if not cluster:
            return x[rows]
        sample = Batch(x[rows], None, weight[rows] * (place < count))

        def lloyd(_: int, w: Array) -> Array:
            won = units.statistics(sample.x, sample.weight, nearest(sample.x, w).index, w)
            return w + divide(won.deviation, won.count[:, None])

        return lax.fori_loop(0, _LLOYD_STEPS, lloyd, seeding.plus_plus(key, sample, per_class))

    return lax.map(of_class, names).reshape(-1, x.shape[1])
