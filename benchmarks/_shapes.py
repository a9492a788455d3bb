"""Clustering problems drawn from a seed, so that a lead can be shown on shapes nobody tuned to."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_image

KINDS = ("well-parted", "overlapping", "table", "pixels", "embeddings")
_FEATURES = {"table": (2, 60), "pixels": (3, 300), "embeddings": (64, 1000)}
_MOST_CELLS = 2e7
_MOST_WORK = 3e9  # Rows x k x (features + 16), so that a peer's run takes seconds.


def drawn(seed: int, count: int) -> Iterator[tuple[str, np.ndarray, int]]:
    """A kind, its rows and k: 2 to 1,000 features, k from 4 to 2,000, 20,000 to a million rows."""
    for place in range(count):
        rng, kind = np.random.default_rng([seed, place]), KINDS[place % len(KINDS)]

        def between(low: float, high: float, rng: np.random.Generator = rng) -> int:
            return round(np.exp(rng.uniform(np.log(low), np.log(high))))

        features, k = between(*_FEATURES.get(kind, (2, 1000))), between(4, 2000)
        most = min(_MOST_CELLS / features, _MOST_WORK / k / (features + 16), 1e6)
        rows = between(20_000, max(most, 20_000))
        yield kind, np.ascontiguousarray(_rows(rng, kind, rows, features, k), np.float32), k


def _rows(rng: np.random.Generator, kind: str, rows: int, features: int, k: int) -> np.ndarray:
    if kind == "pixels":  # Patches of a photograph, from single pixels up.
        photo = load_sample_image(rng.choice(["china.jpg", "flower.jpg"])) / np.float32(255)
        side = round((features / 3) ** 0.5)
        windows = sliding_window_view(photo, (side, side), (0, 1))
        down, across = (rng.integers(length, size=rows) for length in windows.shape[:2])
        return windows[down, across].reshape(rows, -1)

    groups = max(round(k * rng.uniform(0.5, 2)), 2)
    members = rng.choice(groups, rows, p=rng.dirichlet(np.full(groups, 3.0)))
    centres = rng.normal(size=(groups, features)).astype(np.float32)[members]
    noise = rng.standard_normal((rows, features), np.float32)
    if kind == "well-parted":
        return 10 * groups ** (1 / features) * centres + noise
    if kind == "overlapping":
        return 3 / features**0.5 * centres + noise
    x = centres + noise
    if kind == "embeddings":  # Unit vectors whose spectrum falls off.
        x /= np.arange(1, features + 1, dtype=np.float32) ** 0.3
        return x / np.linalg.norm(x, axis=1, keepdims=True)
    x[:, 1::3] = np.exp(x[:, 1::3] / 2)  # A table has skewed amounts and ratings too.
    x[:, 2::3] = np.rint(x[:, 2::3])
    return (x - x.mean(0)) / x.std(0)
