"""Pictures of a sweep's results."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ujax.plot.style import figure


def band(
    table: Mapping[str, Sequence[Any]],
    x: str,
    y: str = "value",
    *,
    by: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean of column ``y`` against ``x``, in a band of one standard deviation.

    ``table`` is from `ujax.tidy`. There is a line for each value of ``by``, and the mean is over
    all other axes, such as the seed. Members that diverged are left out, and counted in the legend.
    """
    ax = figure()[1] if ax is None else ax
    lines: dict[Any, dict[Any, list[float]]] = {}
    groups = [None] * len(table[x]) if by is None else table[by]
    for group, position, value in zip(groups, table[x], table[y], strict=True):
        lines.setdefault(group, {}).setdefault(position, []).append(value)

    for (group, points), marker in zip(lines.items(), itertools.cycle("os^Dv")):
        positions = list(points) if isinstance(next(iter(points)), str) else sorted(points)
        values = np.ma.masked_invalid([points[position] for position in positions])
        mean, spread = values.mean(axis=1), values.std(axis=1)
        notes = [] if by is None else [group if isinstance(group, str) else f"{by} = {group}"]
        if diverged := np.ma.count_masked(values):
            notes.append(f"({diverged} diverged)")
        (line,) = ax.plot(
            positions, mean, marker=marker, markersize=3, label=" ".join(notes) or None
        )
        ax.fill_between(
            positions, mean - spread, mean + spread, color=line.get_color(), alpha=0.2, linewidth=0
        )
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend().get_texts():
            text.set_parse_math(False)
    return ax
