"""Tell values that are known from those that `jit`, `vmap` or `grad` is tracing."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class NotTraceable(ValueError):
    """A call that needs to know its values was traced. `ujax.sweep` then loops over it."""


def is_traced(*trees: Any) -> bool:
    """Whether any value is unknown just now, or `jax.jit` is recording what is computed."""
    return has_tracer(trees) or isinstance(_constant(), jax.core.Tracer)


def has_tracer(*trees: Any) -> bool:
    """Whether any value is unknown. Under `jax.jit`, NumPy can still work on the others."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> ModuleType:
    """NumPy, which compiles nothing, if the values are known, or else `jax.numpy`."""
    return jnp if has_tracer(trees) else np


def select(condition: Any, yes: Any, no: Any) -> Any:
    """One of two pytrees, by a condition that may be traced."""
    if not has_tracer(condition):
        return yes if condition else no
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def as_pytree(function: Any) -> Any:
    """A callable that can cross `jax.jit`. One that is a pytree already keeps its leaves."""
    is_leaf = any(leaf is function for leaf in jax.tree.leaves(function))
    return jax.tree_util.Partial(function) if is_leaf else function


@jax.jit
def _constant() -> int:
    return 0
