"""Call NumPy from a trace."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def call(function: Callable[..., Any], results: Any, *arguments: Any) -> Any:
    """``function(*arguments)``, which gives arrays shaped like ``results``, with no gradient.

    Arrays cross as bytes, since the thread that is called back may not have x64 on.
    """
    arguments = jax.lax.stop_gradient(jax.tree.map(jax.numpy.asarray, arguments))
    given = jax.eval_shape(lambda: arguments)

    def packed(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.ravel().view(np.uint8), tree)

    def unpacked(likes: Any, tree: Any) -> Any:
        return jax.tree.map(lambda like, a: a.view(like.dtype).reshape(like.shape), likes, tree)

    def on_host(raw: Any) -> Any:
        found = function(*unpacked(given, jax.tree.map(np.asarray, raw)))
        return packed(jax.tree.map(lambda like, a: np.asarray(a, like.dtype), results, found))

    shapes = jax.eval_shape(packed, results)
    raw = jax.pure_callback(on_host, shapes, packed(arguments), vmap_method="sequential")
    return unpacked(results, raw)
