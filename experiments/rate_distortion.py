"""Rate against distortion, for a photograph in 4 x 4 blocks and for speech in 8-sample frames.

Rates are the lengths of real messages, codebook included, so a large codebook stops paying on a
short signal. The baseline codes each sample on its own, with the best levels that k-means finds.
"""

from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from PIL import Image
from scipy import signal
from scipy.io import wavfile
from sklearn.datasets import load_sample_image

import _common
import ujax
from ujax import plot, vq

BLOCK, FRAME = 4, 8


@dataclass(kw_only=True)
class Options(_common.Options):
    image: Path | None = None
    """A PNG or other picture, coded in grey. By default, one that scikit-learn ships."""
    sound: Path | None = None
    """A WAV file. By default media/speech.wav under UJAX_DATA, or else synthetic vowels."""


def read_image(path: Path | None) -> np.ndarray:
    """Grey levels from 0 to 1, cropped to whole blocks."""
    try:
        image = Image.open(path) if path else Image.fromarray(load_sample_image("china.jpg"))
    except OSError as error:
        raise ValueError(f"--image must be a picture file ({error}).") from error
    deep = image.mode.startswith("I")
    grey = (
        np.float32(image) / 65535 if deep else np.float32(image.convert("RGBA").convert("L")) / 255
    )
    return grey[: len(grey) // BLOCK * BLOCK, : grey.shape[1] // BLOCK * BLOCK]


def read_sound(path: Path | None, rng: np.random.Generator) -> tuple[str, np.ndarray]:
    """A name, and one channel with no offset, cropped to whole frames."""
    stored = ujax.data.folder() / "media/speech.wav"
    if path or stored.exists():
        name, wave = (path or stored).name, np.float64(wavfile.read(path or stored)[1])
        wave = wave.reshape(len(wave), -1).mean(axis=1)
    else:
        name, wave = "synthetic vowels", np.concatenate([vowel(rng) for _ in range(30)])
    return name, (wave - wave.mean())[: len(wave) // FRAME * FRAME]


def vowel(rng: np.random.Generator) -> np.ndarray:
    """A fifth of a second of glottal pulses through two formants, at 16 kHz."""
    wave = np.float64(np.arange(3200) % rng.integers(80, 160) == 0)
    for formant in rng.uniform([300, 900], [800, 2300]):
        wave = signal.lfilter([1], [1, -1.96 * np.cos(2 * np.pi * formant / 16_000), 0.96], wave)
    return wave * np.hanning(len(wave)) / wave.std()


def main(options: Options) -> None:
    key = jax.random.key(options.seed)
    image = read_image(options.image)[:: 4 if options.quick else 1]
    image = image[: len(image) // BLOCK * BLOCK]
    name, wave = read_sound(options.sound, np.random.default_rng(options.seed))
    tiled = len(image) // BLOCK, BLOCK, image.shape[1] // BLOCK, BLOCK
    blocks = image.reshape(tiled).swapaxes(1, 2).reshape(-1, BLOCK**2)
    sources = {
        "photograph": (blocks, 1.0, "pixel", "peak signal-to-noise ratio, dB"),
        name: (wave.reshape(-1, FRAME), wave.var(), "sample", "signal-to-noise ratio, dB"),
    }
    # Samples a row (None for a whole block), subspaces, and the sizes of codebook.
    codecs = {
        "one codebook": (None, 1, [4, 16, 64, 256, 1024]),
        "product of 2": (None, 2, [16, 64, 256, 1024]),
        "each sample alone": (1, 1, [2, 4, 8]),
    }
    if options.quick:
        codecs, sources = {"one codebook": (None, 1, [16])}, {"photograph": sources["photograph"]}

    picture, axes = plot.figure(1, 3, (3.6, 3.0))
    numbers: dict[str, list[dict[str, float]]] = {}
    for (source, (x, power, unit, measure)), ax in zip(sources.items(), axes[1:], strict=False):
        for codec, (width, subspaces, sizes) in codecs.items():
            rows, points = x.reshape(-1, width or x.shape[1]), []
            for k in [k for k in sizes if k <= len(rows)]:
                state, _ = vq.fit(key, rows, k, subspaces=subspaces)
                message = vq.to_bytes(state, rows)
                decoded = np.asarray(vq.from_bytes(message))
                bits, noise = 8 * len(message) / x.size, np.mean((decoded - rows) ** 2)
                decibels = 10 * np.log10(power / noise) if noise else np.nan
                points.append({"k": k, "bits": bits, "decibels": decibels})
                if (source, codec) == ("photograph", "one codebook") and k <= 64:
                    axes[0].clear()
                    decoded = decoded.reshape(-1, tiled[2], BLOCK, BLOCK).swapaxes(1, 2)
                    axes[0].imshow(decoded.reshape(image.shape), "gray", vmin=0, vmax=1)
                    axes[0].set_title(f"{k} codes: {bits:.2f} bits a pixel")
            ax.plot(
                *([point[axis] for point in points] for axis in ("bits", "decibels")),
                "o-",
                ms=3,
                label=codec,
            )
            numbers[f"{source}, {codec}"] = points
        ax.set(xlabel=f"bits a {unit}, with the codebook", ylabel=measure)
        ax.set_title(source, parse_math=False)
        ax.legend()
    axes[0].set_axis_off()
    options.write("rate_distortion", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
