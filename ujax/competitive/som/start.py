"""The first state of a map."""

from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax.competitive import lattice as lattices
from ujax.competitive import seeding, strays, units
from ujax.competitive.lattice import Lattice, Layout, Neighborhood
from ujax.competitive.som.rule import Hyper, State
from ujax.competitive.som.sums import as_seen
from ujax.core import cells, limits, schedules, validation
from ujax.core.schedules import Schedule
from ujax.core.source import Source
from ujax.core.tracing import namespace
from ujax.core.validation import Data

BATCH_MAP_STEPS = 24
_ROWS = 512  # A start measures the data on so many.
_POWER_STEPS = 12

Course = Schedule | tuple[ArrayLike, ArrayLike]
"""A schedule, or a pair (first, last)."""


def init(
    key: Array,
    x: Data,
    grid: int | tuple[int, ...],
    *,
    weight: Any = None,
    lattice: Layout = "rectangular",
    periodic: bool = False,
    neighborhood: Neighborhood = "gaussian",
    metric: units.Metric = "euclidean",
    sigma: Course | None = None,
    learning_rate: Course | None = (0.5, 0.01),
    steps: int | None = None,
    start: Any = "pca",
    memory: ArrayLike = 0.0,
    code: units.Code = "one_hot",
    softness: ArrayLike = 1.0,
) -> State:
    """Lay out a map for rows like ``x``.

    Args:
        key: Draws the start.
        x: Rows, or a `Batch`.
        grid: (rows, columns) for a sheet, or a length for a chain.
        weight: A weight a row.
        lattice: "rectangular" or "hexagonal".
        periodic: Join opposite edges, making a torus or a ring.
        neighborhood: "gaussian", or "bubble", which is 1 within a radius of σ.
        metric: "euclidean" or "cosine".
        sigma: σ in lattice units: a number, a schedule, or a pair (first, last). By default it
            shrinks from a quarter of the longer side (half, for a bubble) to 1, or less on a side
            under 8.
        learning_rate: η, given likewise. None makes `update` the batch map's step.
        steps: How many updates a pair takes to get from first to last: by default 1000, or 24 for
            the batch map. η falls linearly, and σ as 1/t or, in the batch map, exponentially.
        start: "pca", "sample" (rows), or an array, units x features.
        memory: The weight that the batch map keeps on past batches, from 0 to 1.
        code: What `encode` gives: "one_hot", "soft" or "prototype".
        softness: The width of the soft code.
    """
    key, sheet = validation.key(key), lattices.make(grid, lattice, periodic)
    data = validation.dataset(x, weight=weight, missing=True).replace(y=None)
    dtype, online = data.dtype, learning_rate is not None
    # Training holds some two dozen copies of the prototypes, and a tile of rows' distances.
    numbers = sheet.units * (24 * data.features + 512)
    limits.check(f"A grid of {sheet.units:,} units", numbers, dtype)
    validation.choice("neighborhood", neighborhood, Neighborhood)
    validation.choice("metric", metric, units.Metric)
    validation.choice("code", code, units.Code)
    memory = validation.scalar("memory", memory, dtype, high=1)
    if online and isinstance(memory, np.floating) and memory > 0:
        raise ValueError("memory belongs to the batch map. Pass learning_rate=None with it.")
    steps = (1000 if online else BATCH_MAP_STEPS) if steps is None else steps
    if sigma is None:
        side = max(sheet.rows, sheet.columns)
        sigma = side / (4 if neighborhood == "gaussian" else 2), min(1, side / 8)

    def schedule(name: str, value: Any, shape: schedules.Shape) -> Schedule:
        if isinstance(value, tuple) and len(value) == 2:
            first, last = (validation.scalar(name, end, dtype) for end in value)
            span = dtype.type(max(validation.size("steps", steps) - 1, 1))
            return schedules.Decay(first, last, span, dtype.type(0), shape)
        return schedules.cast(name, value, dtype)

    hyper = Hyper(
        learning_rate=schedule("learning_rate", learning_rate, "linear") if online else None,
        sigma=schedule("sigma", sigma, "inverse" if online else "exponential"),
        memory=memory,
        softness=validation.scalar("softness", softness, dtype, positive=True),
    )
    prototypes = as_seen(metric, _prototypes(key, data, sheet, start, metric))
    state = State(
        prototypes=prototypes,
        past=None if online else (np.zeros(prototypes.shape, dtype),) * 3,  # type: ignore[arg-type]
        step=np.int32(0),  # type: ignore[arg-type]
        hyper=hyper,
        lattice=sheet,
        neighborhood=neighborhood,
        code=code,
        metric=metric,
        header=data.header,  # type: ignore[arg-type]
    )
    return cells.placed(state)


def _prototypes(key: Array, data: Source, sheet: Lattice, start: Any, metric: units.Metric) -> Any:
    if not isinstance(start, str):
        return seeding.given(start, sheet.units, data)
    validation.choice("start", start, ("pca", "sample"))
    data.check_columns()
    few = data.sample(most=_ROWS)
    mean, centred = strays.centred(strays.bulk(few.with_rows(as_seen(metric, few.x)), _ROWS))
    if start == "pca":
        layout = _flat_layout(sheet).astype(data.dtype)
        axes = _main_axes(centred, layout.shape[1])
        return mean[None] + namespace(axes).einsum("ia,aj->ij", layout, axes)
    drawn = as_seen(metric, seeding.sample(key, data, sheet.units))
    xp = namespace(drawn, mean)
    return xp.where(xp.isnan(drawn), mean[None], drawn)


def _main_axes(x: Any, count: int) -> Any:
    """The first right singular vectors, each times its singular value, by power iteration.

    `einsum` wakes no BLAS threads, which would spin on the cores that training needs next.
    """
    xp, tiny, axes = namespace(x), np.finfo(x.dtype).tiny, []
    scale = xp.maximum(abs(x).max(), tiny)
    x = x / scale
    for _ in range(count):
        axis = x[xp.einsum("ij,ij->i", x, x).argmax()]
        for _ in range(_POWER_STEPS):
            axis = xp.einsum("i,ij->j", xp.einsum("ij,j->i", x, axis), x)
            axis = axis / xp.sqrt(xp.maximum(axis @ axis, tiny))
        score = xp.einsum("ij,j->i", x, axis)
        axes.append(axis * xp.sqrt(xp.maximum(score @ score, tiny)))
        x = x - xp.outer(score, axis)
    return scale * xp.stack(axes)


def _flat_layout(lattice: Lattice) -> np.ndarray:
    """Each unit's coordinates from -1 to 1, longest side first. A periodic side is a circle."""
    row, half_column = lattice.cells
    sides = [(lattice.columns, half_column / 2), (lattice.rows, row)]
    sides.sort(key=lambda side: -side[0])
    if lattice.periodic:
        angles = [2 * np.pi * place / length for length, place in sides if length > 1] or [row]
        return np.stack([*np.cos(angles), *np.sin(angles)], axis=1)
    return np.stack([2 * (place - place.mean()) / (np.ptp(place) or 1) for _, place in sides], 1)
