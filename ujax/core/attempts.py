"""Run a fit from several starts, and keep the best."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import validation

Fit = TypeVar("Fit")


def keys(key: Array, restarts: int | None, usual: int = 1, checkpoint: Any = None) -> list[Array]:
    """A key for each start, the first being ``key`` itself. None asks for the ``usual`` number."""
    key, resumable = validation.key(key), checkpoint is not None
    if restarts is None:
        restarts = 1 if resumable else usual
    if validation.size("restarts", restarts) > 1 and resumable:
        raise ValueError("checkpoint holds one run, so it needs restarts=1.")
    return [key, *(jax.random.fold_in(key, attempt) for attempt in range(1, restarts))]


def best(fits: list[Fit], loss: Callable[[Fit], Any]) -> Fit:
    """The fit of lowest ``loss``, which is one number or a record whose last entry counts."""
    if len(fits) == 1:
        return fits[0]
    losses = [loss(fit) for fit in fits]
    if not validation.is_traced(losses):
        return fits[np.argmin(np.reshape(losses, (len(fits), -1))[:, -1])]
    index = jnp.nanargmin(jnp.stack(losses).reshape(len(fits), -1)[:, -1])
    return jax.tree.map(lambda *leaves: jnp.stack(leaves)[index], *fits)
