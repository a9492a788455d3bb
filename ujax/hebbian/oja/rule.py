"""Oja's rule: Hebbian learning with a decay that keeps the weights orthonormal.

    Δwᵢ = η yᵢ (x - Σⱼ yⱼ wⱼ),    yᵢ = wᵢ·x,    j = 1 … k

η is ``learning_rate``, and x is a row less the running mean. One unit finds the first principal
component: Oja (1982), "Simplified neuron model as a principal component analyzer". Several span
the subspace of the first k, in no special basis: Oja (1989), "Neural networks, principal
components, and subspaces".
"""

from jax import Array
from jax.typing import ArrayLike

from ujax.hebbian import linear
from ujax.hebbian.products import products
from ujax.hebbian.sketch import nearest_basis
from ujax.numerics.sums import dot


class State(linear.State):
    @staticmethod
    def pull(w: Array, yx: Array, yy: Array) -> Array:
        """Δw / η, from the products yᵢ x and yᵢ yⱼ. Every unit's sum runs over all the units."""
        return yx - dot(yy, w)

    def fixed_point(self, axes: Array) -> Array:
        """Any orthonormal basis of the principal axes' span is at rest, so take the nearest."""
        return nearest_basis(self.components, axes)


def delta(components: Array, x: Array, weight: Array, learning_rate: ArrayLike) -> Array:
    """Δw for each unit, as a weighted sum over the rows."""
    sums = products(components, x, weight)
    return State.pull(components, sums.yx, sums.yy) * learning_rate
