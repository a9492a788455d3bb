"""Cluster a photograph's pixels with k-means, then sweep a competitive layer over the digits."""

import time

import jax
import numpy as np
from sklearn.datasets import load_digits, load_sample_image

import ujax
from _common import Options, run
from ujax import kmeans, plot, wta


def main(options: Options) -> None:
    key = jax.random.key(options.seed)
    photo = load_sample_image("china.jpg")[:: 8 if options.quick else 1] / np.float32(255)
    pixels, seconds = photo.reshape(-1, 3), []
    for _ in ("first", "warm"):
        began = time.perf_counter()
        palette, _ = kmeans.fit(key, pixels, k=16)
        labels = np.asarray(kmeans.predict(palette, pixels))
        seconds.append(time.perf_counter() - began)
    print(f"k-means on {len(pixels):,} pixels: {seconds[0]:.1f} s, then {seconds[1]:.2f} s warm")

    digits = load_digits().data

    def error(learning_rate: float, k: int, seed: int) -> jax.Array:
        settings = {"learning_rate": learning_rate, "active": k, "start": "sample", "epochs": 3}
        state, _ = wta.fit(jax.random.key(seed), digits, k=20, **settings)
        return wta.inertia(state, digits) / len(digits)

    seeds = range(2 if options.quick else 5)
    axes = {"learning_rate": np.geomspace(1e-3, 0.5, 8), "k": [5, 10, 20], "seed": seeds}
    table = ujax.tidy(ujax.sweep(error, **axes), **axes)
    print(f"swept {len(table['value'])} runs of winner-take-all learning under vmap")

    picture, (original, coded, sweep) = plot.figure(1, 3, size=(3.9, 2.8))
    original.imshow(photo)
    coded.imshow(np.asarray(palette.prototypes).clip(0, 1)[labels].reshape(photo.shape))
    for ax, title in ((original, "A photograph"), (coded, "In 16 colours found by k-means")):
        ax.set_title(title)
        ax.set_axis_off()
    plot.band(table, "learning_rate", by="k", ax=sweep)
    sweep.set(xscale="log", xlabel="learning rate η", ylabel="mean squared error")
    sweep.set_title(f"Competitive learning of digits, {len(seeds)} seeds")
    options.write("demo", picture, {"palette": palette.prototypes, "sweep": table})


if __name__ == "__main__":
    run(main)
