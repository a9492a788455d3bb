"""Layers of competitive units, each clustering the prototypes that win below it, make a tree."""

from dataclasses import dataclass

import jax
import numpy as np
from sklearn.metrics import normalized_mutual_info_score

import _common
import ujax
from _hebbian import digits
from ujax import plot, wta


@dataclass(kw_only=True)
class Options(_common.Options):
    sizes: tuple[int, ...] = (24, 10, 3)
    """The units in each layer, from the input up."""


def main(options: Options) -> None:
    x, y = digits()
    sizes = options.sizes[-2:] if options.quick else options.sizes
    model = ujax.stack(*[wta] * len(sizes))
    layers = [{"k": k, "code": "prototype", "epochs": 1 if options.quick else 20} for k in sizes]
    state, _ = model.fit(jax.random.key(options.seed), x, layers)
    labels = np.stack(model.predict_layers(state, x), axis=1)

    # Sorting the paths from the root puts each unit's children side by side.
    paths = np.unique(labels[:, ::-1], axis=0)[:, ::-1]
    picture, ax = plot.figure(size=(11, 3.8))
    below = None
    for level, layer in enumerate(state.layers):
        place = {unit: np.flatnonzero(paths[:, level] == unit).mean() for unit in paths[:, level]}
        height = 2.6 * level
        for unit, across in place.items():
            box = across - 0.45, across + 0.45, height - 0.45, height + 0.45
            image = np.reshape(layer.prototypes[unit], (8, 8))
            ax.imshow(image, cmap="Greys", vmin=0, vmax=1, extent=box, zorder=2)
            shares = np.bincount(y[labels[:, level] == unit]) / np.sum(labels[:, level] == unit)
            main_classes = " ".join(map(str, np.flatnonzero(shares >= 0.1)))
            ax.text(across, box[2] - 0.1, main_classes, ha="center", va="top", size=8)
        for child, parent in np.unique(paths[:, level - 1 : level + 1], axis=0) if below else ():
            ax.plot([below[child], place[parent]], [height - 2.1, height - 0.95], "0.5", lw=0.8)
        below = place
    ax.set(xlim=(-1, len(paths)), ylim=(-1.1, height + 0.7))
    ax.set_title("Each prototype, over the classes that make up a tenth or more of its digits")
    ax.set_axis_off()

    information = [normalized_mutual_info_score(y, column) for column in labels.T]
    numbers = {"sizes": sizes, "normalised_mutual_information_with_class": information}
    options.write("digit_hierarchy", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
