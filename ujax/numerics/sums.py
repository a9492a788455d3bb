"""Sums that stay accurate in float32."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def dot(a: Array, b: Array) -> Array:
    """``a @ b`` at full precision. A GPU's default keeps ten bits, which flips winners."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def squared_lengths(x: Array) -> Array:
    """|x|² of each row. As a product it needs no array of the squares, as a sum would."""
    return jnp.einsum("ij,ij->i", x, x, precision=lax.Precision.HIGHEST)


def unit_sums(values: Array, unit: Array, k: int) -> Array:
    """The sum of ``values`` over the rows of each of ``k`` units. Other indices are left out."""
    # Or XLA would scatter straight onto whatever this is added to, and round each row at its scale.
    return lax.optimization_barrier(jax.ops.segment_sum(values, unit, k))


def compensated_add(total: Array, residual: Array, increment: Array) -> tuple[Array, Array]:
    """Add ``increment`` to the number ``total + residual``, keeping what rounding would drop.

    This is Knuth's two-sum. Without it a running mean or count stalls after 2^24 rows.
    """
    increment = increment + residual
    rounded = total + increment
    taken = rounded - total
    return rounded, (total - (rounded - taken)) + (increment - taken)


def divide(numerator: Array, denominator: Array) -> Array:
    """The ratio, and 0 where the denominator is 0, with a finite gradient there too."""
    zero = denominator == 0
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def normalize(x: Array) -> Array:
    """Rows scaled to length 1. A row of zeros stays as it is."""
    squared = jnp.sum(x * x, axis=-1, keepdims=True)
    return x / jnp.sqrt(jnp.where(squared == 0, 1, squared))


def moments(x: Array, weight: Array) -> tuple[Array, Array]:
    """The weighted mean and variance of each column, taken about a row to avoid cancellation."""
    share = divide(weight, weight.sum())
    origin = x[jnp.argmax(lax.optimization_barrier(weight))]  # Folding a constant takes seconds.
    mean = origin + jnp.sum(share[:, None] * (x - origin[None]), axis=0)
    return mean, jnp.sum(share[:, None] * (x - mean[None]) ** 2, axis=0)
