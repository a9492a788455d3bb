"""A map of the digits learns from Sanger's code, while Sanger's units are still learning too."""

from dataclasses import dataclass

import jax
import numpy as np

import _common
import ujax
from _hebbian import digits, sheet
from ujax import plot, sanger, som
from ujax.plot import maps


@dataclass(kw_only=True)
class Options(_common.Options):
    k: int = 12
    """The width of the code."""
    side: int = 10
    """The map has side x side units."""


def main(options: Options) -> None:
    x, y = digits()
    (train, test), (known, truth) = (x[::2], x[1::2]), (y[::2], y[1::2])
    key, epochs = jax.random.key(options.seed), 1 if options.quick else 40
    sheet_options = {"grid": (options.side, options.side), "steps": epochs * 29}
    loop = {"key": key, "epochs": epochs, "batch_size": 31}

    def accuracy(state, train, test):
        votes = np.ravel(som.unit_labels(state, train, known))
        return np.mean(votes[som.predict(state, test)] == truth)

    model = ujax.stack(sanger, som)
    state = model.init(key, train, [{"k": options.k}, sheet_options])
    state, history = ujax.train(model.update, state, train, **loop)
    lower, upper = state.layers
    code = sanger.encode(lower, train)
    numbers = {"stacked_accuracy": accuracy(upper, code, sanger.encode(lower, test))}
    if not options.quick:
        alone, _ = ujax.train(som.update, som.init(key, train, **sheet_options), train, **loop)
        numbers["accuracy_on_pixels"] = accuracy(alone, train, test)

    picture, (curves, decoded, classes) = plot.figure(1, 3, size=(3.6, 3.5))
    for name, info in zip(["Sanger", "map, in the code"], history.info.layers, strict=True):
        curves.plot(np.arange(1, epochs + 1), info.loss, label=name)
    curves.set(
        xlabel="epoch", ylabel="mean squared error", ylim=0, title="Both layers learn at once"
    )
    curves.legend()
    pixels = sanger.decode(lower, upper.prototypes)
    sheet(decoded, pixels, options.side, "The prototypes, decoded", signed=False)
    maps.unit_labels(upper, code, known, ax=classes)
    classes.set_title(f"Their classes: {numbers['stacked_accuracy']:.1%} right on new digits")
    options.write("sanger_under_som", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
