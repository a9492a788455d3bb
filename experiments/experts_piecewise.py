"""Four linear experts learn a piecewise function, by competing and by cooperating."""

from dataclasses import dataclass

import jax
import numpy as np

import _common
import _own_data
from ujax import experts, plot


@dataclass
class Options(_own_data.Options):
    k: int | None = None
    """With --data, how many experts: 4 by default."""


def target(x: np.ndarray) -> np.ndarray:
    return np.select([x < -1, x < 0, x < 1], [2 * x + 3, -x - 2, 1.5 * x + 1], 2 - 2 * x)


def main(options: Options) -> None:
    if options.own_data:
        return _own_data.run(options, "experts", k=options.k)
    rng, grid = np.random.default_rng(options.seed), np.linspace(-2, 2, 400)
    x = rng.uniform(-2, 2, 600)
    y = target(x) + 0.1 * rng.normal(size=len(x))
    objectives = ["competitive"] if options.quick else ["competitive", "cooperative"]
    picture, axes = plot.figure(
        2, len(objectives), size=(4.2, 2.2), squeeze=False, sharex=True, height_ratios=(2, 1)
    )
    numbers = {}
    for (top, bottom), objective in zip(axes.T, objectives, strict=True):
        state, _ = experts.fit(jax.random.key(options.seed), x, y, 4, objective=objective)
        gate, opinions = (np.asarray(f(state, grid)) for f in (experts.gating, experts.opinions))
        prediction, favourite = np.asarray(experts.predict(state, grid)), gate.argmax(1)
        answers = {"mixture": prediction, "favourite alone": opinions[np.arange(400), favourite]}
        numbers[objective] = {name: np.abs(a - target(grid)).mean() for name, a in answers.items()}

        top.scatter(x, y, s=5, color="0.75", linewidths=0)
        for i, color in enumerate(plot.COLORS[:4]):
            top.plot(grid, opinions[:, i], color=color, linewidth=0.7, linestyle=":")
            top.plot(grid, np.where(favourite == i, opinions[:, i], np.nan), color=color, lw=2.5)
            bottom.plot(grid, gate[:, i], color=color)
        top.plot(grid, prediction, color="black", linewidth=0.8, label="prediction")
        top.set(ylim=(-3.5, 4), ylabel="y", title=f"{objective.capitalize()}: each expert's line")
        top.legend(loc="upper left")
        bottom.set(xlabel="x", ylabel="gate")
    options.write("experts_piecewise", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
