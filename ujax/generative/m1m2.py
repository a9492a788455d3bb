"""The stacked model M1+M2 of Kingma, Rezende, Mohamed and Welling (2014).

    y ~ p(y)      z₂ ~ N(0, I)      z₁ ~ p(z₁ | y, z₂)      x ~ p(x | z₁)

M1 (`ujax.vae`) learns z₁ with no labels. M2 (`ujax.m2`) then learns from fresh draws of M1's live
latents in place of x, and classifies at their posterior mean.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import schedules, validation
from ujax.core.batch import Batch, unpack
from ujax.core.classes import classified
from ujax.core.driver import History
from ujax.core.loops import loop_options, train
from ujax.core.rows import like
from ujax.core.struct import Struct, static
from ujax.generative import m2, vae
from ujax.generative.likelihoods import Latents, readout

M1 = vae.State | Mapping[str, Any] | None

# The options that go to both models.
_SHARED = (
    *("latent", "hidden", "learning_rate", "beta", "weight_decay", "optimizer"),
    *("epochs", "batch_size", "progress"),
)


class State(Struct):
    m1: vae.State
    m2: m2.State
    frozen: bool = static()  # Whether `update` leaves M1 as it is.

    @property
    def step(self) -> Array:
        return self.m2.step

    @property
    def features(self) -> int:
        return self.m1.features

    @property
    def dtype(self) -> Any:
        return self.m1.dtype

    @property
    def classes(self) -> int:
        return self.m2.classes

    def check_rows(self, x: Any) -> None:
        self.m1.check_rows(x)


Info = m2.Info


def init(key: Array, x: Any, y: Any, *, m1: M1 = None, **options: Any) -> State:
    """An untrained M2 on M1. The options are those of `fit`, less the loop's.

    A trained ``m1`` stays frozen. Otherwise `update` trains both models at once, and M2 sees
    every latent.
    """
    data, _ = classified(x, y, options.get("classes"))
    first, second = jax.random.split(validation.key(key))
    lower = _m1_options(data.x, m1, options)
    frozen = isinstance(m1, vae.State)
    m1 = m1 if isinstance(m1, vae.State) else vae.init(first, data.x, **lower)
    rows = like(data.x, _latents(m1, data.x))
    live = _live(rows) if frozen else jnp.ones(m1.latent, bool)
    return State(m1, m2.init(second, rows, data.y, likelihood=Latents(live), **options), frozen)


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One step of M2 on the batch's posteriors, after one of M1 unless it is frozen."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    lower = state.m1 if state.frozen else vae.update(state.m1, batch)[0]
    upper, info = m2.update(state.m2, Batch(_latents(lower, x), y, weight))
    return state.replace(m1=lower, m2=upper), info


def predict_proba(state: State, x: Any) -> Array:
    """q(y | z₁) at the posterior mean of z₁, with a column a class."""
    return m2.predict_proba(state.m2, _latents(state.m1, x))


def predict(state: State, x: Any) -> Array:
    """Each row's likeliest class."""
    return m2.predict(state.m2, _latents(state.m1, x))


def encode(state: State, x: Any) -> Array:
    """Each row's style: the mean of z₂ at its likeliest class."""
    return m2.encode(state.m2, _latents(state.m1, x))


def decode(state: State, z: Any, y: Any) -> Array:
    """The row of style z₂ and class ``y``, through the centres of p(z₁ | y, z₂) and p(x | z₁)."""
    return vae.decode(state.m1, m2.decode(state.m2, z, y))


def sample(state: State, key: Array, n: int, y: Any = None) -> tuple[Array, Array]:
    """``n`` new rows and their classes, which ``y`` fixes if given."""
    upper_key, lower_key = jax.random.split(validation.key(key))
    z, y = m2.sample(state.m2, upper_key, n, y)
    return vae.generate(state.m1, lower_key, z), y


