"""Where k-means fails: a bad start, which relocation cures, and data that breaks its model."""

import jax
import numpy as np

from _common import Options, blobs, run
from ujax import kmeans, metrics, plot

CORNERS = [[0, 0], [12, 0], [6, 9]]


def main(options: Options) -> None:
    key, rows = jax.random.key(options.seed), 40 if options.quick else 150
    round_x, truth = blobs(key, CORNERS, rows)
    with_outliers = round_x.copy()
    with_outliers[:5] = np.array([62, 38]) + 2 * round_x[:5]
    stretched = blobs(key, [[0, 0], [0, 6], [0, 12]], rows)[0] * [7, 0.7]
    unequal, sizes = blobs(
        key, [[0, 0], [11, 3], [11, -3]], [rows * 5 // 2, rows // 4, rows // 4], [3, 0.6, 0.6]
    )
    bad_start = [[-1, 0], [1, 0], [9, 5]]
    cases = {
        "A bad start, plain Lloyd": (round_x, truth, {"start": bad_start}),
        "The same start, relocating": (round_x, truth, {"start": bad_start, "relocate": True}),
        "Five outliers": (with_outliers, truth, {}),
        "Stretched clusters": (stretched, truth, {}),
        "Unequal sizes and spreads": (unequal, sizes, {}),
    }

    picture, axes = plot.figure(2, 3, size=(3.2, 2.8))
    axes[0, 2].set_axis_off()
    numbers = {}
    for ax, (name, (x, labels, settings)) in zip(np.delete(axes, 2), cases.items(), strict=True):
        state, _ = kmeans.fit(key, x, 3, **settings)
        found = np.asarray(kmeans.predict(state, x))
        agreement = metrics.adjusted_rand_index(labels, found)
        numbers[name] = {"adjusted_rand_index": agreement, "inertia": kmeans.inertia(state, x)}
        for label, marker in enumerate("o^s"):
            own = labels == label
            ax.scatter(*x[own].T, s=6, marker=marker, c=np.take(plot.COLORS, found[own]))
        ax.scatter(*state.prototypes.T, s=70, marker="*", color="black", edgecolor="white", lw=0.5)
        ax.set(title=f"{name}: ARI {agreement:.2f}", xlabel="$x_1$", ylabel="$x_2$")
        ax.set_aspect("equal", adjustable="datalim")
    legend = (
        "Shape: true cluster\nColour: cluster found\nStar: centre\nARI: adjusted Rand index\n\n"
        "Above, the search is at fault.\nBelow, the wrong answer has the\n"
        "lower inertia, so no search helps."
    )
    axes[0, 2].text(0.1, 0.5, legend, va="center")
    options.write("kmeans_failures", picture, numbers)


if __name__ == "__main__":
    run(main)
