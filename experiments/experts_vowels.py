"""The vowel task of Jacobs, Jordan, Nowlan and Hinton (1991): experts against backpropagation.

Four of Peterson and Barney's vowels are told apart by two formants. Speakers 1 to 50 train and the
rest test. The table counts epochs of plain full-batch gradient descent to the paper's 88% on the
training speakers, at each system's quickest rate. --quick uses generated rows.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax

import _common
import _tables
import ujax
from ujax import experts, plot

VOWELS = ["i", "I", "A", "V"]
RATES = [0.1, 0.3, 1.0, 3.0, 10.0]
EPOCHS = 200
SYSTEMS = {
    "4 experts": {"k": 4},
    "8 experts": {"k": 8},
    "backpropagation, 6 hidden": {"k": 1, "hidden": 6},
    "backpropagation, 12 hidden": {"k": 1, "hidden": 12},
}


@dataclass
class Options(_common.Options):
    runs: int = 5
    """Random starts for each system."""


def load(options: Options) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Formants in kHz, classes, and the mask of training rows."""
    if options.quick:
        centres = [[3, 26], [5, 23], [9, 12], [7, 14]]
        x, y = _common.blobs(jax.random.key(options.seed), centres, 60)
        return x / 10, y, np.arange(len(y)) % 3 > 0
    numbers, vowel = _tables.read("pb52", [2, 6, 7], text=3)
    rows, y = np.nonzero(vowel[:, None] == np.array(VOWELS))
    return numbers[rows, 1:] / 1000, y, numbers[rows, 0] <= 50


def main(options: Options) -> None:
    x, y, train = load(options)
    seeds = range(options.seed, options.seed + (1 if options.quick else options.runs))

    def accuracies(state: experts.State) -> jax.Array:
        right = experts.predict(state, x) == y
        return jnp.stack([right[train].mean(), right[~train].mean()])

    fits = [experts.fit(jax.random.key(seed), x[train], y[train], 4)[0] for seed in seeds]
    scores = np.array([accuracies(state) for state in fits])
    numbers: dict = {"default fit": {"mean": scores.mean(0), "least": scores.min(0)}}

    picture, (regions, curves) = plot.figure(1, 2, size=(4.2, 3.4))
    f1, f2 = np.meshgrid(np.linspace(0.15, 1.35, 250), np.linspace(0.6, 3.8, 250))
    plane = np.column_stack([f1.ravel(), f2.ravel()])
    decided = np.asarray(experts.predict(fits[0], plane)).reshape(f1.shape)
    for c, (vowel, marker) in enumerate(zip(VOWELS, "os^v", strict=True)):
        regions.contourf(f1, f2, decided == c, [0.5, 1.5], colors=plot.COLORS[c], alpha=0.15)
        regions.scatter(*x[y == c].T, s=8, marker=marker, linewidths=0, label=vowel)
    regions.set(xlabel="F1, kHz", ylabel="F2, kHz", title="Four experts' decisions")
    regions.legend(title="X-SAMPA", loc="upper right")

    for name, system in {} if options.quick else SYSTEMS.items():

        def run(rate: jax.Array, seed: jax.Array, system: dict = system) -> jax.Array:
            batch, plain = ujax.Batch(x[train], y[train]), {"optimizer": optax.sgd, "sharpness": 1}
            state = experts.init(
                jax.random.key(seed), batch, None, classes=4, learning_rate=rate, **plain, **system
            )
            loop = {"epochs": EPOCHS, "batch_size": None, "monitor": accuracies}
            return ujax.train(experts.update, state, batch, **loop)[1].monitor

        paths = np.asarray(ujax.sweep(run, rate=RATES, seed=seeds))
        reached = paths[..., 0] >= 0.88
        epochs = np.where(reached.any(2), reached.argmax(2) + 1, EPOCHS)
        best = epochs.mean(1).argmin()
        then = paths[best, np.arange(len(seeds)), epochs[best] - 1].mean(0)
        numbers[name] = {"rate": RATES[best], "train": then[0], "test": then[1]}
        numbers[name] |= {"epochs": epochs[best].mean(), "sd": epochs[best].std()}
        numbers[name]["unfinished"] = np.sum(~reached[best].any(1))
        curves.semilogx(np.arange(EPOCHS) + 1, paths[best, :, :, 0].mean(0), label=name)
        curves.legend(loc="lower right")
    curves.axhline(0.88, color="0.6", linestyle=":")
    curves.set(xlabel="epoch", ylabel="mean training accuracy", title="Plain gradient descent")
    options.write("experts_vowels", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
