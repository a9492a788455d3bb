"""One Gaussian: its density, its negative log-likelihood, and the fit that minimises that."""

from dataclasses import dataclass

import jax
import numpy as np
from scipy.stats import norm

import _common
from ujax import gmm, plot


@dataclass
class Options(_common.Options):
    rows: int = 200
    """How many values to draw."""


def main(options: Options) -> None:
    x = np.random.default_rng(options.seed).normal(3.0, 1.5, options.rows)
    state, history = gmm.fit(jax.random.key(options.seed), x, 1, covariance="diag", start=[0.0])
    mean, spread = state.means.item(), state.covariances.item() ** 0.5
    grid = np.linspace(-3, 9, 200)
    surprise = -np.asarray(gmm.log_prob(state, grid))

    picture, (density, cost, surface) = plot.figure(1, 3)
    density.hist(x, 25, density=True, color="0.85", label="data")
    density.plot(grid, np.exp(-surprise), label="fitted Gaussian")
    density.set(xlabel="x", ylabel="p(x)", title="The density")
    density.legend(loc="upper left")
    cost.plot(grid, surprise)
    cost.set(xlabel="x", ylabel="−log p(x), nats", title="Its negative log is a squared error")

    means, spreads = np.meshgrid(np.linspace(1, 5, 60), np.linspace(0.8, 3, 60))
    losses = -norm.logpdf(x[:, None, None], means, spreads).mean(0)
    levels = losses.min() + np.array([0.01, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6])
    surface.clabel(surface.contour(means, spreads, losses, levels, colors="0.4"), fmt="%.2f")
    surface.plot(mean, spread, "o", color=plot.COLORS[1])
    surface.set(xlabel="μ", ylabel="σ", title="Mean −log p over the data, and the fit")
    numbers = {"mean": mean, "spread": spread, "loss": history.loss[-1], "grid_loss": losses.min()}
    options.write("gaussian_density", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
