"""Guess empty cells from the rest of their rows, for the rules that need whole rows."""

from typing import NamedTuple

import numpy as np

from ujax.data.scaling import blocks, sample
from ujax.numerics import scales

_AXES, _ROUNDS = 16, 20
_FARTHEST = 5.0  # Standard deviations, so that one stray cell does not spoil its row's guesses.


class Guesser(NamedTuple):
    """Regularised iterative PCA: a row's gaps take the values of its shrunk projection."""

    center: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # Principal axes, each as long as the root of the share of it that is kept.

    @classmethod
    def of(cls, z: np.ndarray) -> "Guesser":
        most = max(int(np.sqrt(2**30 / z.shape[1])), 100)  # Bounds the cost of the SVD.
        few = np.asarray(z[sample(len(z), z.shape[1], most)], float)
        center, scale = scales.centre_and_scale(few)
        _, sizes, axes = np.linalg.svd(standard(few, center, scale), full_matrices=False)
        variances = np.maximum(sizes**2 / len(few), 1e-12)
        noise = max(variances[min(_AXES, len(sizes) // 2) :].mean(), 0.05)
        kept = np.maximum(1 - noise / variances[:_AXES], 0)
        return cls(center, scale, np.sqrt(kept)[:, None] * axes[:_AXES])

    def fill(self, z: np.ndarray) -> None:
        """Replace the NaN cells, in place."""
        for rows in blocks(*z.shape):
            part = z[rows]
            has_gap = np.isnan(part).any(1)
            gaps = np.isnan(given := part[has_gap])
            u = standard(given, self.center, self.scale)
            for _ in range(_ROUNDS):
                np.copyto(u, u @ self.axes.T @ self.axes, where=gaps)
            part[has_gap] = np.where(gaps, u * self.scale + self.center, given)


def standard(z: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.clip(np.nan_to_num((z - center) / scale), -_FARTHEST, _FARTHEST)
