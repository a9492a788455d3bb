"""One unit turns to the first principal component. Oja's stays of length 1, and Hebb's blows up."""

from dataclasses import dataclass

import jax
import numpy as np
from matplotlib.patches import Circle

import _common
from _hebbian import exact
from ujax import hebb, oja, plot


@dataclass(kw_only=True)
class Options(_common.Options):
    learning_rate: float = 0.01
    """η, for both rules."""
    steps: int = 1000
    """Rows to present, one at a time."""


def main(options: Options) -> None:
    mixing = np.array([[0.9, 0.55], [-0.2, 0.35]])
    x = np.random.default_rng(options.seed).normal(size=(options.steps, 2)) @ mixing
    first = exact(x)[1][0]
    start = 0.3 * np.array([[-first[1], first[0]]]) + 0.05 * first[None]

    def path(rule):
        def step(state, row):
            return rule.update(state, row[None])[0], state.components[0]

        state = rule.init(jax.random.key(options.seed), x, learning_rate=options.learning_rate)
        return np.asarray(jax.lax.scan(step, state.replace(components=np.float32(start)), x)[1])

    picture, (plane, turn, growth) = plot.figure(1, 3)
    plane.scatter(*x.T, s=3, color="0.8")
    plane.axline((0, 0), first, color="k", lw=0.8, ls="--", label="first component")
    plane.add_patch(Circle((0, 0), 1, fill=False, color="0.4", lw=0.6))
    numbers = {}
    for name, rule in {"Oja": oja, "plain Hebb": hebb}.items():
        w = path(rule)
        length = np.linalg.norm(np.float64(w), axis=1)
        angle = np.degrees(np.arccos(np.minimum(abs(w @ first) / length, 1)))
        style = {"label": name, "zorder": 3 if rule is oja else 2, "lw": 1.2 if rule is oja else 3}
        plane.plot(*w.T, **style)
        turn.plot(angle, **style)
        growth.semilogy(length, **style)
        numbers[name] = {"final_degrees": angle[-1], "final_length": length[-1]}

    plane.set(xlim=(-2, 2), ylim=(-2, 2), aspect=1, xlabel="$w_1$", ylabel="$w_2$")
    plane.set_title("The path of the weight vector")
    plane.legend(loc="upper left", fontsize=8)
    turn.set(xlabel="step", ylabel="angle to the first component (°)", title="Both turn")
    growth.set(xlabel="step", ylabel="|w|", title="Only Oja's stays bounded")
    options.write("first_component", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
