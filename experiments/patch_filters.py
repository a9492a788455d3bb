"""Sanger's filters from one photograph's patches code another through a narrow channel."""

from dataclasses import dataclass

import jax
import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

import _common
from _hebbian import sheet
from ujax import plot, sanger

SIDE = 8
SHOWN = (1, 4, 16)


@dataclass(kw_only=True)
class Options(_common.Options):
    patches: int = 50_000
    """How many patches to learn from."""


def grey(name: str) -> np.ndarray:
    return load_sample_image(name).mean(axis=2)[:424] / 255


def main(options: Options) -> None:
    count = 2000 if options.quick else options.patches
    seen, unseen = grey("flower.jpg"), grey("china.jpg")
    patches = extract_patches_2d(seen, (SIDE, SIDE), max_patches=count, random_state=options.seed)
    state, _ = sanger.fit(jax.random.key(options.seed), patches.reshape(count, -1), k=32)

    blocks = unseen.reshape(-1, SIDE, unseen.shape[1] // SIDE, SIDE).swapaxes(1, 2)
    code = np.asarray(sanger.encode(state, blocks.reshape(-1, SIDE**2)))

    def through(width: int) -> np.ndarray:
        """The units are in order, so a narrower channel just drops the later ones."""
        rows = np.asarray(sanger.decode(state, code * (np.arange(state.k) < width)))
        return rows.reshape(blocks.shape).swapaxes(1, 2).reshape(unseen.shape)

    widths = range(1, state.k + 1)
    psnr = {width: -10 * np.log10(np.mean((through(width) - unseen) ** 2)) for width in widths}

    picture, ((filters, curve, original), coded) = plot.figure(2, 3, size=(3.4, 2.7))
    sheet(filters, state.components[:24], 6, "The first 24 filters, from another photograph")
    curve.plot(widths, psnr.values(), marker="o", markersize=3)
    curve.set(xlabel="numbers sent per 64 pixels", ylabel="peak signal to noise (dB)")
    images = {"Detail of the original": unseen}
    images |= {f"{width} of 64: {psnr[width]:.1f} dB": through(width) for width in SHOWN}
    for ax, (title, image) in zip([original, *coded], images.items(), strict=True):
        ax.imshow(image[40:240, 64:320], cmap="gray", vmin=0, vmax=1)
        ax.set_title(title)
        ax.set_axis_off()
    options.write("patch_filters", picture, {"psnr_by_width": psnr})


if __name__ == "__main__":
    _common.run(main)
