"""Where a mixture sees what k-means cannot, and k-means as a mixture whose variance goes to 0."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.metrics import adjusted_rand_score

import _common
import ujax
from ujax import gmm, kmeans, plot
from ujax.plot.mixtures import ellipses


def hard_limit(key: jax.Array, x: np.ndarray, start: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """How far EM with equal weights and a fixed width ends from k-means, for each width."""
    first = gmm.init(key, x, len(start), covariance="spherical", start=start)

    def run(width: jax.Array) -> jax.Array:
        fixed = first.replace(covariances=jnp.full(len(start), width**2))

        def step(_: int, state: gmm.State) -> gmm.State:
            return fixed.replace(means=gmm.apply(state, gmm.statistics(state, x, False))[0].means)

        return jax.lax.fori_loop(0, 100, step, fixed).means

    centres = kmeans.fit(key, x, len(start), start=start)[0].prototypes
    return np.linalg.norm(ujax.sweep(run, width=widths) - centres[None], axis=2).max(1)


def main(options: _common.Options) -> None:
    key = jax.random.key(options.seed)
    rows, truth = _common.blobs(key, [[0, -5], [0, 0], [0, 5]], 300)
    sets = {
        "unequal": _common.blobs(key, [[0, 0], [6, 2], [6, -2]], [700, 100, 100], [2, 0.4, 0.4]),
        "stretched": (rows @ np.float32([[2.4, 1.2], [-0.2, 0.4]]), truth),
    }
    picture, axes = plot.figure(2, 3, size=(3.3, 2.7))
    numbers: dict = {}
    for row, (name, (x, truth)) in zip(axes, sets.items(), strict=True):
        for ax, (title, rule) in zip(
            row, {"k-means": kmeans, "mixture": gmm}.items(), strict=False
        ):
            start = x[::300] if options.quick else "k-means" if rule is gmm else "k-means++"
            state, _ = rule.fit(key, x, 3, start=start)
            found = np.asarray(rule.predict(state, x))
            score = numbers[f"{name}, {title}"] = adjusted_rand_score(truth, found)
            ax.scatter(*x.T, s=5, c=np.array(plot.COLORS)[found], alpha=0.6, linewidths=0)
            ax.set(xlabel="x₁", ylabel="x₂", title=f"{name.capitalize()}, {title}: ARI {score:.2f}")
            if rule is gmm:
                ellipses(state, ax)
            else:
                centres = np.asarray(state.prototypes)
        widths = np.geomspace(0.02, 2, 3 if options.quick else 12)
        gaps = numbers[f"{name}, gap"] = hard_limit(key, x, centres, widths)
        row[2].semilogx(widths, gaps, "o-", color="black")
        row[2].set(xlabel="fixed σ", ylabel="largest gap to k-means' centres")
        row[2].set_title("EM with equal weights and a fixed σ")
    options.write("kmeans_vs_mixture", picture, numbers | {"widths": widths})


if __name__ == "__main__":
    _common.run(main)
