"""Random numbers for picking rows, from a hash of the key and the position.

The hash fuses into its neighbours, where each call of `jax.random` takes a CPU 0.3 s to compile.
Outside a trace it runs in NumPy, and compiles nothing. An entry does not depend on the shape
around it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def mix(bits: Any) -> Any:
    """Scramble an array of 32-bit integers with MurmurHash3's finaliser."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits ^ (bits >> 16)


def seed(key: Array) -> Any:
    """A key boiled down to 32 bits."""
    words: Any = jax.random.key_data(key)
    words = words if isinstance(words, jax.core.Tracer) else np.asarray(words)
    return (mix(words[:1]) ^ words[-1:])[0]


def bits(shape: tuple[int, ...], *seeds: Any) -> Any:
    """32 random bits an entry, for each combination of integer ``seeds``, which may be arrays."""
    xp = jnp if any(isinstance(word, jax.core.Tracer) for word in seeds) else np
    state = xp.zeros([1] * max(len(shape), 1), np.uint32)
    for word in (*seeds, *xp.indices(shape, np.uint32, sparse=True)):
        state = mix((state + np.uint32(0x9E3779B9)) ^ xp.asarray(word).astype(np.uint32))
    return state


def uniform(shape: tuple[int, ...], *seeds: Any) -> Any:
    """Float32 numbers between 0 and 1, never either."""
    return ((bits(shape, *seeds) >> 9).astype(np.int32).astype(np.float32) + 0.5) / 2**23
