"""Pictures of Gaussian mixtures."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ujax.plot.style import COLORS


def ellipses(
    state: Any, ax: Axes | None = None, *, columns: tuple[int, int] = (0, 1), radius: float = 2.0
) -> Axes:
    """Draw each active component's mean, and its contour at ``radius`` standard deviations."""
    ax, g, pair = ax or plt.gca(), state.gaussians, list(columns)
    angles = np.linspace(0, 2 * np.pi, 100)
    circle = radius * np.stack([np.cos(angles), np.sin(angles)])
    for j in np.flatnonzero(state.competing):
        factor = np.asarray(g.factor, float)[0 if g.shared else j]
        factor = (np.diag(factor) if g.diagonal else factor)[pair]
        mean, color = np.asarray(g.means)[j, pair], COLORS[j % len(COLORS)]
        ax.plot(*(mean[:, None] + np.linalg.cholesky(factor @ factor.T) @ circle), color=color)
        ax.plot(*mean, "o", color=color, markeredgecolor="white")
    return ax
