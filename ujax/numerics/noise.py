"""Random numbers for picking rows, from a hash of the key and the position.

The hash fuses into its neighbours, where each call of `jax.random` takes a CPU 0.3 s to compile.
An entry does not depend on the shape around it.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def mix(bits: Array) -> Array:
    """Scramble 32-bit integers with MurmurHash3's finaliser."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    return bits ^ (bits >> 16)


def seed(key: Array) -> Array:
    """A key boiled down to 32 bits."""
    words = jax.random.key_data(key)
    return mix(words[0]) ^ words[-1]


def bits(shape: tuple[int, ...], *seeds: ArrayLike) -> Array:
    """32 random bits an entry, for each combination of integer ``seeds``."""
    state = jnp.uint32(0)
    for word in (*seeds, *(lax.broadcasted_iota("uint32", shape, i) for i in range(len(shape)))):
        state = mix((state + jnp.uint32(0x9E3779B9)) ^ jnp.asarray(word).astype(jnp.uint32))
    return state


def uniform(shape: tuple[int, ...], *seeds: ArrayLike) -> Array:
    """Float32 numbers between 0 and 1, never either."""
    return ((bits(shape, *seeds) >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) / 2**23
