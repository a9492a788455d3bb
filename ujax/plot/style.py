"""The look that every picture shares."""

import os
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from cycler import cycler
from matplotlib.figure import Figure

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "image.cmap": "cividis",
    "legend.frameon": False,
}
"""Matplotlib settings, for ``plt.style.use`` or ``plt.rc_context``."""


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (3.6, 3.0), **options: Any
) -> tuple[Figure, Any]:
    """``plt.subplots`` in the style, with ``size`` in inches a panel."""
    with plt.rc_context(STYLE):
        figsize = size[0] * columns, size[1] * rows
        return plt.subplots(rows, columns, figsize=figsize, layout="constrained", **options)


def save(picture: Figure, path: str | os.PathLike[str]) -> None:
    """Write the figure, making its folder if need be, and close it."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture.savefig(path, dpi=130)
    plt.close(picture)
