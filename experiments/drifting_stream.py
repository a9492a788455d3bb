"""Track the first component of a stream that turns, then jumps, at several memories."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

import _common
import ujax
from ujax import oja, plot


@dataclass(kw_only=True)
class Options(_common.Options):
    memory: tuple[float, ...] = (0.5, 0.95, 1.0)
    """The weight that each step leaves to the past."""


def main(options: Options) -> None:
    steps, rows, features = 60 if options.quick else 900, 8, 30
    degrees = np.interp(np.linspace(0, 1, steps), [0, 0.15, 0.6, 0.75, 0.7501], [0, 0, 70, 70, 10])
    axis = np.zeros((steps, features))
    axis[:, 0], axis[:, 1] = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rng = np.random.default_rng(options.seed)
    signal = 3 * rng.normal(size=(steps, rows, 1)) * axis[:, None]
    batches = np.float32(signal + rng.normal(size=(steps, rows, features)))

    def track(memory):
        def step(state, batch):
            state, _ = oja.update(state, batch)
            return state, state.components[0]

        state = oja.init(jax.random.key(options.seed), batches[0], memory=memory)
        w = jax.lax.scan(step, state, batches)[1]
        return jnp.degrees(jnp.arctan2(w[:, 1], w[:, 0])), jnp.abs(jnp.sum(w * axis, axis=1))

    headings, cosines = map(np.asarray, ujax.sweep(track, memory=options.memory))
    errors = np.degrees(np.arccos(np.minimum(cosines, 1)))

    picture, (heading, error) = plot.figure(1, 2, size=(4.6, 3))
    for memory, turned, missed in zip(options.memory, headings, errors, strict=True):
        heading.plot((turned + 45) % 180 - 45, lw=0.9, label=f"memory = {memory:g}")
        error.plot(missed, lw=0.9)
    heading.plot(degrees, "k--", lw=1, label="the true axis")
    heading.set(xlabel=f"batch of {rows} rows", ylabel="heading in the plane of drift (°)")
    heading.legend(loc="upper left")
    error.set(xlabel=f"batch of {rows} rows", ylabel="angle to the true axis (°)")
    numbers = {"memory": options.memory, "mean_degrees_of_error": errors.mean(axis=1)}
    options.write("drifting_stream", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