def fit(
    key: Array,
    x: Any,
    y: Any,
    *,
    m1: M1 = None,
    monitor: Callable[[State], Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train M1, then M2 on it. The history is M2's.

    The options are those of `m2.fit`. ``likelihood`` goes to M1 instead, and ``latent``,
    ``hidden``, ``learning_rate``, ``beta``, ``weight_decay``, ``optimizer``, ``epochs`` and
    ``batch_size`` go to both.

    Args:
        m1: A trained `vae.State` to build on, or options for `vae.fit` alone.
        monitor: A function of this module's state, called after each of M2's epochs.
        checkpoint: M2's checkpoint. M1's has ".m1" added to the name.
    """
    data, _ = classified(x, y, options.get("classes"), options.pop("mesh", None))
    first, second = jax.random.split(validation.key(key))
    _rehearse(first, validation.sample(data), m1, options)
    lower = _m1_options(data.x, m1, options)
    if not isinstance(m1, vae.State):
        lower.setdefault("checkpoint", checkpoint and f"{os.fspath(checkpoint)}.m1")
        m1, _ = vae.fit(first, data, **lower)
    if monitor is not None:
        options["monitor"] = jax.tree_util.Partial(_watch, schedules.as_pytree(monitor), m1)
    if options.get("objective") != "paper":
        # At β = 1, z₂ gains next to nothing by holding z₁'s style, and often doesn't.
        options = {"learning_rate": 1e-2, "beta": 0.75} | options
    # M1 is frozen from here on, so its posteriors are computed once.
    rows = like(data.x, _latents(m1, data.x))
    options |= {"likelihood": Latents(_live(rows)), "checkpoint": checkpoint}
    upper, history = m2.fit(second, Batch(rows, data.y, data.weight), data.y, **options)
    return State(m1, upper, frozen=True), history


def _rehearse(key: Array, data: Batch, m1: M1, options: dict[str, Any]) -> None:
    """Trace `init`, so that a mistake in M2's options need not wait for M1 to finish."""

    def for_init(options: Mapping[str, Any], fit: Callable[..., Any]) -> dict[str, Any]:
        options = dict(options)
        for loop in (fit, train):
            loop_options(options, loop)
        return options

    if isinstance(m1, Mapping | None):
        lower, upper = for_init(m1 or {}, vae.fit), for_init(options, m2.fit)
        upper["objective"] = options.get("objective", "consistency")
        jax.eval_shape(lambda: init(key, data, data.y, m1=lower, **upper))


def _m1_options(x: Array, m1: M1, options: dict[str, Any]) -> dict[str, Any]:
    """M1's options. ``likelihood`` is taken out of ``options``, which leaves M2's."""
    if not isinstance(m1, vae.State | Mapping | None):
        raise ValueError(
            "m1 must be a vae.State or a dict of options. vae.fit returns (state, history)."
        )
    # Few columns give too little likelihood to pay for the latents that tell classes apart.
    defaults = {"beta": float(np.clip(x.shape[1] / 256, 0.25, 1))}
    shared = {name: options[name] for name in _SHARED if name in options}
    shared["likelihood"] = options.pop("likelihood", "auto")
    return defaults | shared | (dict(m1) if isinstance(m1, Mapping) else {})


@readout
def _latents(m1: vae.State, x: Array) -> Array:
    """The rows that M2 learns from: the means of q(z₁ | x), then its scales."""
    q = vae.q_z(m1, m1.likelihood.values(x))
    return jnp.concatenate([q.loc, q.scale], axis=1)


def _live(rows: Any) -> Array:
    """The mask of `vae.live`, but never empty."""
    return _has_spread(validation.sample(rows).x)


@jax.jit
def _has_spread(rows: Array) -> Array:
    spread = jnp.split(rows, 2, axis=1)[0].std(0)
    return (spread > vae.LIVE_SPREAD) | (spread == spread.max())


def _watch(monitor: Callable[[State], Any], m1: vae.State, upper: m2.State) -> Any:
    return monitor(State(m1, upper, frozen=True))
