"""Count the units that never win, under each remedy, as a sweep over the leak."""

import jax
import jax.numpy as jnp
import numpy as np

import ujax
from _common import Options, blobs, run
from ujax import plot, wta

K = 8
REMEDIES = {
    "leak alone": {},
    "start on samples": {"start": "sample"},
    "conscience": {"conscience": 10.0},
    "units in reserve": {"reserve": K - 1, "vigilance": 4.0},
}


def main(options: Options) -> None:
    angles = np.linspace(0, 2 * np.pi, K, endpoint=False)
    centres = 8 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    x, _ = blobs(jax.random.key(options.seed), centres, 50, spread=0.6)
    epochs, batch_size = 5 if options.quick else 30, 8

    def outcome(remedy: str, leak: float, seed: int) -> dict[str, jax.Array]:
        key = jax.random.key(seed)
        # Every unit starts off to one side of the data, so the nearest of them wins every row.
        far = jnp.array([[20.0, 0.0]]) + 2 * jax.random.normal(key, (K, 2))
        fading = ujax.decay(leak, 0.0, steps=epochs * len(x) // batch_size // 2)
        settings = {"start": far, "leak": fading} | REMEDIES[remedy]
        state, _ = wta.fit(key, x, K, epochs=epochs, batch_size=batch_size, **settings)
        return {"dead": wta.dead_units(state, x), "error": wta.inertia(state, x) / len(x)}

    axes = {
        "remedy": list(REMEDIES)[: 1 if options.quick else None],
        "leak": [0.0, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
        "seed": range(options.seed, options.seed + (2 if options.quick else 16)),
    }
    table = ujax.tidy(ujax.sweep(outcome, **axes), **axes)

    picture, (dead, error) = plot.figure(1, 2)
    for ax, column in ((dead, "dead"), (error, "error")):
        plot.band(table, "leak", column, by="remedy", ax=ax)
        ax.set_xscale("symlog", linthresh=1e-4, linscale=0.5)
        ax.set(xlabel="leak λ at the start", xlim=(-1e-5, 0.12))
        ax.get_legend().remove()
    dead.set_ylabel(f"dead units, of {K}")
    error.set_ylabel("mean squared error")
    picture.legend(*dead.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    picture.suptitle(f"Eight clusters and a far start: mean ± s.d. of {len(axes['seed'])} seeds")
    options.write("dead_units", picture, table)


if __name__ == "__main__":
    run(main)
