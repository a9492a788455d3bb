"""The running mean about which a linear unit sees its input."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from ujax.core.struct import Struct
from ujax.numerics.sums import compensated_add, divide


class Mean(Struct):
    """The mean of the rows remembered, and their weight. Neither stalls in float32."""

    value: Array
    count: Array
    residuals: tuple[Array, Array]  # What rounding has dropped from the two.

    @classmethod
    def start(cls, value: Array, count: Array) -> Self:
        return cls(value, count, (jnp.zeros_like(value), jnp.zeros_like(count)))

    def add(self, deviation: Array, mass: Array, memory: Array) -> Self:
        """Take in rows of weight ``mass`` whose Σ (x - value) is ``deviation``."""
        residual, count_residual = self.residuals
        count, count_residual = compensated_add(memory * self.count, memory * count_residual, mass)
        move = divide(deviation - mass * residual, count)
        value, residual = compensated_add(self.value, residual, move)
        return self.replace(value=value, count=count, residuals=(residual, count_residual))
