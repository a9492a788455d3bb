"""Where a map's units sit, and how strongly each feels another's win.

Units are numbered row by row. Adjacent units are 1 apart, so on a hexagonal lattice the rows are
√3/2 apart and the odd ones are shifted by half a unit.
"""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax.core import validation
from ujax.core.struct import Struct, static
from ujax.numerics.sums import dot

Layout = Literal["rectangular", "hexagonal"]
Neighborhood = Literal["gaussian", "bubble"]

_LONGEST_SEPARABLE_SIDE = 1024  # Smoothing along an axis holds a side × side matrix.


class Lattice(Struct):
    """A sheet of ``rows`` × ``columns`` units; a chain has one row."""

    rows: int = static()
    columns: int = static()
    hexagonal: bool = static(default=False)
    periodic: bool = static(default=False)

    @property
    def units(self) -> int:
        return self.rows * self.columns

    @property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's row, and its column counted in half units."""
        row, column = np.divmod(np.arange(self.units), self.columns)
        return row, 2 * column + self.hexagonal * (row % 2)

    @property
    def positions(self) -> np.ndarray:
        """Each unit's (x, y) in the plane: units × 2."""
        row, half_column = self.cells
        return np.stack([half_column / 2, row * self._squared_row_gap**0.5], axis=1)

    @property
    def edges(self) -> np.ndarray:
        """Each pair of units at distance 1, once: pairs × 2."""
        row, half_column = self.cells
        steps = [(0, 2), (1, -1), (1, 1)] if self.hexagonal else [(0, 2), (1, 0)]
        pairs = []
        for down, across in steps:
            r, c = row + down, half_column + across
            if self.periodic:
                r, c = r % self.rows, c % (2 * self.columns)
            inside = (r < self.rows) & (c >= 0) & (c < 2 * self.columns)
            pairs.append(np.stack([np.arange(self.units), r * self.columns + c // 2], 1)[inside])
        edges = np.unique(np.sort(np.concatenate(pairs), axis=1), axis=0)
        return edges[edges[:, 0] != edges[:, 1]]

    def squared_distance(self, unit: ArrayLike, other: ArrayLike) -> Array:
        """The squared distance on the lattice between units, whose indices broadcast."""
        return self._between(self._cell(unit), self._cell(other))

    def adjacent(self, unit: ArrayLike, other: ArrayLike) -> Array:
        """Whether two cells touch: six round a hexagon, and eight round a square."""
        return self.squared_distance(unit, other) <= 2

    @property
    def _squared_row_gap(self) -> float:
        return 0.75 if self.hexagonal else 1.0

    def _cell(self, unit: ArrayLike | slice) -> list[Array]:
        # Float32 holds these whole numbers exactly, and widens no result.
        return [jnp.asarray(axis, jnp.float32)[unit] for axis in self.cells]

    def _between(self, cell: list[Array], other: list[Array]) -> Array:
        down, across = (
            jnp.subtract(*jnp.broadcast_arrays(a, b)) for a, b in zip(cell, other, strict=True)
        )
        return self._squared_down(down) + self._squared_across(across)

    def _squared_down(self, rows: Array) -> Array:
        return self._squared_row_gap * self._shortest(rows, self.rows) ** 2

    def _squared_across(self, half_columns: Array) -> Array:
        return 0.25 * self._shortest(half_columns, 2 * self.columns) ** 2

    def _shortest(self, offset: Array, period: int) -> Array:
        return jnp.minimum(abs(offset), period - abs(offset)) if self.periodic else offset


def make(
    grid: int | Sequence[int], lattice: Layout = "rectangular", periodic: bool = False
) -> Lattice:
    """A chain for ``grid=n`` or ``(n,)``, and a sheet for ``(rows, columns)``."""
    sides = list(grid) if isinstance(grid, tuple | list) or np.ndim(grid) else [grid]  # type: ignore[arg-type]
    if len(sides) not in (1, 2):
        raise ValueError(f"grid must be a chain's length or (rows, columns), not {grid!r}.")
    validation.choice("lattice", lattice, Layout)
    rows, columns = (validation.size("grid", side) for side in [1, *sides][-2:])
    hexagonal = lattice == "hexagonal" and rows > 1
    if hexagonal and periodic and rows % 2:
        raise ValueError(
            f"A periodic hexagonal grid needs an even number of rows to join up; got {rows}. "
            f"Use grid=({rows + 1}, {columns})."
        )
    return Lattice(rows, columns, hexagonal, bool(periodic))


def neighborhood(
    lattice: Lattice, winner: ArrayLike, sigma: ArrayLike, kind: Neighborhood = "gaussian"
) -> Array:
    """f(i, winner) for every unit i, along a new last axis.

    With r the distance on the lattice, ``"gaussian"`` is exp(−r² / 2σ²) and ``"bubble"`` is 1
    where r ≤ σ. At σ = 0 both leave the winner alone.
    """
    cell = [axis[..., None] for axis in lattice._cell(winner)]
    return _profile(lattice._between(cell, lattice._cell(slice(None))), sigma, kind)


def smooth(
    lattice: Lattice, values: Array, sigma: ArrayLike, kind: Neighborhood = "gaussian"
) -> Array:
    """Σⱼ f(i, j) valuesⱼ for every unit i, with no units × units matrix."""
    shorter, longer = sorted((lattice.rows, lattice.columns))
    if kind != "gaussian" or longer > max(_LONGEST_SEPARABLE_SIDE, 16 * shorter):
        return jax.lax.map(
            lambda unit: dot(neighborhood(lattice, unit, sigma, kind), values),
            jnp.arange(lattice.units),
            batch_size=128,
        )

    # A Gaussian is a product of one along the rows and one along the columns. Hexagons are every
    # other cell of a rectangular sheet that is twice as wide.
    stride = 1 if lattice.hexagonal else 2
    rows = jnp.arange(lattice.rows, dtype=values.dtype)
    columns = jnp.arange(0, 2 * lattice.columns, stride, dtype=values.dtype)
    down = _profile(lattice._squared_down(rows[:, None] - rows[None]), sigma, kind)
    across = _profile(lattice._squared_across(columns[:, None] - columns[None]), sigma, kind)
    if lattice.hexagonal:
        row, half_column = lattice.cells
        cell = row * len(columns) + half_column
        blank = jnp.zeros((len(rows) * len(columns), values.shape[1]), values.dtype)
        values = blank.at[cell].set(values)
    sheet = dot(down, values.reshape(len(rows), -1)).reshape(len(rows), len(columns), -1)
    smoothed = jnp.einsum("ij,rjf->rif", across, sheet, precision="highest").reshape(values.shape)
    return smoothed[cell] if lattice.hexagonal else smoothed


def _profile(squared_distance: Array, sigma: ArrayLike, kind: Neighborhood) -> Array:
    variance = jnp.square(sigma)
    if kind == "bubble":
        # The allowance keeps a ring of units inside when σ is its radius, to rounding.
        return (squared_distance <= variance * (1 + 1e-5)).astype(squared_distance.dtype)
    return jnp.exp(-0.5 * squared_distance / jnp.maximum(variance, 1e-6))
