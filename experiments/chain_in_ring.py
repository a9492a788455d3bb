"""A chain of units threads its way through a ring.

While the neighbourhood is wide the chain follows the ring's centre line. As it narrows the chain
buckles to fill the ring's width. A periodic chain closes on itself, and an open one leaves a gap.
"""

from dataclasses import dataclass

import jax
import numpy as np

import _common
from ujax import plot, som
from ujax.plot import maps


@dataclass(kw_only=True)
class Options(_common.Options):
    units: int = 200
    """The length of the chain."""


def main(options: Options) -> None:
    rng = np.random.default_rng(options.seed)
    x = rng.uniform(-1, 1, (2000 if options.quick else 20_000, 2))
    x = x[abs(np.hypot(*x.T) - 0.78) < 0.22]
    picture, axes = plot.figure(1, 4, (2.5, 2.6))
    cases = [(True, 10.0), (True, 4.0), (True, 1.0), (False, 1.0)]
    numbers = []
    for (periodic, sigma), ax in zip(cases, axes, strict=True):
        state, _ = som.fit(
            jax.random.key(options.seed),
            x,
            options.units,
            periodic=periodic,
            sigma=(options.units / 4, sigma),
            batch_size=1,
            epochs=1 if options.quick else 20,
        )
        maps.net(state, x[:3000], ax=ax)
        ax.set(aspect="equal", xlabel="$x_1$", ylabel="$x_2$")
        ax.set_title(f"{'periodic' if periodic else 'open'}, final σ = {sigma:g}")
        ax.label_outer()
        error = som.quantization_error(state, x)
        numbers.append({"periodic": periodic, "sigma": sigma, "quantization_error": error})
    options.write("chain_in_ring", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
