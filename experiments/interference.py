"""Retroactive interference: new learning overwrites old, unless some units are held in reserve.

A competitive layer learns a list of noisy patterns, and then sees only a second list, each of whose
patterns resembles one of the first. The new patterns drag the old units away. More units help only
in part, since the first list takes them all. Reserved units wait for an input that is far from
everything known, and so leave the old memories alone.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

import _common
import ujax
from ujax import plot, wta

PATTERNS, FEATURES, CHANGED, NOISE = 8, 32, 8, 0.3
# How many units there are, and how many of those start in reserve.
LAYERS = {"8 units": (8, 0), "16 units": (16, 0), "8 + 8 in reserve": (16, 8)}


@dataclass(kw_only=True)
class Options(_common.Options):
    seeds: int = 16
    """How many runs each curve averages."""


def main(options: Options) -> None:
    rng = np.random.default_rng(options.seed)
    old = rng.choice(np.float32([-1, 1]), (PATTERNS, FEATURES))
    new = np.where(np.arange(FEATURES) < CHANGED, -old, old)
    epochs, seeds = (2, 2) if options.quick else (20, options.seeds)
    lists = [rng.normal(np.repeat(patterns, 5, axis=0), NOISE) for patterns in (old, new)]

    def errors(state: wta.State) -> jax.Array:
        return wta.distortion(state, np.r_[old, new]).reshape(2, -1).mean(1) / FEATURES

    def run(layer: tuple[int, int], seed: int) -> jax.Array:
        key, (active, reserve), curves = jax.random.key(seed), layer, []
        state = wta.init(
            key,
            lists[0],
            16,
            active=active,
            reserve=reserve,
            vigilance=2.2 * NOISE * FEATURES**0.5,
            start="k-means++",
        )
        for rows in lists:
            loop = {"key": key, "epochs": epochs, "batch_size": 1, "monitor": errors}
            state, history = ujax.train(wta.update, state, rows, **loop)
            curves.append(history.monitor)
        return jnp.concatenate(curves)

    curves = np.asarray(ujax.sweep(run, layer=LAYERS.values(), seed=range(seeds)))
    picture, axes = plot.figure(1, 2, sharey=True)
    numbers = {}
    for i, (title, ax) in enumerate(zip(("first list", "second list"), axes, strict=True)):
        for name, runs in zip(LAYERS, curves[..., i], strict=True):
            mean, spread, epoch = runs.mean(0), runs.std(0), 1 + np.arange(2 * epochs)
            ax.plot(epoch, mean, label=name)
            ax.fill_between(epoch, mean - spread, mean + spread, alpha=0.2, linewidth=0)
            numbers[f"{title}, {name}"] = {"before": mean[epochs - 1], "after": mean[-1]}
        ax.axvline(epochs, color="0.6", linestyle=":")
        ax.set(title=f"Memory of the {title}", xlabel="epoch (the second list starts at the dots)")
    axes[0].set_ylabel("squared error of recall, a feature")
    axes[0].legend(loc="upper left")
    options.write("interference", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
