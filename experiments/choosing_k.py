"""Choose the number of k-means clusters by the elbow, the silhouette and cross-validation."""

from dataclasses import dataclass

import jax
import numpy as np

import _common
import _own_data
from ujax import kmeans, plot

CENTRES = [[0, 0], [7, 1], [2, 8], [11, 9], [16, 2], [-4, 14], [19, 13]]


@dataclass
class Options(_own_data.Options):
    most: int | None = None
    """The largest k to try: 15 by default, or with --data as many as it takes."""
    k: int | None = None
    """With --data, use this many clusters in place of choosing."""


def main(options: Options) -> None:
    if options.own_data:
        return _own_data.run(options, "cluster", k=options.k, most=options.most)
    key = jax.random.key(options.seed)
    x, _ = _common.blobs(key, CENTRES, 20 if options.quick else 120, spread=1.3)
    methods = ["elbow"] if options.quick else ["elbow", "silhouette", "cv"]
    ks = range(1, (options.most or 15) + 1)
    chosen = {method: kmeans.select_k(key, x, ks, method=method) for method in methods}

    picture, axes = plot.figure(2, 3, size=(3.2, 2.6))
    data, inertia, distance, *scores = axes.flat
    elbow = chosen["elbow"]
    data.scatter(*x.T, s=4, c=np.take(plot.COLORS, kmeans.predict(elbow.state, x), mode="wrap"))
    data.set(title=f"{len(CENTRES)} true clusters", xlabel="$x_1$", ylabel="$x_2$")
    curves = [
        (inertia, elbow, elbow.inertia, "Inertia", "sum of squared distances"),
        (distance, elbow, elbow.mean_distance, "Distance to the centre", "mean distance"),
    ]
    names = {
        "elbow": ("Elbow", "drop in inertia / next drop"),
        "silhouette": ("Silhouette", "mean silhouette"),
        "cv": ("Cross-validation", "held-out log-probability"),
    }
    for ax, (method, selection) in zip(scores, chosen.items(), strict=False):
        title, label = names[method]
        curves.append((ax, selection, selection.scores, f"{title} picks {selection.k}", label))
    for ax, selection, values, title, label in curves:
        ax.plot(selection.ks, values, marker="o", markersize=3)
        ax.axvline(selection.k, color=plot.COLORS[1], linestyle=":")
        ax.set(title=title, xlabel="k", ylabel=label)
        ax.locator_params(axis="x", integer=True)

    numbers = {
        method: {"k": one.k, "ks": one.ks, "scores": one.scores, **one.curves}
        for method, one in chosen.items()
    }
    options.write("choosing_k", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
