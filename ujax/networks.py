"""The small Flax network that rules use when you don't pass your own."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ujax.core import validation


@jax.custom_jvp
def softplus(x: jax.Array) -> jax.Array:
    """log(1 + eˣ) to an absolute error of one rounding, faster than ``jax.nn.softplus``."""
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))

CACHED_ROWS = 2**12  # How many a read-out hands to a network at once.

Network = Any
"""A Flax linen module that returns one array, which Flax's own types cannot say."""

ACTIVATIONS: dict[str, Any] = {
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "softplus": softplus,
    "tanh": jnp.tanh,
}


class MLP(nn.Module):
    """A perceptron with ``hidden`` layer widths and ``outputs`` linear outputs.

    Several inputs act as if concatenated, but their leading axes need only broadcast. So rows of
    shape (n, d) meet every class, shaped (classes, 1, classes), for one product with the rows.
    """

    hidden: tuple[int, ...]
    outputs: int
    activation: str = "silu"

    @nn.compact
    def __call__(self, x: jax.Array, *others: jax.Array) -> jax.Array:
        validation.choice("activation", self.activation, ACTIVATIONS)
        first, *rest = (*self.hidden, self.outputs)
        h = nn.Dense(first, param_dtype=x.dtype)(x)
        for other in others:
            h = h + nn.Dense(first, use_bias=False, param_dtype=x.dtype)(other)
        for width in rest:
            h = nn.Dense(width, param_dtype=x.dtype)(ACTIVATIONS[self.activation](h))
        return h


def default_width(rows: int, features: int) -> int:
    """A layer width from 128 to 500 that the columns call for and the rows can support."""
    supported = 64 * round(rows / 40 / 64)  # In steps, since each width compiles anew.
    return max(128, min(2 * features, supported, 500))


def widths(hidden: int | Sequence[int]) -> tuple[int, ...]:
    """A rule's ``hidden`` argument, checked: one number is one layer."""
    layers = hidden if isinstance(hidden, Sequence) else [hidden]
    return tuple(validation.size("hidden", width) for width in layers)


def start(name: str, network: nn.Module, key: jax.Array, outputs: int, *inputs: jax.Array) -> Any:
    """The first parameters of the network passed as ``name``, which must give ``outputs``."""
    if not isinstance(network, nn.Module):
        raise ValueError(f"{name} must be a Flax linen module, not {network!r}.")
    result, variables = network.init_with_output(key, *inputs)
    if getattr(result, "shape", ())[-1:] != (outputs,):
        raise ValueError(
            f"{name} must return one array with {outputs} outputs a row, "
            f"not {jax.tree.map(jnp.shape, result)}. Change its last layer."
        )
    if others := sorted(set(variables) - {"params"}):
        raise ValueError(
            f"{name} keeps {others}, but only parameters are trained. Use LayerNorm for BatchNorm."
        )
    return variables
