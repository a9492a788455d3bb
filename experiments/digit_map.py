"""A hexagonal map of handwritten digits, trained without their labels.

Units are then labelled by the vote of the training images that they win, which classifies the
images that were held out.
"""

from dataclasses import dataclass

import jax
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import _common
import _own_data
from ujax import plot, som
from ujax.plot import maps


@dataclass
class Options(_own_data.Options):
    grid: tuple[int, int] | None = None
    """The map's rows and columns."""


def main(options: Options) -> None:
    if options.own_data:
        return _own_data.run(options, "map", grid=options.grid)
    digits = load_digits(return_X_y=True)
    x, new, y, truth = train_test_split(*digits, test_size=0.25, random_state=options.seed)
    grid = options.grid or ((5, 4) if options.quick else (16, 14))
    state, _ = som.fit(jax.random.key(options.seed), x, grid, lattice="hexagonal")

    picture, axes = plot.figure(2, 3, (3.8, 2.9))
    ax = maps.cells(state, np.zeros(grid), ax=axes[0, 0], cmap="Greys", edgecolors="0.85")
    limits = ax.axis()
    for (across, down), w in zip(
        state.lattice.positions, np.asarray(state.prototypes), strict=True
    ):
        extent = across - 0.34, across + 0.34, down + 0.34, down - 0.34
        ax.imshow(w.reshape(8, 8), "Greys", extent=extent, zorder=2)
    ax.axis(limits)
    ax.set_title("Prototypes")
    maps.unit_labels(state, x, y, ax=axes[0, 1]).set_title("Labels by vote")
    maps.u_matrix(state, ax=axes[0, 2]).set_title("U-matrix")
    maps.hits(state, x, ax=axes[1, 0]).set_title("Hits")
    maps.quantization_error(state, x, ax=axes[1, 1]).set_title("Quantisation error")
    maps.topographic_error(state, x, ax=axes[1, 2]).set_title("Topographic error")

    predicted = som.unit_labels(state, x, y).ravel()[som.predict(state, new)]
    numbers = {
        "held_out_accuracy": np.mean(predicted == truth),
        "quantization_error": som.quantization_error(state, new),
        "topographic_error": som.topographic_error(state, new),
    }
    options.write("digit_map", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
