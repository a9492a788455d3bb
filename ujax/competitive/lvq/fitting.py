"""Train a classifier from its start."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ujax.competitive import strays
from ujax.competitive.lvq.by_row import update_by_row
from ujax.competitive.lvq.rule import State, Variant, update
from ujax.competitive.lvq.start import RATES, class_samples, init, labelled
from ujax.core import fitting, passes, schedules, validation
from ujax.core.batch import Batch
from ujax.core.history import History
from ujax.core.loops import train
from ujax.core.schedules import Schedule
from ujax.core.source import Source
from ujax.core.tracing import has_tracer, namespace
from ujax.core.validation import Data
from ujax.numerics import sequential

_FENCE_ROWS = 128  # Of each class.


@fitting.entry(init, train)
def fit(
    key: Array,
    x: Data,
    y: Any = None,
    *,
    weight: Any = None,
    variant: Variant = "glvq",
    learning_rate: Schedule | None = None,
    epochs: int | None = None,
    batch_size: int | None = 1,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train a classifier.

    By default it learns a row at a time while η falls linearly to 0. It runs 20 epochs, or the
    whole epochs that bring it within 500 to 3 million steps. Only the ratios between the rows'
    weights matter, and a row far beyond all the others of its class counts for less.
    """
    key, data = validation.key(key), validation.dataset(x, y, weight, mesh=mesh)
    data = labelled(data).with_mean_weight_1()
    validation.choice("variant", variant, Variant)
    plan = fitting.mini_batches(
        options, len(data), batch_size, epochs, usual_epochs=20, usual_steps=(500, 3_000_000)
    )
    if learning_rate is None:
        learning_rate = schedules.decay(RATES[variant], 0.0, plan.steps)
    state = init(key, data, variant=variant, learning_rate=learning_rate, **options)
    names = np.arange(options["classes"]) if has_tracer(data.y) else np.unique(data.y)
    data = _with_strays_lightened(key, data, names.astype(np.int32))
    if batch_size == 1:
        return plan.run(update_by_row, state, data, key, batch_size=sequential.BLOCK)
    return plan.run(update, state, data, key)


def _with_strays_lightened(key: Array, data: Source, names: np.ndarray) -> Source:
    """A step grows with the row's distance, so a stray would throw prototypes out of the data."""
    samples = class_samples(key, data, names, _FENCE_ROWS)
    middle, _, usual = strays.fence(samples.x, samples.weight)
    fences = names, middle[:, 0], usual[:, 0].astype(data.dtype)
    share = data.joined(passes.each(_share_kept, fences, data))
    if namespace(share) is np and share.min() == 1:
        return data
    return data.replace(weight=share if data.weight is None else share * data.weight)


@jax.jit
def _share_kept(fences: tuple[Array, Array, Array], batch: Batch) -> Array:
    names, middle, usual = fences
    own = jnp.argmax(batch.y[:, None] == names[None], axis=1)
    apart = jax.lax.stop_gradient(jnp.sum((batch.x - middle[own]) ** 2, axis=1) / usual[own])
    return jnp.where(apart > 1, jnp.maximum(1 / apart, 1e-30), 1)
