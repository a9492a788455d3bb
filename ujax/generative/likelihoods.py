"""What a decoder's outputs say about a row.

A likelihood works on *values*, which are rows in the model's own units. ``values(x)`` converts,
``draw`` gives the noisy values that one training step observes, ``inputs`` readies values for a
network, and ``distribution`` turns a decoder's outputs into a NumPyro distribution over them.
"""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ujax.core import gradient
from ujax.core.struct import Struct, static
from ujax.core.tracing import has_tracer
from ujax.networks import softplus
from ujax.numerics import scales

# In standard deviations of the column. With no floor, tied values would have infinite density.
MIN_SCALE = 0.05

# NumPyro broadcasts arrays of unequal rank, so code that calls it allows that whatever the setting.
broadcasting = functools.partial(jax.numpy_rank_promotion, "allow")


class Columns(Struct):
    """Independent columns, each Bernoulli or Gaussian.

    A Bernoulli column's value is (x - shift) / scale, the probability of a 1. Any other column's
    is standardised by ``mean`` and ``std``, after an asinh if ``kind`` is "mixed". Beyond
    ``reach`` it is drawn in, so that a stray cell cannot swamp the loss.
    """

    kind: str = static()  # "bernoulli", "gaussian" or "mixed"
    binary: jax.Array
    shift: jax.Array
    scale: jax.Array
    mean: jax.Array
    std: jax.Array
    reach: jax.Array | None = None
    extremes: jax.Array | None = None  # Of the training rows. Strays among them are not refused.

    @property
    def width(self) -> int:
        """The number of columns in a row."""
        return self.binary.shape[-1]

    size = in_use = width  # The number of values, and of those that networks see.

    @property
    def outputs(self) -> int:
        """The number of decoder outputs: a logit a column, or a mean and a scale."""
        return self.width * (1 if self.kind == "bernoulli" else 2)

    @broadcasting()
    def values(self, x: jax.Array) -> jax.Array:
        u, standard = self._standardised(x)
        drawn_in = standard if self.reach is None else scales.draw_in(standard, 1, self.reach)
        return self._by_column(jnp.clip(u, 0, 1), drawn_in)

    @broadcasting()
    def restore(self, values: jax.Array) -> jax.Array:
        """The inverse of :meth:`values`."""
        standard = values if self.reach is None else scales.draw_out(values, 1, self.reach)
        warped = standard * self.std + self.mean
        u = jnp.sinh(warped) if self.kind == "mixed" else warped
        return self._by_column(values, u) * self.scale + self.shift

    def log_jacobian(self, x: jax.Array) -> jax.Array:
        """What turns a log-density of values into one of ``x``."""
        stretch = jnp.hypot(x - self.shift, self.scale) if self.kind == "mixed" else self.scale
        logs = jnp.log(stretch * self.std)
        if self.reach is not None:
            logs += jnp.log(jnp.hypot(1, jax.nn.relu(abs(self._standardised(x)[1]) - self.reach)))
        return -jnp.where(self.binary, jnp.zeros_like(x), logs).sum(-1)

    def draw(self, key: jax.Array, x: jax.Array) -> jax.Array:
        """Values with each Bernoulli column binarised afresh."""
        values = self.values(x)
        return self._by_column(_coin_flips(key, values), values)

    def inputs(self, values: jax.Array) -> jax.Array:
        return self._by_column(values - self.mean, values)

    def distribution(self, outputs: jax.Array) -> dist.Distribution:
        # Zero outputs stand for each column's own rate, which training then need not learn.
        rate = jnp.clip(self.mean, 1e-3, 1 - 1e-3)
        logits = outputs[..., : self.width] + jnp.log(rate / (1 - rate))
        bernoulli = _Bernoulli(logits, validate_args=False)
        if self.kind == "bernoulli":
            return bernoulli.to_event(1)
        gaussian = normal(outputs, MIN_SCALE)
        if self.kind == "gaussian":
            return gaussian.to_event(1)
        return _Either(self.binary, bernoulli, gaussian).to_event(1)

    def check(self, x: Any, slack: float = 0.05) -> None:
        """Refuse a Bernoulli column that leaves its range by more than ``slack`` of that range."""
        if self.kind == "gaussian" or has_tracer(x, self):
            return
        x, low, span = np.asarray(x), np.asarray(self.shift), np.asarray(self.scale)
        least, most = x.min(0), x.max(0)
        seen = (low, low) if self.extremes is None else np.asarray(self.extremes)
        outside = least < np.minimum(low - slack * span, seen[0])
        outside |= most > np.maximum(low + (1 + slack) * span, seen[1])
        for j in np.flatnonzero(outside & np.asarray(self.binary)):
            raise ValueError(
                f"x runs from {least[j]:g} to {most[j]:g} in column {j}, whose Bernoulli "
                f"likelihood covers {low[j]:g} to {low[j] + span[j]:g}. Rescale x (divide 0-255 "
                'pixels by 255), or fit with likelihood="gaussian".'
            )

    def _standardised(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        u = (x - self.shift) / self.scale
        return u, ((jnp.arcsinh(u) if self.kind == "mixed" else u) - self.mean) / self.std

    def _by_column(self, bernoulli: jax.Array, gaussian: jax.Array) -> jax.Array:
        if self.kind == "mixed":
            return jnp.where(self.binary, bernoulli, gaussian)
        return bernoulli if self.kind == "bernoulli" else gaussian


class Latents(Struct):
    """Gaussian latents of another model. A row holds a posterior's means, then its scales.

    Networks never see a latent that isn't ``live``, and it keeps its standard normal prior.
    """

    live: jax.Array

    @property
    def width(self) -> int:
        return 2 * self.size

    outputs = width

    @property
    def size(self) -> int:
        return self.live.shape[-1]

    @property
    def in_use(self) -> jax.Array:
        return self.live.sum()

    def values(self, x: jax.Array) -> jax.Array:
        return jnp.split(x, 2, axis=-1)[0]

    def restore(self, values: jax.Array) -> jax.Array:
        return values

    def log_jacobian(self, x: jax.Array) -> jax.Array:
        return jnp.zeros_like(x[..., 0])

    def draw(self, key: jax.Array, x: jax.Array) -> jax.Array:
        mean, scale = jnp.split(x, 2, axis=-1)
        return mean + scale * jax.random.normal(key, mean.shape, mean.dtype)

    def inputs(self, values: jax.Array) -> jax.Array:
        return jnp.where(self.live, values, 0)

    def distribution(self, outputs: jax.Array) -> dist.Distribution:
        free = normal(outputs, MIN_SCALE)
        mean, scale = jnp.where(self.live, free.loc, 0), jnp.where(self.live, free.scale, 1)
        return dist.Normal(mean, scale, validate_args=False).to_event(1)

    def check(self, x: Any) -> None:
        """Every real row is in the support."""


Likelihood = Columns | Latents


class Model(gradient.Learner):
    """A state that reads its rows through a likelihood."""

    if TYPE_CHECKING:  # Each state declares the field, in its own order.
        likelihood: Any

    @property
    def features(self) -> int:
        return self.likelihood.width

    def check_rows(self, x: Any) -> None:
        """Refuse rows outside the likelihood's support. The loops and the read-outs call this."""
        self.likelihood.check(x)


def normal(outputs: jax.Array, min_scale: float = 1e-4) -> dist.Normal:
    """The Gaussian whose means, then unconstrained scales, are a network's ``outputs``."""
    mean, raw = jnp.split(outputs, 2, axis=-1)
    return dist.Normal(mean, min_scale + softplus(raw), validate_args=False)


def _coin_flips(key: jax.Array, p: jax.Array) -> jax.Array:
    """Bernoulli draws. Random bits are dear, so each word serves two columns."""
    columns = p.shape[-1]
    words = jax.random.bits(key, (*p.shape[:-1], (columns + 1) // 2), jnp.uint32)
    halves = jax.lax.bitcast_convert_type(words, jnp.uint16).reshape(*p.shape[:-1], -1)
    return (halves[..., :columns] < p * 2.0**16).astype(p.dtype)


class SharedNoiseNormal(dist.Normal):
    """A Gaussian over (..., rows, latents) whose leading axes share their noise.

    Classes that are compared on one draw differ by less noise, and cost fewer random numbers.
    """

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        shared = (1,) * (len(self.batch_shape) - 2) + self.batch_shape[-2:]
        noise = jax.random.normal(key, sample_shape + shared, jnp.result_type(self.loc))
        return self.loc + self.scale * noise


class _Bernoulli(dist.BernoulliLogits):
    def log_prob(self, value: Any) -> jax.Array:
        return value * self.logits - softplus(self.logits)


class _Either(dist.Distribution):
    """``first`` in the columns that ``chosen`` marks, and ``second`` in the rest."""

    support = dist.constraints.real
    pytree_data_fields = ("chosen", "first", "second")

    def __init__(self, chosen: jax.Array, first: dist.Distribution, second: dist.Distribution):
        self.chosen, self.first, self.second = chosen, first, second
        super().__init__(second.batch_shape, validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        one, two = jax.random.split(key)
        draws = self.first.sample(one, sample_shape), self.second.sample(two, sample_shape)
        return jnp.where(self.chosen, *draws)

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        return jnp.where(self.chosen, self.first.log_prob(value), self.second.log_prob(value))

    @property
    def mean(self) -> jax.Array:
        return jnp.where(self.chosen, self.first.mean, self.second.mean)
