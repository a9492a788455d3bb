"""Run a fit from several starts, and keep the best."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import validation


def keys(key: Array, restarts: int | None, usual: int, loop_options: dict[str, Any]) -> list[Array]:
    """A key for each start, the first being ``key`` itself. None asks for the ``usual`` number."""
    key, resumable = validation.key(key), loop_options.get("checkpoint") is not None
    if restarts is None:
        restarts = 1 if resumable else usual
    if validation.size("restarts", restarts) > 1 and resumable:
        raise ValueError("checkpoint holds one run, so it needs restarts=1.")
    return [key, *(jax.random.fold_in(key, attempt) for attempt in range(1, restarts))]


def best(fits: list[Any], losses: list[Array]) -> Any:
    """The fit whose record of ``losses`` ends lowest."""
    if not validation.is_traced(losses):
        return fits[np.argmin(np.array(losses)[:, -1])]
    index = jnp.nanargmin(jnp.stack(losses)[:, -1])
    return jax.tree.map(lambda *leaves: jnp.stack(leaves)[index], *fits)
