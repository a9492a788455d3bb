"""A linear autoassociator reaches the error of Oja's units, and its delta rule is Oja's rule."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

import _common
import ujax
from _hebbian import digits, exact
from ujax import oja, plot


@dataclass(kw_only=True)
class Options(_common.Options):
    k: int = 8
    """The width of the hidden layer."""
    learning_rate: float = 0.05
    """η, for the network and for Oja's rule."""


def error(encoder, decoder, x):
    return jnp.mean(jnp.sum((x - x @ encoder.T @ decoder) ** 2, axis=1))


def main(options: Options) -> None:
    x, rate = digits()[0], options.learning_rate
    x, key = x - x.mean(0), jax.random.key(options.seed)
    loop = {"key": key, "epochs": 2 if options.quick else 120, "batch_size": 64}
    units = oja.init(key, x, options.k, learning_rate=rate, center=False)
    w = units.components

    def backpropagate(layers, rows):
        loss, slopes = jax.value_and_grad(error, (0, 1))(*layers, rows)
        return jax.tree.map(lambda w, slope: w - rate / 2 * slope, layers, slopes), {"loss": loss}

    # The two layers start apart, so nothing but the error ties them together.
    start = w, 0.1 * jax.random.normal(jax.random.fold_in(key, 1), w.shape)
    network, by_gradient = ujax.train(backpropagate, start, x, **loop)
    units, by_oja = ujax.train(oja.update, units, x, **loop)
    least = exact(x)[0][options.k :].sum()

    # The delta rule moves the output layer alone, down the slope of half the squared error.
    delta_rule = -rate / 2 * jax.grad(error, 1)(w, w, x[:1])
    ojas_rule = oja.delta(w, x[:1], np.ones(1), rate)

    picture, (curves, steps) = plot.figure(1, 2)
    epochs = np.arange(1, loop["epochs"] + 1)
    curves.plot(epochs, by_oja.loss, label="Oja's rule")
    curves.plot(epochs, by_gradient.loss, label="autoassociator")
    curves.axhline(least, color="k", lw=0.8, ls="--", label="exact PCA")
    curves.set(xlabel="epoch", ylabel="mean squared error", title=f"64 → {options.k} → 64")
    curves.legend()
    steps.axline((0, 0), slope=1, color="k", lw=0.8, ls="--")
    steps.scatter(delta_rule, ojas_rule, s=6)
    steps.set(xlabel="Δw by the delta rule", ylabel="Δw by Oja's rule")
    steps.set_title("One step from tied weights")
    numbers = {
        "exact": least,
        "oja": error(units.components, units.components, x),
        "autoassociator": error(*network, x),
        "largest_step": abs(ojas_rule).max(),
        "largest_difference_in_step": abs(delta_rule - ojas_rule).max(),
    }
    options.write("autoassociator", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
