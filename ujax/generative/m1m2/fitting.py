"""Start M1+M2, and train one model after the other."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ujax.core import (
    cells,
    fitting,
    validation,
)
from ujax.core.history import History
from ujax.core.resuming import OfFit
from ujax.core.source import Source
from ujax.core.tracing import as_pytree
from ujax.core.validation import Data
from ujax.generative import labels, m2, vae
from ujax.generative.likelihoods import Latents
from ujax.generative.m1m2.rule import State, posteriors
from ujax.generative.vae.readouts import LIVE_SPREAD, spreads

M1 = vae.State | Mapping[str, Any] | None

# The options that go to both models.
_SHARED = (
    *("latent", "hidden", "learning_rate", "beta", "weight_decay", "optimizer"),
    *("epochs", "batch_size", "progress"),
)


@fitting.entry(m2.init)
def init(
    key: Array, x: Data, y: Any, *, weight: Any = None, m1: M1 = None, **options: Any
) -> State:
    """An untrained M2 on M1. The options are those of `fit`, less the loop's.

    A trained ``m1`` stays frozen. Otherwise `update` trains both models at once, and M2 sees
    every latent.
    """
    data = _dataset(x, y, weight, m1, options)
    first, second = jax.random.split(validation.key(key))
    lower, frozen = _m1_options(data, m1, options), isinstance(m1, vae.State)
    if isinstance(m1, vae.State):
        few = data.replace(y=None).sample()
        latents = _live(posteriors(m1, few), few)
    else:
        m1 = vae.init(first, data, **lower)
        latents = Latents(cells.placed(np.ones(m1.latent, bool)))
    upper = m2.init(second, data.replace(header=None), None, likelihood=latents, **options)
    return State(m1, upper, frozen, header=m1.header)


@fitting.entry(m2.fit)
def fit(
    key: Array,
    x: Data,
    y: Any,
    *,
    weight: Any = None,
    m1: M1 = None,
    monitor: Callable[[State], Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    mesh: Mesh | None = None,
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
    data = _dataset(x, y, weight, m1, options, mesh)
    first, second = jax.random.split(validation.key(key))
    if isinstance(m1, Mapping | None):
        _rehearse(first, data, m1 or {}, options)
    lower = _m1_options(data, m1, options)
    if not isinstance(m1, vae.State):
        if isinstance(checkpoint, OfFit):
            path = f"{os.fspath(checkpoint)}.m1"
            lower.setdefault("checkpoint", dataclasses.replace(checkpoint, path=path))
        m1, _ = vae.fit(first, data.replace(y=None), **lower)
    if monitor is not None:
        options["monitor"] = jax.tree_util.Partial(_watch, as_pytree(monitor), m1)
    if options.get("objective") != "paper":
        # At β = 1, z₂ gains next to nothing by holding z₁'s style, and often doesn't.
        options = {"learning_rate": 1e-2, "beta": 0.75} | options
    # M1 is frozen from here on, so its posteriors are computed once.
    rows = posteriors(m1, data)
    options |= {"likelihood": _live(rows, data), "checkpoint": checkpoint}
    upper, history = m2.fit(second, data.with_rows(rows), None, **options)
    return State(m1, upper, frozen=True, header=m1.header), history


def _dataset(
    x: Data, y: Any, weight: Any, m1: M1, options: dict[str, Any], mesh: Mesh | None = None
) -> Source:
    if not isinstance(m1, vae.State | Mapping | None):
        raise ValueError(
            "m1 must be a vae.State or a dict of options. vae.fit returns (state, history)."
        )
    data = validation.dataset(
        x, y, weight, mesh=mesh, like=m1 if isinstance(m1, vae.State) else None
    )
    return labels.classified(data, options.get("classes"))[0]


def _rehearse(key: Array, data: Source, m1: Mapping[str, Any], options: dict[str, Any]) -> None:
    """Trace `init`, so that a mistake in M2's options need not wait for M1 to finish."""

    def taken_by(start: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
        return {name: given[name] for name in inspect.signature(start).parameters if name in given}

    upper = taken_by(m2.init, options) | {
        "classes": labels.classified(data, options.get("classes"))[1]
    }
    few = data.sample(most=256)
    jax.eval_shape(lambda: init(key, few, None, m1=taken_by(vae.init, m1), **upper))


def _m1_options(data: Source, m1: M1, options: dict[str, Any]) -> dict[str, Any]:
    """M1's options. ``likelihood`` is taken out of ``options``, which leaves M2's."""
    # Few columns give too little likelihood to pay for the latents that tell classes apart.
    defaults = {"beta": float(np.clip(data.features / 256, 0.25, 1))}
    shared = {name: options[name] for name in _SHARED if name in options}
    shared["likelihood"] = options.pop("likelihood", "auto")
    return defaults | shared | (dict(m1) if isinstance(m1, Mapping) else {})


def _live(rows: Array, data: Source) -> Latents:
    """The latents of `vae.live`, but never none, from the rows' `posteriors`."""
    spread = spreads(rows, data)[: rows.shape[1] // 2]
    return Latents((spread > LIVE_SPREAD) | (spread == spread.max()))


def _watch(monitor: Callable[[State], Any], m1: vae.State, upper: m2.State) -> Any:
    return monitor(State(m1, upper, frozen=True, header=m1.header))
