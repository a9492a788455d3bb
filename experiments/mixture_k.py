"""Choose a mixture's k and type of covariance, by BIC and by held-out likelihood."""

from dataclasses import dataclass

import jax
import numpy as np

import _common
import _own_data
from ujax import gmm, plot
from ujax.plot.mixtures import ellipses


@dataclass
class Options(_own_data.Options):
    k: int | None = None
    """With --data, use this many components in place of choosing."""


def main(options: Options) -> None:
    if options.own_data:
        return _own_data.run(options, "mixture", k=options.k)
    key, rng = jax.random.key(options.seed), np.random.default_rng(options.seed)
    centres, which = np.array([[0, 0], [6, 1], [1, 6], [7, 7]]), rng.integers(4, size=800)
    roots = np.array([[[1, 0], [1, 0.5]], [[0.4, 0], [0, 1.3]], [[1.2, 0], [-0.9, 0.5]], np.eye(2)])
    x = centres[which] + (roots[which] @ rng.normal(size=(800, 2, 1)))[:, :, 0]
    kinds = ["diag"] if options.quick else ["full", "tied", "diag", "spherical"]
    methods = {"bic": "BIC"} | ({} if options.quick else {"cv": "held-out −log p, nats"})
    speed = {"restarts": 1, "start": "sample"} if options.quick else {}

    picture, axes = plot.figure(1, len(methods) + 1)
    numbers = {}
    for ax, (method, label) in zip(axes[1:], methods.items(), strict=True):
        chosen = gmm.select_k(key, x, range(2, 10), covariance=kinds, method=method, **speed)
        losses = {kind: -scores for kind, scores in chosen.curves.items()}
        for (kind, scores), marker in zip(losses.items(), "os^v", strict=False):
            ax.plot(chosen.ks, scores, marker=marker, markersize=4, label=kind)
        ax.set(xlabel="k", ylabel=label, title=f"Chosen: k={chosen.k}, {chosen.covariance}")
        ax.legend()
        numbers[method] = {"k": chosen.k, "covariance": chosen.covariance, "scores": losses}
    axes[0].scatter(*x.T, s=5, color="0.6", linewidths=0)
    ellipses(chosen.state, axes[0]).set(xlabel="x₁", ylabel="x₂", title="The chosen mixture")
    options.write("mixture_k", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
