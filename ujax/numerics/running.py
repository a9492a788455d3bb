"""The running mean of every batch rule."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ujax.numerics.sums import compensated_add, divide


class Mean(NamedTuple):
    """The mean of the rows remembered, and their weight. Neither stalls in float32.

    ``count`` is one number, or one for each entry along the first axes of ``value``.
    """

    value: Array
    count: Array  # type: ignore[assignment]
    residuals: tuple[Array, Array]  # What rounding has dropped from the two.

    @classmethod
    def start(cls, value: Array, count: Array) -> "Mean":
        return cls(value, count, (jnp.zeros_like(value), jnp.zeros_like(count)))

    def add(
        self,
        deviation: Array,
        mass: Array,
        memory: Array,
        divisor: Callable[[Array], Array] = lambda count: count,
    ) -> "Mean":
        """Take in rows of weight ``mass`` whose Σ (x - value) is ``deviation``.

            N ← memory N + mass,    value ← value + deviation / divisor(N)

        Where the ``divisor`` is 0, the mean stays.
        """

        def widened(weights: Array) -> Array:
            return weights.reshape(*weights.shape, *[1] * (deviation.ndim - weights.ndim))

        residual, count_residual = self.residuals
        count, count_residual = compensated_add(memory * self.count, memory * count_residual, mass)
        move = divide(deviation - widened(mass) * residual, widened(divisor(count)))
        value, residual = compensated_add(self.value, residual, move)
        return Mean(value, count, (residual, count_residual))
