"""Where each LVQ variant draws its borders, and how well it classifies, all untuned.

Accuracies are on held-out halves of scikit-learn's tables, as means over random splits.
"""

from dataclasses import dataclass
from typing import get_args

import jax
import numpy as np
from matplotlib.colors import ListedColormap
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import _common
import _own_data
from ujax import lvq, plot


@dataclass(kw_only=True)
class Options(_own_data.Options):
    per_class: int = 4
    """Prototypes a class."""
    splits: int = 5
    """How many random splits of each table."""


def spirals(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    y, radius = np.arange(rows) % 3, rng.uniform(0.2, 1, rows)
    angle = 2 * np.pi * y / 3 + 4 * radius + rng.normal(0, 0.5, rows)
    return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)], y


def main(options: Options) -> None:
    if options.own_data:
        return _own_data.run(options, "lvq", per_class=options.per_class)
    key, rng = jax.random.key(options.seed), np.random.default_rng(options.seed)
    tables = {"spirals": spirals(rng, 200 if options.quick else 2000)}
    if not options.quick:
        tables["digits"] = datasets.load_digits(return_X_y=True)
        for name in ("wine", "breast_cancer"):
            x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
            tables[name] = scale(x), y
    variants = ("lvq1", "glvq") if options.quick else get_args(lvq.Variant)
    picture, axes = plot.figure(*((1, 2) if options.quick else (2, 3)), size=(2.9, 2.9))
    palette = {"cmap": ListedColormap(plot.COLORS[:3]), "vmin": 0, "vmax": 2}
    plane = np.stack(np.meshgrid(*[np.linspace(-1.1, 1.1, 400)] * 2), axis=-1)

    def trial(variant: lvq.Variant, name: str, split: int) -> tuple[lvq.State, float]:
        x, y = tables[name]
        x, new, y, truth = train_test_split(x, y, test_size=0.5, random_state=split, stratify=y)
        state, _ = lvq.fit(key, x, y, per_class=options.per_class, variant=variant)
        return state, 100 * float(lvq.accuracy(state, new, truth))

    numbers: dict[str, dict[str, float]] = {}
    for variant, ax in zip(variants, axes.flat, strict=True):
        runs = {name: [trial(variant, name, i) for i in range(options.splits)] for name in tables}
        numbers[variant] = {name: np.mean([score for _, score in runs[name]]) for name in tables}
        (state, score), (x, y) = runs["spirals"][0], tables["spirals"]
        regions = np.reshape(lvq.predict(state, plane.reshape(-1, 2)), plane.shape[:2])
        ax.imshow(regions, extent=(-1.1, 1.1) * 2, origin="lower", alpha=0.18, **palette)
        ax.scatter(*x[:600].T, c=y[:600], s=4, linewidths=0, **palette)
        ax.scatter(*state.prototypes.T, c=state.labels, s=45, edgecolors="black", **palette)
        ax.set(xlim=(-1.1, 1.1), ylim=(-1.1, 1.1), xlabel="$x_1$", ylabel="$x_2$")
        ax.set_title(f"{variant.upper()}: {score:.1f}% held out")
        ax.label_outer()
    options.write("lvq_borders", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
