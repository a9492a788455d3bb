"""Watch prototypes travel to the centres of clusters, under the online rule and under Lloyd's."""

import jax
import numpy as np

import ujax
from _common import Options, blobs, run
from ujax import kmeans, plot, wta

CENTRES = [[-5, -3], [-3, 5], [5, 4], [6, -4]]
START = [[-1.5, 0.0], [0.0, 2.0], [1.0, 0.8], [0.5, 0.0]]


def main(options: Options) -> None:
    key = jax.random.key(options.seed)
    x, labels = blobs(key, CENTRES, 30 if options.quick else 100, spread=1.2)
    means = np.array([x[labels == i].mean(0) for i in range(len(CENTRES))])

    def watched(state: wta.State, row: jax.Array) -> tuple[wta.State, jax.Array]:
        state, _ = wta.update(state, row[None])
        return state, state.prototypes

    rate = ujax.decay(0.15, 0.01, steps=len(x))
    state = wta.init(key, x, 4, start=START, learning_rate=rate)
    _, online = jax.lax.scan(watched, state, jax.random.permutation(key, x))
    _, history = kmeans.fit(key, x, 4, start=START, monitor=lambda state: state.prototypes)
    paths = {"Winner-take-all": online, "k-means": history.monitor[: history.steps]}

    picture, axes = plot.figure(1, 2, size=(3.8, 3.6), sharey=True)
    misses = {}
    for ax, (name, path) in zip(axes, paths.items(), strict=True):
        ax.set(title=f"{name}: {len(path)} steps", xlabel="$x_1$", aspect="equal")
        path = np.concatenate([[START], path])
        ax.scatter(*x.T, s=4, color="0.75")
        for unit in path.transpose(1, 2, 0):
            ax.plot(*unit, marker=".", markersize=3, linewidth=1)
        ax.scatter(*path[0].T, s=25, facecolor="white", edgecolor="black", zorder=3, label="start")
        ax.scatter(*path[-1].T, s=60, marker="*", color="black", zorder=3, label="end")
        misses[name] = np.sqrt(ujax.nearest(means, path[-1]).distance)
    axes[0].set_ylabel("$x_2$")
    picture.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    options.write("travelling_prototypes", picture, {"distance_to_cluster_mean": misses})


if __name__ == "__main__":
    run(main)
