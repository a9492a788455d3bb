"""A linear read-out on an unsupervised layer, against one on the raw inputs.

Whitened components are uncorrelated, so the delta rule learns them all at one speed. A competitive
layer makes a non-linear problem linear.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import make_moons

import _common
import ujax
from _hebbian import digits
from ujax import plot, readout, sanger, wta


@dataclass(kw_only=True)
class Options(_common.Options):
    k: int = 32
    """The units in the unsupervised layer."""


def learning_curve(key, train, test, known, truth, steps):
    """Held-out accuracy after each full-batch step, at half the input's largest stable rate."""
    with_bias = np.c_[train, np.ones(len(train))]
    rate = 1 / np.linalg.eigvalsh(with_bias.T @ with_bias / len(train))[-1]

    def step(state, _):
        state, _ = readout.update(state, ujax.Batch(train, known))
        return state, jnp.mean(readout.predict(state, test) == truth)

    state = readout.init(key, train, known, learning_rate=rate)
    return np.asarray(jax.lax.scan(step, state, length=steps)[1])


def main(options: Options) -> None:
    key, numbers = jax.random.key(options.seed), {}
    picture, (top, bottom) = plot.figure(2, 3, size=(3.5, 3))

    x, y = digits()
    layer, _ = sanger.fit(key, x[::2], options.k, whiten=True)
    inputs = {"pixels": x, "whitened components": np.asarray(sanger.encode(layer, x))}
    for ax, (name, rows) in zip(top, inputs.items(), strict=False):
        correlation = np.corrcoef(rows[1::2, rows[1::2].std(0) > 0].T)
        image = ax.imshow(correlation, cmap="RdBu_r", vmin=-1, vmax=1)
        ax.set(title=f"Held-out digits: {name}", xlabel="feature", ylabel="feature")
        steps = 10 if options.quick else 1000
        curve = learning_curve(key, rows[::2], rows[1::2], y[::2], y[1::2], steps)
        top[2].semilogx(np.arange(1, steps + 1), curve, label=name)
        numbers[name] = {
            "mean_absolute_correlation": abs(
                correlation[np.triu_indices_from(correlation, 1)]
            ).mean(),
            "steps_to_90_percent": int(np.argmax(curve >= 0.9)) + 1 if curve.max() >= 0.9 else None,
            "final_accuracy": curve[-1],
        }
    picture.colorbar(image, ax=top[1], label="correlation", shrink=0.8)
    top[2].set(xlabel="step of the delta rule", ylabel="held-out accuracy", title="Learning speed")
    top[2].legend(loc="upper left", bbox_to_anchor=(0, 0.85), fontsize=8)

    x, y = make_moons(2000, noise=0.15, random_state=options.seed)
    across, up = np.meshgrid(np.linspace(-1.6, 2.6, 128), np.linspace(-1.2, 1.7, 128))
    competitive = {"k": options.k, "code": "soft", "epochs": 1 if options.quick else 10}
    models = {
        "raw inputs": (ujax.stack(readout), []),
        "Sanger's layer": (ujax.stack(sanger, readout), [{"k": 2, "whiten": True}]),
        "a competitive layer": (ujax.stack(wta, readout), [competitive]),
    }
    shown = list(models.items())[-1 if options.quick else 0 :]
    for ax, (name, (model, layers)) in zip(bottom, shown, strict=False):
        state, _ = model.fit(key, x[:1000], layers, y=y[:1000])
        accuracy = np.mean(np.asarray(model.predict(state, x[1000:])) == y[1000:])
        outputs = np.asarray(model.encode(state, np.c_[across.ravel(), up.ravel()]))
        ax.scatter(*x[1000:].T, s=4, c=np.array(plot.COLORS)[y[1000:]])
        ax.contour(across, up, np.diff(outputs).reshape(up.shape), [0], colors="k", linewidths=1)
        ax.set(title=f"On {name}: {accuracy:.1%}", xlabel="$x_1$", ylabel="$x_2$")
        numbers[f"moons on {name}"] = accuracy
    options.write("hybrid_learning", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
