"""Eight populations of simulated cells, one of them rare, found as a map's metaclusters.

Each population is bright or dim in each of ten markers, with a spread of its own in each, and a
cell's size raises all its markers together.
"""

import jax
import numpy as np

import _common
from ujax import metrics, plot, som
from ujax.plot import maps

SHARES = [0.3, 0.22, 0.16, 0.12, 0.1, 0.06, 0.035, 0.005]
MARKERS = 10


def cells(seed: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng, k = np.random.default_rng(seed), len(SHARES)
    bright = rng.choice(2**MARKERS, k, replace=False)[:, None] >> np.arange(MARKERS) & 1
    spread = rng.uniform(0.3, 0.7, bright.shape)
    truth = rng.choice(k, rows, p=SHARES)
    noise = spread[truth] * rng.normal(size=(rows, MARKERS)) + 0.2 * rng.normal(size=(rows, 1))
    return 4 * bright[truth] + noise, truth


def main(options: _common.Options) -> None:
    x, truth = cells(options.seed, 3000 if options.quick else 30_000)
    # A narrow last σ lets a rare population keep a unit to itself.
    state, _ = som.fit(jax.random.key(options.seed), x, (10, 10), sigma=(2.5, 0.3))
    groups = som.metaclusters(state, x, len(SHARES))
    found = np.ravel(groups)[np.asarray(som.predict(state, x))]

    picture, axes = plot.figure(1, 2, (5.4, 4.2))
    maps.metaclusters(state, x, len(SHARES), ax=axes[0]).set_title("Metaclusters, by size")
    maps.profiles(state, [f"marker {i}" for i in range(MARKERS)], ax=axes[1])
    maps.borders(state, groups, ax=axes[1]).set_title("Each unit's profile")

    is_rare = truth == len(SHARES) - 1
    with_rare = found == np.bincount(found[is_rare]).argmax()
    numbers = {
        "adjusted_rand_index": metrics.adjusted_rand_index(found, truth),
        "rare_recall": with_rare[is_rare].mean(),
        "rare_precision": is_rare[with_rare].mean(),
    }
    options.write("cell_populations", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
