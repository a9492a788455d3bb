"""Sweep the rate of Oja's rule. On full batches it is stable while η λ₁ < 1; noise lowers that."""

import jax
import jax.numpy as jnp
import numpy as np

import _common
import ujax
from _common import Options
from _hebbian import digits, exact
from ujax import oja, plot


def main(options: Options) -> None:
    x = digits()[0][:1792]
    variances, axes = exact(x)
    steps, first = 30 if options.quick else 1792, np.float32(axes[0])
    grid = {
        "batch_size": [len(x)] if options.quick else [1, 32, len(x)],
        "rate": np.geomspace(1e-3, 4, 4 if options.quick else 28),
        "seed": range(options.seed, options.seed + (2 if options.quick else 8)),
    }

    def distance(batch_size, rate, seed):
        key, epochs = jax.random.key(seed), min(steps * batch_size // len(x), 100)
        settings = {"learning_rate": rate / variances[0], "batch_size": batch_size}
        w = oja.fit(key, x, epochs=epochs, **settings)[0].components[0]
        return jnp.linalg.norm(w * jnp.sign(w @ first) - first)

    errors = np.asarray(ujax.sweep(distance, static=["batch_size"], **grid))
    diverged = ~(errors < 1e3)

    picture, (accuracy, failures) = plot.figure(1, 2, sharex=True)
    for size, error, lost in zip(grid["batch_size"], errors, diverged, strict=True):
        label = {1: "one row", len(x): "all rows"}.get(size, f"{size} rows")
        typical = np.median(np.where(lost, np.inf, error), axis=1)
        accuracy.loglog(grid["rate"], typical, marker="o", markersize=3, label=label)
        failures.plot(grid["rate"], lost.mean(axis=1), marker="o", markersize=3)
    for ax in (accuracy, failures):
        ax.axvline(1, color="k", lw=0.8, ls="--")
        ax.set_xlabel("learning rate × largest variance")
    accuracy.set_ylabel("median |w − first component|")
    accuracy.legend(title="batch")
    failures.set_ylabel("share of seeds that overflow")
    options.write("edge_of_stability", picture, ujax.tidy(np.where(diverged, None, errors), **grid))


if __name__ == "__main__":
    _common.run(main)
