"""The sums over rows that a layer of linear units learns from."""

from typing import NamedTuple

from jax import Array

from ujax.numerics.sums import dot, squared_lengths
from ujax.numerics.tiles import sum_tiles, tile_size


class Products(NamedTuple):
    """Weighted sums of the inputs x, the outputs y and their products."""

    mass: Array
    x: Array
    y: Array
    xx: Array  # Σ |x|²
    yx: Array
    yy: Array


def products(w: Array, x: Array, weight: Array, mean: Array | None = None) -> Products:
    """The sums for y = w·x, with x taken about ``mean``."""

    def of_tile(x: Array, weight: Array) -> Products:
        x = x if mean is None else x - mean[None]
        y = dot(x, w.T)
        weighted = y.T * weight[None]
        sums = dot(weight, x), dot(weight, y), dot(weight, squared_lengths(x))
        return Products(weight.sum(), *sums, dot(weighted, x), dot(weighted, y))

    # Enough rows to fill the cache, and to outweigh adding up a tile's sums.
    return sum_tiles(of_tile, x, weight, max(tile_size(w.shape[1]), 4 * len(w)))
