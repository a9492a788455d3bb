"""Sanger's rule finds the digits' components in order. Oja's finds their span, in any basis."""

from dataclasses import dataclass

import jax
import numpy as np

import _common
import _own_data
import ujax
from _hebbian import digits, exact, sheet
from ujax import oja, plot, sanger


@dataclass(kw_only=True)
class Options(_own_data.Options):
    k: int | None = None
    """How many units: by default 8, or 2 with --data."""
    self_tuned: bool = False
    """Use the default step, not the textbook's with a learning rate."""


def main(options: Options) -> None:
    if options.own_data:
        return _own_data.run(options, "reduce", k=options.k)
    x, k = digits()[0], options.k or 8
    variances, axes = (part[:k] for part in exact(x))
    epochs = 2 if options.quick else 100
    textbook = {"learning_rate": ujax.decay(0.3, 0.005, epochs * len(x) // 32), "epochs": epochs}

    picture, (filters, overlaps) = plot.figure(2, 3, size=(3.6, 2.4), height_ratios=[2, 3])
    picture.get_layout_engine().set(wspace=0.1)
    sheet(filters[0], axes, 4, "Exact eigenvectors")
    units = np.arange(1, k + 1)
    overlaps[0].plot(units, variances, "k-", lw=0.8, label="exact")
    numbers = {}
    for column, (name, rule) in enumerate({"Sanger": sanger, "Oja": oja}.items(), 1):
        settings = {} if options.self_tuned else textbook
        state, _ = rule.fit(jax.random.key(options.seed), x, k, **settings)
        w = np.asarray(state.components)
        cosine = w @ axes.T / np.linalg.norm(w, axis=1, keepdims=True)
        sheet(filters[column], w * np.sign(np.diag(cosine))[:, None], 4, name)
        image = overlaps[column].pcolormesh(units, units, abs(cosine), vmin=0, vmax=1)
        overlaps[column].set(xlabel="eigenvector", ylabel=f"{name}'s unit", aspect=1)
        overlaps[column].invert_yaxis()
        overlaps[0].plot(units, rule.explained_variance(state), "os"[column - 1], label=name)
        captured = np.var(x @ np.linalg.qr(w.T)[0], axis=0).sum() / variances.sum()
        numbers[name] = {"captured": captured, "cosines": abs(np.diag(cosine))}

    picture.colorbar(image, ax=overlaps[2], label="|cosine|")
    overlaps[0].set(xlabel="unit", ylabel="variance of its output", ylim=0)
    overlaps[0].legend()
    options.write("ordered_axes", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
