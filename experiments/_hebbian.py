"""What the Hebbian experiments share: the digits, exact components and sheets of small images."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.datasets import load_digits


def digits() -> tuple[np.ndarray, np.ndarray]:
    """The 8 x 8 digits of Alpaydin and Kaynak, with pixels from 0 to 1, and their classes."""
    x, y = load_digits(return_X_y=True)
    return np.float32(x / 16), y


def exact(x: Any) -> tuple[np.ndarray, np.ndarray]:
    """The covariance's eigenvalues, largest first, and its eigenvectors as rows, in float64."""
    variances, axes = np.linalg.eigh(np.cov(np.asarray(x, float).T, bias=True))
    return variances[::-1], axes.T[::-1]


def sheet(ax: Axes, rows: Any, columns: int, title: str, *, signed: bool = True) -> None:
    """Draw each row as a square image. Signed ones are scaled to their own range."""
    rows = np.asarray(rows)
    side = round(rows.shape[1] ** 0.5)
    rows = rows / abs(rows).max(axis=1, keepdims=True) if signed else rows
    margins = (0, -len(rows) % columns), (0, 1), (0, 1)
    tiles = np.pad(rows.reshape(-1, side, side), margins, constant_values=np.nan)
    image = np.block([list(line) for line in tiles.reshape(-1, columns, side + 1, side + 1)])
    ax.imshow(image[:-1, :-1], cmap="RdBu_r" if signed else "Greys", vmin=-1 * signed, vmax=1)
    ax.set_title(title)
    ax.set_axis_off()
