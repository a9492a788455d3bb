"""How the first σ and η shape an online map of the digits: 64 maps, trained at once under vmap.

All start from random rows and end at σ = 1 and η = 0. A narrow, timid start leaves the map in
disorder, which only the topographic error shows. A wide, timid one orders it but fits poorly.
"""

from dataclasses import dataclass

import jax
import numpy as np
from sklearn.datasets import load_digits

import _common
import ujax
from ujax import plot, som


@dataclass(kw_only=True)
class Options(_common.Options):
    seeds: int = 8
    """How many starts each cell averages."""


def main(options: Options) -> None:
    x = load_digits().data[:, 20:28] if options.quick else load_digits().data
    count, seeds = (2, 1) if options.quick else (8, options.seeds)
    axes = {"sigma": np.geomspace(1, 8, count), "rate": np.geomspace(0.005, 0.9, count)}

    def run(seed: int, sigma: float, rate: float) -> dict[str, jax.Array]:
        settings = {"sigma": (sigma, 1), "learning_rate": (rate, 0), "start": "sample"}
        state, _ = som.fit(jax.random.key(seed), x, (12, 12), epochs=3, **settings)
        return {
            "quantisation error": som.quantization_error(state, x),
            "topographic error": som.topographic_error(state, x),
        }

    errors = ujax.sweep(run, seed=options.seed + np.arange(seeds), **axes)
    errors = {name: np.mean(values, axis=0) for name, values in errors.items()}
    picture, panels = plot.figure(1, 2, (4.2, 3.2))
    for (name, values), ax in zip(errors.items(), panels, strict=True):
        picture.colorbar(ax.imshow(values, origin="lower"), label=name)
        ax.set_xticks(range(count), [f"{rate:.2g}" for rate in axes["rate"]], rotation=45)
        ax.set_yticks(range(count), [f"{sigma:.1f}" for sigma in axes["sigma"]])
        ax.set(xlabel="first learning rate η", ylabel="first width σ")
    options.write("map_sweep", picture, axes | errors)


if __name__ == "__main__":
    _common.run(main)
