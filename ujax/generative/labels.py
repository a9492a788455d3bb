"""Data with few labels: its class prior, its mini-batches, and sums over the classes of a row."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.core import cells, sampling, targets, validation
from ujax.core.batch import Batch, unpack
from ujax.core.source import Source
from ujax.core.struct import static
from ujax.core.tracing import has_tracer, namespace
from ujax.generative.likelihoods import Likelihood, broadcasting
from ujax.numerics.sums import divide

# The log-probability of a class that is ruled out. Minus infinity would make gradients NaN.
IMPOSSIBLE = -1e4


def classified(data: Source, classes: int | None) -> tuple[Source, int]:
    """`targets.classified`, for the argument ``classes`` as the user gave it."""
    count = None if classes is None else validation.size("classes", classes, low=2)
    return targets.classified(data, count)


def frequencies(y: Any, weight: Any, classes: int, smoothing: float = 0) -> Any:
    """Each class's share of the labels' weight. ``smoothing`` adds rows to those that occur."""
    xp = namespace(y, weight)
    weight = (y >= 0) * (1.0 if weight is None else weight)
    room = {"minlength" if xp is np else "length": classes}
    counts = xp.bincount(xp.maximum(y, 0), weight, **room)
    counts += smoothing * (counts > 0) * weight.sum() / xp.maximum((weight > 0).sum(), 1)
    return counts / xp.where(counts.any(), counts.sum(), 1)


def prior(given: Any, data: Source, classes: int) -> Any:
    """The ``given`` proportions as probabilities, or else the labels' smoothed frequencies."""
    seen = frequencies(data.y, data.weight, classes, smoothing=1)
    given = seen if given is None else cells.numbers("prior", given)
    if given.shape != (classes,):
        raise ValueError(
            f"prior has shape {given.shape}. Pass one number for each of {classes} classes."
        )
    if (
        not has_tracer(given, seen)
        and not (np.isfinite(given) & np.where(seen > 0, given > 0, given >= 0)).all()
    ):
        raise ValueError("prior must be finite, at least 0, and above 0 for each class in y.")
    return (given / given.sum()).astype(data.dtype)


@partial(jax.jit, static_argnames="classes")
@broadcasting()
def mismatch(likelihood: Likelihood, batch: Batch, classes: int) -> Array:
    """From 0 if the labelled rows are spread over the classes as all rows are, to 1 if plainly not.

    People often label as many rows of each class, however rare. To see that, rows are counted by
    their nearest class mean.
    """
    x, y, weight = unpack(batch, likelihood.width, batch.x.dtype)
    values = likelihood.inputs(likelihood.values(x))
    members = weight[:, None] * jax.nn.one_hot(y, classes, dtype=x.dtype)
    means = divide(members.T @ values, members.sum(0)[:, None])
    closeness = values @ means.T - (means**2).sum(1) / 2
    nearest = jnp.where(members.any(0), closeness, -jnp.inf).argmax(1)
    of_all, labelled = (frequencies(nearest, w, classes) for w in (weight, weight * (y >= 0)))
    moved = jnp.abs(of_all - labelled).sum() / 2
    # So rough a count misplaces up to a tenth of the rows when the labels are a fair sample.
    return jnp.clip((moved - 0.1) / 0.05, 0, 1)


def requested(y: Any, classes: int, rows: int) -> Any:
    """The class of each row to generate, from one for all or one a row."""
    if np.shape(y) not in ((), (rows,)):
        raise ValueError(
            f"y has shape {np.shape(y)}. Pass one class, or one for each of {rows} rows."
        )
    if isinstance(y, jax.core.Tracer):
        return jnp.broadcast_to(y.astype(jnp.int32), rows)
    if not np.isin(y, np.arange(classes)).all():
        raise ValueError(f"y must hold classes from 0 to {classes - 1}.")
    return np.broadcast_to(np.asarray(y, np.int32), rows)


def cross_entropy(log_q: Array, y: Array, weight: Array) -> Array:
    """The weighted mean of -log q(y) over the labelled rows, or 0 if there are none."""
    weight = weight * (y >= 0)
    return -divide(weight @ jnp.take_along_axis(log_q, y[:, None], axis=1)[:, 0], weight.sum())


def log(probabilities: Array) -> Array:
    """The logarithm, with `IMPOSSIBLE` for 0."""
    possible = probabilities > 0
    return jnp.where(possible, jnp.log(jnp.where(possible, probabilities, 1)), IMPOSSIBLE)


class Mixed(sampling.Sampler):
    """A sampler for `ujax.train` that gives each batch at least ``labelled`` labelled rows.

    An epoch sees each unlabelled row once, and cycles through the labelled ones to fill batches
    of ``batch_size + labelled``. Weights undo the oversampling, so that a batch's weighted mean
    is unbiased for the mean over all rows. A ``share`` instead sets the labelled rows' part of
    each batch's weight.
    """

    labelled: int = static(default=50)
    share: Any = None

    def __call__(
        self, key: Array, data: Batch, batch_size: int, rows: Any = None
    ) -> tuple[Array, Array]:
        length, rows = len(data.x), len(data.x) if rows is None else rows
        order, is_real = sampling.permutation(key, rows, length), jnp.arange(length) < rows
        known = is_real & (jnp.asarray(data.y)[order] >= 0)
        n_known = known.sum()
        n_unknown = rows - n_known
        place = jnp.where(known, n_unknown + jnp.cumsum(known), jnp.cumsum(~known)) - 1
        unlabelled_first = order.at[jnp.where(is_real, place, length)].set(order, mode="drop")

        steps, width = -(-rows // batch_size), jnp.minimum(batch_size, rows) + self.labelled
        step, slot = jnp.indices((-(-length // batch_size), batch_size + self.labelled))
        dealt, is_used = slot * steps + step, slot < width
        free = is_used & (dealt >= n_unknown)
        turn = (jnp.cumsum(free) - 1).reshape(free.shape) % jnp.maximum(n_known, 1)
        places = jnp.minimum(jnp.where(free, n_unknown + turn, dealt), rows - 1)

        share = n_known / rows if self.share is None else self.share
        slots = free.sum(1, keepdims=True)
        weights = jnp.where(free, divide(share, slots), divide(1 - share, width - slots))
        return unlabelled_first[places], is_used * weights * (rows / steps)


def summands(key: Array, log_q: Array, count: int) -> tuple[Array, Array]:
    """``count`` classes for each row, and weights w such that Σ w f(class) stands for E_q[f].

    With every class the sum is exact. With fewer, the likeliest are kept and the last is drawn
    from the rest, which leaves the sum unbiased. From two up, so is its gradient in ``log_q``.
    Both results have shape (count, rows).
    """
    rows, classes = log_q.shape
    if count >= classes:
        return jnp.broadcast_to(jnp.arange(classes)[:, None], (classes, rows)), jnp.exp(log_q).T
    fixed = lax.stop_gradient(log_q)
    kept = lax.top_k(fixed, count - 1)[1]
    rest = jnp.put_along_axis(fixed, kept, -jnp.inf, axis=1, inplace=False)
    chosen = jnp.concatenate([kept, jax.random.categorical(key, rest)[:, None]], axis=1).T
    picked = jnp.take_along_axis(log_q.T, chosen, axis=0)
    drawn = jnp.exp(picked[-1] - lax.stop_gradient(picked[-1]) + jax.nn.logsumexp(rest, axis=1))
    weights = jnp.exp(picked).at[-1].set(drawn)
    # Weights that add up to 1 make the likeliest class a baseline, which calms the gradient.
    return chosen, weights.at[0].add(1 - weights.sum(0))
