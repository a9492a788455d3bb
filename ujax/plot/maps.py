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
    lattice, values = state.lattice, _one_a_unit(state, "values", values)
    ax = figure()[1] if ax is None else ax
    sides = 6 if lattice.hexagonal else 4
    angles = np.pi * (2 * np.arange(sides) + 1) / sides
    corners = np.c_[np.cos(angles), np.sin(angles)] * 0.5 / np.cos(np.pi / sides)
    colours = colormaps.get_cmap(options.pop("cmap", STYLE["image.cmap"])).with_extremes(bad="0.9")
    options = {"edgecolors": "face", "linewidths": 0.3, **options}
    polygons = list(lattice.positions[:, None] + corners)
    tiles = PolyCollection(polygons, array=values, cmap=colours, **options)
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
    ax = _tinted(state, voted, ax)
    size = _text_size(state)
    for (across, down), name in zip(state.lattice.positions, voted, strict=True):
        text = str(name if names is None else names[name])
        ax.text(across, down, text, ha="center", va="center", size=size, parse_math=False)
    return ax


def borders(state: som.State, labels: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a line between each two units beside each other whose ``labels`` differ.

    Given the ``ax`` of another plot of the map, it draws over that. Otherwise it tints the groups.
    """
    labels = _one_a_unit(state, "labels", labels)
    ax = _tinted(state, labels, None) if ax is None else ax
    edges = state.lattice.edges
    ends = state.lattice.positions[edges[labels[edges[:, 0]] != labels[edges[:, 1]]]]
    # Units that meet round a torus share no side on the page.
    ends = ends[np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) < 1.1]
    half_side = np.tan(np.pi / (6 if state.lattice.hexagonal else 4)) / 2
    along = half_side * (ends[:, 1] - ends[:, 0])[:, ::-1] * [1, -1]
    sides = ends.mean(1)[:, None] + np.stack([-along, along], axis=1)
    ax.add_collection(LineCollection(list(sides), color="black", linewidth=1.6, capstyle="round"))
    return ax


def metaclusters(state: som.State, x: Any, k: int, *, ax: Axes | None = None) -> Axes:
    """Tint each of `som.metaclusters`, draw its borders, and number it on its busiest unit."""
    labels, won = np.ravel(som.metaclusters(state, x, k)), np.ravel(som.hits(state, x))
    ax = borders(state, labels, ax=_tinted(state, labels, ax))
    for cluster in range(k):
        across, down = state.lattice.positions[np.argmax(won * (labels == cluster))]
        ax.text(across, down, str(cluster), ha="center", va="center", size=_text_size(state))
    return ax


def profiles(
    state: som.State, names: Sequence[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw on each unit a wedge for each feature, clockwise from the top.

    A wedge reaches from nothing, at the feature's lowest weight on the map, to the cell's side.
    """
    w, names = np.asarray(state.prototypes, float), _feature_names(state, names)
    ax = figure(size=(6.4, 5.0))[1] if ax is None else ax
    cells(state, np.full(len(w), np.nan), ax=ax, edgecolors="white")
    span = np.ptp(w, axis=0)
    radius = 0.47 * (w - w.min(0)) / np.where(span > 0, span, 1)
    angles = 2 * np.pi * (np.arange(len(names))[:, None] + np.linspace(0, 1, 17)) / len(names)
    # The y axis points down the page.
    arcs = np.pad(np.stack([np.sin(angles), -np.cos(angles)], axis=2), ((0, 0), (1, 0), (0, 0)))
    is_few = len(names) <= len(COLORS)
    colours = COLORS if is_few else colormaps["turbo"](np.linspace(0, 1, len(names)))
    wedges = []
    for arc, reach, colour in zip(arcs, radius.T, colours, strict=False):
        polygons = state.lattice.positions[:, None] + reach[:, None, None] * arc
        wedges.append(PolyCollection(list(polygons), facecolors=colour, linewidths=0))
        ax.add_collection(wedges[-1])
    columns = math.ceil(len(names) / 24)
    legend = ax.legend(
        wedges,
        names,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=columns,
        fontsize=8,
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax


def component_planes(state: som.State, names: Sequence[str] | None = None) -> Figure:
    """Plot each feature's weights over the lattice, in a panel of its own."""
    planes = np.asarray(som.component_planes(state))
    names = _feature_names(state, names)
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


def _tinted(state: som.State, labels: np.ndarray, ax: Axes | None) -> Axes:
    groups, rank = np.unique(labels, return_inverse=True)
    hues = [colour for colour in COLORS if colour != "#000000"]
    # Once the hues run out they repeat, paler.
    tints = [(hues[i % len(hues)], 0.7 / (1 + 2 * (i // len(hues)))) for i in range(len(groups))]
    palette, limits = ListedColormap(tints), (-0.5, len(groups) - 0.5)
    return cells(state, rank, ax=ax, cmap=palette, clim=limits, edgecolors="white")


def _text_size(state: som.State) -> float:
    return min(10, 120 / max(state.lattice.rows, state.lattice.columns))


def _one_a_unit(state: som.State, name: str, values: Any) -> np.ndarray:
    if np.size(values) != (units := state.lattice.units):
        raise ValueError(
            f"{name} has shape {np.shape(values)}. Pass one for each of {units} units."
        )
    return np.ravel(np.asarray(values))


def _feature_names(state: som.State, names: Sequence[str] | None) -> list[str]:
    names = [f"feature {i}" for i in range(state.features)] if names is None else list(names)
    if len(names) != state.features:
        raise ValueError(
            f"names has {len(names)} entries. Pass one for each of {state.features} features."
        )
    return names
