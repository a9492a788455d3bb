"""A map of a simulated hand gives more units to skin that is touched more often.

Each touch excites the receptors near it, and the map sees only their activity, never their places.
It still lays the fingers out in order, and a finger that is used more takes over more of it, as in
the somatosensory cortex.
"""

from dataclasses import dataclass

import jax
import numpy as np
from matplotlib.colors import ListedColormap

import _common
from ujax import plot, som
from ujax.plot import maps

# Left, right, bottom and top.
PARTS = {
    "palm": (0.0, 4.6, 0.0, 2.0),
    "index": (0.0, 0.85, 2.0, 5.0),
    "middle": (1.25, 2.1, 2.0, 5.0),
    "ring": (2.5, 3.35, 2.0, 5.0),
    "little": (3.75, 4.6, 2.0, 5.0),
}
PALETTE = ListedColormap(["0.7", *plot.COLORS[:4]])


@dataclass(kw_only=True)
class Options(_common.Options):
    use: float = 5.0
    """How many times as often the middle finger is touched, for its area."""


def on_skin(rng: np.random.Generator, count: int, use: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Random places, and the part that each is on."""
    left, right, bottom, top = np.transpose(list(PARTS.values()))
    chance = (right - left) * (top - bottom) * [1, 1, use, 1, 1]
    part = rng.choice(len(PARTS), count, p=chance / chance.sum())
    return np.c_[rng.uniform(left[part], right[part]), rng.uniform(bottom[part], top[part])], part


def main(options: Options) -> None:
    rng = np.random.default_rng(options.seed)
    count, touches, side = (40, 500, 8) if options.quick else (300, 20_000, 30)
    receptors, receptor_part = on_skin(rng, count)
    picture, axes = plot.figure(1, 4, (2.7, 2.9))
    axes[0].scatter(*receptors.T, c=receptor_part, cmap=PALETTE, s=10)
    axes[0].set(aspect="equal", title="Receptors", ylim=(-0.6, 5.6))
    axes[0].set_axis_off()
    for name, (left, right, _, top) in PARTS.items():
        axes[0].text((left + right) / 2, -0.4 if name == "palm" else top + 0.15, name, ha="center")

    numbers = {}
    cases = {"even use": 1, f"middle finger × {options.use:g}": options.use}
    for i, (name, use) in enumerate(cases.items()):
        places, part = on_skin(rng, touches, use)
        activity = np.exp(-np.sum((places[:, None] - receptors) ** 2, axis=2) / 2)
        activity /= np.linalg.norm(activity, axis=1, keepdims=True)
        state, _ = som.fit(
            jax.random.key(options.seed), activity, (side, side), lattice="hexagonal"
        )
        territory = np.ravel(som.unit_labels(state, activity, part))
        maps.cells(state, territory, ax=axes[1 + i], cmap=PALETTE, clim=(0, 4), edgecolors="white")
        axes[1 + i].set_title(f"Map: {name}")
        share = 100 * np.bincount(territory, minlength=len(PARTS)) / side**2
        axes[3].bar(
            np.arange(len(PARTS)) + 0.4 * i - 0.2, share, 0.4, color=["0.7", "0.2"][i], label=name
        )
        numbers[name] = {
            "percent_of_units": dict(zip(PARTS, share, strict=True)),
            "percent_of_touches": dict(zip(PARTS, 100 * np.bincount(part) / touches, strict=True)),
            "topographic_error": som.topographic_error(state, activity),
        }
    axes[3].set(
        xticks=range(len(PARTS)), xticklabels=PARTS, ylabel="share of the units, %", ylim=(0, 60)
    )
    axes[3].legend()
    options.write("skin_map", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
