"""Vowel categories emerge from unlabelled formants, as a model of how infants learn them.

Ten competing units start out all alike and hear Peterson and Barney's vowels one at a time. A
conscience keeps every unit in play. No label is ever given: they only score the outcome. Hearing
each formant relative to the speaker's mean helps, since men, women and children differ as much as
vowels do. --quick uses generated rows.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

import _common
import _tables
import ujax
from ujax import metrics, plot, wta

IPA = dict(zip(["i", "I", "E", "{", "A", "O", "U", "u", "V", "3'"], "iɪɛæɑɔʊuʌɝ", strict=True))
BETWEEN_LOOKS = 20


@dataclass(kw_only=True)
class Options(_common.Options):
    infants: int = 16
    """How many learners, each hearing the vowels in another order."""


def load(options: Options) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The speakers, the first three formants in octaves, and the vowels."""
    if options.quick:
        key = jax.random.key(options.seed)
        x, y = _common.blobs(key, jax.random.normal(key, (len(IPA), 3)), 10, 0.1)
        return np.arange(len(x)) % 10, x, np.array(list(IPA))[y]
    table, vowels = _tables.read("pb52", [2, 6, 7, 8], text=3)
    return table[:, 0], np.log2(table[:, 1:]), vowels


def main(options: Options) -> None:
    speakers, octaves, vowels = load(options)
    relative = octaves - [octaves[speakers == speaker].mean(0) for speaker in speakers]
    classes = np.array([list(IPA).index(vowel) for vowel in vowels])
    inputs = {"relative to the speaker": relative, "as heard": octaves - octaves.mean(0)}
    looks, infants = (5, 2) if options.quick else (300, options.infants)
    shown = np.unique(np.geomspace(1, looks, 16).round().astype(int)) - 1

    def grow_up(voice: str, seed: int) -> tuple[jax.Array, jax.Array]:
        x, (start, order) = inputs[voice], jax.random.split(jax.random.key(seed))
        state = wta.init(
            start,
            x,
            len(IPA),
            start=0.01 * jax.random.normal(start, (len(IPA), 3)),
            learning_rate=ujax.decay(0.15, 0.01, looks * BETWEEN_LOOKS),
            conscience=ujax.decay(10.0, 0.1, looks * BETWEEN_LOOKS),
        )

        def listen(state: wta.State, heard: jax.Array) -> tuple[wta.State, jax.Array]:
            state, _ = jax.lax.scan(wta.update, state, heard)
            return state, state.prototypes

        stream = jax.random.choice(order, jnp.asarray(x), (looks, BETWEEN_LOOKS, 1))
        trail = jax.lax.scan(listen, state, stream)[1][shown]
        return trail, jax.vmap(lambda w: wta.predict(state.replace(prototypes=w), x))(trail)

    runs = ujax.sweep(grow_up, voice=inputs, seed=options.seed + np.arange(infants))
    trails, categories = map(np.asarray, runs)
    agreement = np.apply_along_axis(metrics.adjusted_rand_index, -1, categories, classes)

    picture, (spoken, learned, curve) = plot.figure(1, 3, (3.4, 3.1))
    plane, trail = relative[:, 1::-1], trails[0, 0][..., 1::-1]
    colours = np.resize([*plot.COLORS[:6], "#999999", "#8c510a", "#DDCC77", "#332288"], len(IPA))
    spoken.scatter(*plane.T, c=colours[classes], s=4, linewidths=0)
    for vowel, symbol in IPA.items():
        box = {"boxstyle": "circle,pad=0.1", "color": "white", "alpha": 0.8}
        spoken.text(
            *plane[vowels == vowel].mean(0), symbol, size=11, ha="center", va="center", bbox=box
        )
    learned.scatter(*plane.T, color="0.78", s=4, linewidths=0)
    learned.plot(trail[..., 0], trail[..., 1], color=plot.COLORS[0], linewidth=0.6)
    learned.scatter(*trail[-1].T, color=plot.COLORS[0], edgecolors="black", zorder=3)
    for ax, title in (
        (spoken, "The vowels spoken"),
        (learned, "One infant's units, and their paths"),
    ):
        ax.set(title=title, xlabel="F2, octaves from the speaker's mean", ylabel="F1, likewise")
        ax.invert_xaxis()
        ax.invert_yaxis()

    heard = BETWEEN_LOOKS * (shown + 1)
    axes = {"voice": inputs, "seed": range(infants), "heard": heard}
    plot.band(ujax.tidy(agreement, list(axes), **axes), "heard", by="voice", ax=curve)
    curve.set(xscale="log", xlabel="vowels heard", ylabel="adjusted Rand index", ylim=(0, 1))
    curve.set_title("Agreement with the true vowels")
    numbers = {"heard": heard, **dict(zip(inputs, agreement.mean(1), strict=True))}
    options.write("vowel_categories", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
