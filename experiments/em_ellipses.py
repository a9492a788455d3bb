"""Two Gaussians settle on Old Faithful's eruptions as EM runs from a poor start.

--quick uses generated rows of the same shape.
"""

import jax
import numpy as np
from matplotlib.colors import to_rgba_array

import _common
import _tables
import ujax
from ujax import gmm, plot
from ujax.plot.mixtures import ellipses

START = [[2.2, 85.0], [4.6, 55.0]]


def main(options: _common.Options) -> None:
    key = jax.random.key(options.seed)
    if options.quick:
        x = _common.blobs(key, [[5, 9], [10.5, 13.3]], [100, 170])[0] * [0.4, 6]
    else:
        x = _tables.read("faithful", [1, 2])[0]
    first = gmm.init(key, x, 2, start=START)
    _, history = ujax.converge(gmm.update, first, x, monitor=lambda state: state)
    steps, total = int(history.steps), -len(x) * np.asarray(history.loss)

    picture, axes = plot.figure(1, 5, size=(2.5, 2.6))
    for ax, step in zip(axes, (0, steps // 2, 3 * steps // 4, steps), strict=False):
        state = jax.tree.map(lambda leaf, i=step - 1: np.asarray(leaf)[i], history.monitor)
        state = state if step else first
        colors = np.asarray(gmm.predict_proba(state, x)) @ to_rgba_array(plot.COLORS[:2])[:, :3]
        ax.scatter(*x.T, s=6, c=colors.clip(0, 1), alpha=0.6, linewidths=0)
        ellipses(state, ax).set(xlim=(0.5, 6.5), ylim=(30, 110), title=f"Step {step}")
        ax.set_xlabel("eruption, minutes")
    axes[0].set_ylabel("wait, minutes")
    axes[4].plot(total[:steps], color="black")
    axes[4].set(xlabel="step", ylabel="total log-likelihood", title="It never falls")

    numbers = {"log_likelihood": total[:steps]}
    if not options.quick:
        numbers["default_fit"] = gmm.log_prob(gmm.fit(key, x, 2)[0], x).sum()
    options.write("em_ellipses", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
