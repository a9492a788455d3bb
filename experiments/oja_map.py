"""A new rule from public parts: Oja's rule, gated by a map's neighbourhood.

Each unit of a ring is a line through the origin. The one that responds most to a row wins, and it
and its neighbours take Oja's step. On gratings of every angle the ring becomes an orientation map.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import _common
import ujax
from _hebbian import sheet
from ujax import oja, plot
from ujax.competitive import lattice

RING = lattice.make(16, periodic=True)
SIDE = 9


class State(NamedTuple):
    w: jax.Array
    step: Any
    rate: Any
    sigma: Any


def init(key, x, rate, sigma):
    return State(oja.init(key, x, k=RING.units).components, jnp.int32(0), rate, sigma)


def update(state, x):
    response = (x @ state.w.T) ** 2
    gate = lattice.neighborhood(RING, response.argmax(axis=1), state.sigma(state.step))

    def one_unit(w, gate):
        return oja.delta(w[None], x, gate / len(x), state.rate)[0]

    w = state.w + jax.vmap(one_unit)(state.w, gate.T)
    loss = jnp.mean(jnp.sum(x**2, axis=1) - response.max(axis=1))
    return state._replace(w=w, step=state.step + 1), {"loss": loss}


@dataclass(kw_only=True)
class Options(_common.Options):
    seeds: int = 16
    """How many starts for each width."""


def gratings(angles: np.ndarray) -> np.ndarray:
    """Windowed gratings of length 1."""
    down, across = np.mgrid[:SIDE, :SIDE].reshape(2, -1) - SIDE // 2
    phase = np.outer(np.cos(angles), across) + np.outer(np.sin(angles), down)
    rows = np.cos(1.4 * phase) * np.exp(-(across**2 + down**2) / 18)
    return np.float32(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def main(options: Options) -> None:
    rng, rows, epochs = np.random.default_rng(options.seed), 2048, 1 if options.quick else 20
    contrast, noise = rng.normal(size=(rows, 1)), 0.03 * rng.normal(size=(rows, SIDE**2))
    x = np.float32(contrast * gratings(rng.uniform(0, np.pi, rows)) + noise)
    probes = gratings(np.radians(np.arange(180)))

    def run(sigma, seed):
        key, width = jax.random.key(seed), ujax.decay(sigma, sigma / 8, epochs * rows // 32)
        state, history = ujax.train(update, init(key, x, 0.5, width), x, key=key, epochs=epochs)
        angle = jnp.abs(state.w @ probes.T).argmax(axis=1)
        gap = jnp.abs((angle - jnp.roll(angle, 1) + 90) % 180 - 90)
        return state.w, {"gap": gap.mean(), "loss": history.loss[-1]}

    grid = {"sigma": [0.0, 0.5, 1.0, 2.0, 4.0, 8.0], "seed": range(options.seeds)}
    w, scores = ujax.sweep(run, chunk_size=128, **grid)
    table = ujax.tidy(scores, **grid)

    picture, panels = plot.figure(2, 2, size=(4, 2.2), height_ratios=[1, 2.2])
    for ax, index in zip(panels[0], (0, 4), strict=True):
        units = np.asarray(w[index, 0])
        title = f"Round the ring, from σ = {grid['sigma'][index]:g}"
        sheet(ax, units * np.sign(units[:, SIDE**2 // 2, None]), 8, title)
    labels = {"gap": "angle between neighbours (°)", "loss": "mean squared error"}
    for ax, (column, label) in zip(panels[1], labels.items(), strict=True):
        plot.band(table, "sigma", column, ax=ax).set(xlabel="σ at the start", ylabel=label)
    panels[1, 0].axhline(180 / RING.units, color="k", lw=0.8, ls="--", label="a perfect map")
    panels[1, 0].legend()
    options.write("oja_map", picture, table)


if __name__ == "__main__":
    _common.run(main)
