"""An elastic net unfolds over 2-D data.

The units start in a tangle at the centre. A wide neighbourhood puts them in order, and a narrow one
then spreads them over the data. Writes an animation as well as stills.
"""

from dataclasses import dataclass

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation

import _common
import ujax
from ujax import plot, som
from ujax.plot import maps


@dataclass(kw_only=True)
class Options(_common.Options):
    side: int = 16
    """Units along each side of the net."""


def main(options: Options) -> None:
    rng = np.random.default_rng(options.seed)
    x = rng.random((8000, 2), np.float32)
    steps, frames = (1000, 6) if options.quick else (30_000, 60)
    state = som.init(
        jax.random.key(options.seed),
        x,
        (options.side, options.side),
        sigma=ujax.decay(options.side / 2, 0.6, steps, shape="inverse"),
        learning_rate=(0.3, 0.0),
        steps=steps,
        start=rng.normal(0.5, 0.06, (options.side**2, 2)),
    )
    # Frames come ever further apart. Rows of weight 0 give every stretch one shape.
    states, stream = [state], rng.choice(x, steps)
    for stop in np.geomspace(frames, steps, frames - 1).round():
        stretch = (np.arange(steps) >= int(state.step)) & (np.arange(steps) < stop)
        state, _ = som.update_by_row(state, ujax.Batch(stream, weight=np.float32(stretch)))
        states.append(state)

    def draw(state: som.State, ax) -> None:
        ax.clear()
        maps.net(state, x[:2500], ax=ax)
        ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", xlabel="$x_1$", ylabel="$x_2$")
        ax.set_title(f"{int(state.step):,} rows, σ = {state.sigma:.1f}")

    stills = [states[round(share * (frames - 1))] for share in (0, 0.2, 0.65, 1)]
    picture, axes = plot.figure(1, 4, (2.5, 2.85))
    for still, ax in zip(stills, axes, strict=True):
        draw(still, ax)
        ax.label_outer()
    numbers = [
        {
            "rows": still.step,
            "quantization_error": som.quantization_error(still, x),
            "topographic_error": som.topographic_error(still, x),
        }
        for still in stills
    ]
    options.write("elastic_net", picture, numbers)

    picture, ax = plot.figure(size=(4, 4))
    film = FuncAnimation(picture, draw, states, fargs=(ax,), interval=120)
    film.save(options.out / "elastic_net.gif", writer="pillow", dpi=90)
    plt.close(picture)


if __name__ == "__main__":
    _common.run(main)
