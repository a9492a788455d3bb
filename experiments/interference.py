"""Retroactive interference: new learning overwrites old, unless some units are held in reserve.

A competitive layer learns the digits 0 to 4, and then sees only 5 to 9. Without a reserve the new
digits drag the old units away. With one they recruit fresh units, and the old memories change
less.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

import _common
import ujax
from ujax import plot, wta


@dataclass(kw_only=True)
class Options(_common.Options):
    seeds: int = 16
    """How many runs each curve averages."""


UNITS = 40


def main(options: Options) -> None:
    x, y = load_digits(return_X_y=True)
    train = np.arange(len(x)) % 2 == 0
    old, new = x[train & (y < 5)][:440], x[train & (y >= 5)][:440]
    tests = x[~train & (y < 5)], x[~train & (y >= 5)]
    epochs, seeds = (2, 2) if options.quick else (10, options.seeds)

    def errors(state: wta.State) -> list[jax.Array]:
        return [wta.distortion(state, rows).mean() for rows in tests]

    def run(reserve: int, seed: int) -> jax.Array:
        key = jax.random.key(seed)
        # Nothing in the first list is strange enough to recruit.
        state = wta.init(key, old, UNITS, reserve=reserve, vigilance=1e6, learning_rate=0.05)
        loop = {"key": key, "epochs": epochs, "batch_size": 1, "monitor": errors}
        state, first = ujax.train(wta.update, state, old, **loop)
        vigilance = jnp.quantile(wta.distortion(state, old), 0.9) ** 0.5
        state = state.replace(hyper=state.hyper.replace(vigilance=vigilance))
        _, second = ujax.train(wta.update, state, new, **loop)
        return jnp.hstack([jnp.stack(part.monitor) for part in (first, second)])

    reserves = {"no reserve": 0, "half in reserve": UNITS // 2}
    curves = np.asarray(
        ujax.sweep(run, reserve=reserves.values(), seed=options.seed + np.arange(seeds))
    )
    picture, axes = plot.figure(1, 2, sharey=True)
    numbers = {}
    for i, (title, ax) in enumerate(
        zip(("old digits, 0 to 4", "new digits, 5 to 9"), axes, strict=True)
    ):
        for name, runs in zip(reserves, curves[:, :, i], strict=True):
            mean, spread, epoch = runs.mean(0), runs.std(0), 1 + np.arange(2 * epochs)
            ax.plot(epoch, mean, label=name)
            ax.fill_between(epoch, mean - spread, mean + spread, alpha=0.2, linewidth=0)
            numbers[f"{title}, {name}"] = {"before": mean[epochs - 1], "after": mean[-1]}
        ax.axvline(epochs, color="0.6", linestyle=":")
        ax.set(title=f"Memory of the {title}", xlabel="epoch (the new digits start at the dots)")
        ax.locator_params(axis="x", integer=True)
    axes[0].set_ylabel("held-out squared error to the winner")
    axes[0].legend()
    options.write("interference", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
