"""Sanger's rule: Oja's, with each unit blind to those after it.

    Δwᵢ = η yᵢ (x - Σⱼ yⱼ wⱼ),    yᵢ = wᵢ·x,    j = 1 … i

η is ``learning_rate``, and x is a row less the running mean. Unit i learns from what the units
before it leave unexplained, so it finds the i-th principal component. Sanger (1989), "Optimal
unsupervised learning in a single-layer linear feedforward neural network".
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ujax.hebbian import linear
from ujax.hebbian.products import products
from ujax.numerics.sums import dot


class State(linear.State):
    @staticmethod
    def pull(w: Array, yx: Array, yy: Array) -> Array:
        """Δw / η, from the products yᵢ x and yᵢ yⱼ. Each unit's sum stops at itself."""
        return yx - dot(jnp.tril(yy), w)

    def fixed_point(self, axes: Array) -> Array:
        """Each unit comes to rest on its own principal axis."""
        return axes


def delta(components: Array, x: Array, weight: Array, learning_rate: ArrayLike) -> Array:
    """Δw for each unit, as a weighted sum over the rows."""
    sums = products(components, x, weight)
    return State.pull(components, sums.yx, sums.yy) * learning_rate
