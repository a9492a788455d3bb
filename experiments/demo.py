"""A tour of every family, on bundled or generated data: a line and a panel for each.

Most of the time goes on compiling, so a second run is quicker. --quick makes two stops.
"""

import time

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn import datasets

import ujax
from _common import Options, blobs, run
from _hebbian import digits, exact, sheet
from ujax import anomaly, experts, gmm, kmeans, lvq, m1m2, metrics, plot, sanger, som, vq, wta
from ujax.plot import maps, mixtures

PLANE = {"xlabel": "$x_1$", "ylabel": "$x_2$"}
DOTS = {"s": 4, "linewidths": 0}


def clusters(key: jax.Array, ax: Axes) -> str:
    centres = 7 * (np.mgrid[:4, :4].reshape(2, -1).T + generator(key).uniform(0, 0.4, (16, 2)))
    x, truth = blobs(key, centres, 100)
    state, _ = kmeans.fit(key, x, k=16)
    found, labels = np.asarray(state.prototypes), np.asarray(kmeans.predict(state, x))

    hues = np.int32((found + 2) // 7 @ [1, 2]) % 5  # So that neighbours differ.
    ax.scatter(*x.T, c=np.take(plot.COLORS, hues[labels]), **DOTS)
    ax.scatter(*found.T, s=40, marker="*", color="black", linewidths=0)
    ax.set(title="k-means", **PLANE)
    return f"16 clusters, adjusted Rand index {metrics.adjusted_rand_index(truth, labels):.2f}"


def digit_map(key: jax.Array, ax: Axes) -> str:
    x, y = digits()
    state, _ = som.fit(key, x, grid=(12, 10), lattice="hexagonal")

    maps.unit_labels(state, x, y, ax=ax).set_title("A map of the digits")
    plt.setp(ax.texts, size=7)
    return f"120 units in order, topographic error {som.topographic_error(state, x):.1%}"


def prototypes(key: jax.Array, ax: Axes) -> str:
    (x, y), (new, truth) = moons(key)
    state, _ = lvq.fit(key, x, y, per_class=4)

    for label, (marker, color) in enumerate(zip("o^", plot.COLORS, strict=False)):
        own = np.asarray(state.prototypes)[np.asarray(state.labels) == label]
        ax.scatter(*x[y == label].T, marker=marker, color=color, **DOTS)
        ax.scatter(*own.T, s=35, marker=marker, color=color, edgecolors="black")
    border(ax, lambda rows: lvq.predict(state, rows))
    ax.set(title="LVQ", **PLANE)
    return f"8 prototypes classify {lvq.accuracy(state, new, truth):.1%} of new rows"


def codec(key: jax.Array, ax: Axes) -> str:
    photo = datasets.load_sample_image("china.jpg")[:424, 40:464] / np.float32(255)
    blocks = photo.reshape(106, 4, 106, 4, 3).swapaxes(1, 2)
    x = blocks.reshape(-1, 48)
    state, _ = vq.fit(key, x, k=64, subspaces=2)
    message = vq.to_bytes(state, x)
    decoded = np.reshape(vq.from_bytes(message), blocks.shape).swapaxes(1, 2).reshape(photo.shape)

    ax.imshow(np.clip(decoded, 0, 1))
    ax.set_title(f"VQ: {8 * len(message) / 424**2:.1f} bits a pixel")
    ax.set_axis_off()
    decibels = -10 * np.log10(np.mean((decoded - photo) ** 2))
    return f"a photograph in 1/{photo.size // len(message)} of its bytes, at {decibels:.1f} dB"


def components(key: jax.Array, ax: Axes) -> str:
    x, _ = digits()
    state, _ = sanger.fit(key, x, k=16)

    sheet(ax, state.components, 4, "Sanger's components")
    share = np.var(sanger.encode(state, x), axis=0).sum() / exact(x)[0][:16].sum()
    return f"16 components capture {share:.3%} of what the exact ones do"


def mixture(key: jax.Array, ax: Axes) -> str:
    x, species = datasets.load_iris(return_X_y=True)
    holed = np.where(generator(key).random(x.shape) < 0.1, np.nan, x)
    state, _ = gmm.fit(key, holed, k=3)
    labels = np.asarray(gmm.predict(state, holed))

    ax.scatter(*x[:, 2:].T, c=np.take(plot.COLORS, labels), **DOTS | {"s": 8})
    mixtures.ellipses(state, ax, columns=(2, 3))
    ax.set(title="Gaussian mixture", xlabel="petal length, cm", ylabel="petal width, cm")
    agreement = metrics.adjusted_rand_index(species, labels)
    return f"irises with 10% of cells missing, adjusted Rand index {agreement:.2f}"


def novelty(key: jax.Array, ax: Axes) -> str:
    (x, _), (new, _) = moons(key)
    state, _ = anomaly.fit(key, x, contamination=0.05)
    flagged = np.asarray(anomaly.predict(state, new))

    ax.scatter(*new[~flagged].T, color="0.6", **DOTS)
    ax.scatter(*new[flagged].T, s=14, marker="x", color=plot.COLORS[1], linewidths=1)
    border(ax, lambda rows: anomaly.predict(state, rows))
    ax.set(title="Anomalies", **PLANE)
    return f"asked to flag 5% of new rows, it flags {flagged.mean():.1%}"


def pieces(key: jax.Array, ax: Axes) -> str:
    x = np.linspace(-3, 3, 384)
    truth = np.select([x < -1, x < 1], [x + 3, -x], 2 * x - 3)
    y = truth + generator(key).normal(0, 0.15, len(x))
    state, _ = experts.fit(key, x, y, k=3)
    prediction = np.asarray(experts.predict(state, x))
    favourite = np.asarray(experts.gating(state, x)).argmax(1)

    ax.scatter(x, y, color="0.7", **DOTS)
    for expert in range(3):
        ax.plot(x, np.where(favourite == expert, prediction, np.nan), linewidth=2)
    ax.set(title="Competing experts", xlabel="x", ylabel="y")
    return f"3 linear experts, mean error {np.abs(prediction - truth).mean():.2f} in noise of 0.15"


def few_labels(key: jax.Array, ax: Axes) -> str:
    x, truth = digits()
    known = generator(key).permutation(len(x)) < 100
    state, _ = m1m2.fit(key, x, np.where(known, truth, -1), epochs=120, hidden=64)
    right = np.asarray(m1m2.predict(state, x)) == truth

    styles = np.repeat(m1m2.encode(state, x[:5]), 5, axis=0)
    drawn = m1m2.decode(state, styles, np.tile([0, 2, 3, 6, 7], 5))
    sheet(ax, drawn, 5, "Digits drawn by M1+M2", signed=False)
    return f"from 100 labels, it names {right[~known].mean():.1%} of the other digits"


def rates(key: jax.Array, ax: Axes) -> str:
    x, _ = digits()

    def error(learning_rate: float, k: int, seed: int) -> jax.Array:
        settings = {"learning_rate": learning_rate, "active": k, "start": "sample", "epochs": 3}
        state, _ = wta.fit(jax.random.fold_in(key, seed), x, k=20, **settings)
        return wta.inertia(state, x) / len(x)

    axes = {"learning_rate": np.geomspace(1e-3, 0.5, 8), "k": [5, 20], "seed": range(4)}
    errors = np.asarray(ujax.sweep(error, **axes))

    plot.band(ujax.tidy(errors, **axes), "learning_rate", by="k", ax=ax)
    ax.set(title="A vmapped sweep", xscale="log", xlabel="learning rate", ylabel="squared error")
    best = axes["learning_rate"][errors.mean((1, 2)).argmin()]
    return f"{errors.size} winner-take-all runs at once, best at a rate of {best:.2g}"


def generator(key: jax.Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def moons(key: jax.Array) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows and classes to train on, and new ones."""
    seeds = generator(key).integers(2**31, size=2)
    return [datasets.make_moons(600, noise=0.12, random_state=seed) for seed in seeds]


def border(ax: Axes, classify) -> None:
    """Draw the line where a yes-or-no answer about the moons' plane changes."""
    plane = np.mgrid[-1.5:2.5:256j, -1:1.5:256j]
    answers = np.asarray(classify(plane.reshape(2, -1).T), float).reshape(plane.shape[1:])
    ax.contour(*plane, answers, [0.5], colors="black", linewidths=0.8)


TOUR = {
    "kmeans": clusters,
    "som": digit_map,
    "lvq": prototypes,
    "vq": codec,
    "sanger": components,
    "gmm": mixture,
    "anomaly": novelty,
    "experts": pieces,
    "m1m2": few_labels,
    "sweep": rates,
}


def main(options: Options) -> None:
    names = ["kmeans", "sweep"] if options.quick else list(TOUR)
    picture, axes = plot.figure(2, len(names) // 2, size=(2.3, 2.3))
    lines = {}
    for name, ax in zip(names, axes.flat, strict=True):
        began = time.perf_counter()
        lines[name] = TOUR[name](jax.random.key(options.seed), ax)
        print(f"{name:8}{time.perf_counter() - began:5.1f} s  {lines[name]}", flush=True)
    options.write("demo", picture, lines)


if __name__ == "__main__":
    run(main)
