"""Pictures of a self-organising map, with each unit drawn as its square or hexagon."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from ujax import som
from ujax.plot.style import COLORS, STYLE, figure


def cells(
    state: som.State,
    values: Any,
    *,
    label: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Colour each unit by its value, with the first row on top. NaN is grey.

    A ``label`` adds a colour bar. The other options are those of Matplotlib's `PolyCollection`.
    """
    lattice = state.lattice
    if np.size(values) != lattice.units:
        raise ValueError(
            f"values has shape {np.shape(values)}. Pass one for each of {lattice.units} units."
        )
    ax = figure()[1] if ax is None else ax
    sides = 6 if lattice.hexagonal else 4
    angles = np.pi * (2 * np.arange(sides) + 1) / sides
    corners = np.c_[np.cos(angles), np.sin(angles)] * 0.5 / np.cos(np.pi / sides)
    colours = colormaps.get_cmap(options.pop("cmap", STYLE["image.cmap"])).with_extremes(bad="0.9")
    options = {"edgecolors": "face", "linewidths": 0.3, **options}
    polygons = list(lattice.positions[:, None] + corners)
    tiles = PolyCollection(polygons, array=np.ravel(values), cmap=colours, **options)
    ax.add_collection(tiles)
    ax.margins(0.01)
    ax.autoscale_view()
    ax.yaxis.set_inverted(True)
    ax.set_aspect("equal")
    ax.set_axis_off()
    if label is not None:
        bar = ax.figure.colorbar(tiles, cax=ax.inset_axes((1.03, 0.05, 0.04, 0.9)))
        bar.set_label(label, parse_math=False)
    return ax


def u_matrix(state: som.State, *, ax: Axes | None = None) -> Axes:
    """Plot `som.u_matrix`. Bright ridges are the borders between clusters."""
    return cells(state, som.u_matrix(state), label="mean distance to neighbours", ax=ax)


def hits(state: som.State, x: Any, *, ax: Axes | None = None) -> Axes:
    """Plot how many rows each unit wins."""
    return cells(state, som.hits(state, x), label="rows won", ax=ax)


def quantization_error(state: som.State, x: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the mean distance of each unit's rows to it."""
    return cells(state, som.unit_errors(state, x)[0], label="quantisation error", ax=ax)


def topographic_error(state: som.State, x: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the share of each unit's rows whose runner-up does not touch it."""
    errors = som.unit_errors(state, x)[1]
    return cells(state, errors, label="topographic error", ax=ax, clim=(0, 1))


def unit_labels(
    state: som.State, x: Any, y: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Write on each unit the class that it is voted, or ``names[class]``, and tint it to match."""
    voted = np.ravel(som.unit_labels(state, x, y))
    classes, rank = np.unique(voted, return_inverse=True)
    hues = [colour for colour in COLORS if colour != "#000000"]
    # Once the hues run out they repeat, paler.
    tints = [(hues[i % len(hues)], 0.7 / (1 + 2 * (i // len(hues)))) for i in range(len(classes))]
    palette = ListedColormap(tints)
    ax = cells(
        state, rank, ax=ax, cmap=palette, clim=(-0.5, len(classes) - 0.5), edgecolors="white"
    )
    size = min(10, 120 / max(state.lattice.rows, state.lattice.columns))
    for (across, down), name in zip(state.lattice.positions, voted, strict=True):
        text = str(name if names is None else names[name])
        ax.text(across, down, text, ha="center", va="center", size=size, parse_math=False)
    return ax


def component_planes(state: som.State, names: Sequence[str] | None = None) -> Figure:
    """Plot each feature's weights over the lattice, in a panel of its own."""
    planes = np.asarray(som.component_planes(state))
    names = [f"feature {i}" for i in range(len(planes))] if names is None else list(names)
    if len(names) != len(planes):
        raise ValueError(
            f"names has {len(names)} entries. Pass one for each of {len(planes)} features."
        )
    columns = math.ceil(len(planes) ** 0.5)
    picture, axes = figure(math.ceil(len(planes) / columns), columns, (2.4, 1.9), squeeze=False)
    for ax, plane, name in zip(axes.flat, planes, names, strict=False):
        cells(state, plane, label="", ax=ax).set_title(name, parse_math=False)
    for ax in axes.flat[len(planes) :]:
        ax.remove()
    return picture


def net(state: som.State, x: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the lattice in the space of the first two features, over the rows ``x`` if given."""
    if state.features < 2:
        raise ValueError("The map has one feature, and a net needs two. Use component_planes.")
    ax = figure()[1] if ax is None else ax
    w = np.asarray(state.prototypes)[:, :2]
    if x is not None:
        rows = np.asarray(x)
        ax.scatter(rows[:, 0], rows[:, 1], s=2, color="0.75", linewidths=0)
    ax.add_collection(LineCollection(list(w[state.lattice.edges]), color=COLORS[0], linewidth=0.8))
    ax.scatter(w[:, 0], w[:, 1], s=6, color=COLORS[0], linewidths=0)
    return ax
