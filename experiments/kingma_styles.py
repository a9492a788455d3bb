"""Does M1+M2 tell style from class? The two pictures of Kingma et al. (2014), from 100 labels.

It shares M1 and the default model with kingma_table.py, and trains whatever is missing.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

import _common
import _few_labels as few
import kingma_table
from ujax import m1m2, plot


@dataclass(kw_only=True)
class Options(_common.Options):
    classes: tuple[int, ...] = (2, 3, 4)
    """The digits whose styles are drawn."""


def draw(axes: Any, images: np.ndarray, **options: Any) -> None:
    """Show square images, shaped (rows, columns, pixels), as one sheet."""
    rows, columns, side = *images.shape[:2], math.isqrt(images.shape[2])
    tiles = np.pad(images.reshape(rows, columns, side, side), [(0, 0), (0, 0), (1, 1), (1, 1)])
    sheet = tiles.swapaxes(1, 2).reshape(rows * (side + 2), -1)
    axes.imshow(sheet, cmap="gray_r", vmin=0, vmax=1, **options)
    axes.spines[:].set_visible(False)


def main(options: Options) -> None:
    table = kingma_table.Options(quick=options.quick, out=options.out)
    data, seed = table.data(), options.seed
    m1, y = table.m1(data), few.hide(data.y_train, 100, seed)

    def fit(name: str, **recipe: Any) -> m1m2.State:
        path, small = table.folder / f"{name}-100-{seed}", few.QUICK if options.quick else {}
        return few.trained(path, m1m2.fit, seed, data.x_train, y, m1=m1, **recipe | small)

    flat, full = fit("flat", latent=2), fit("default")
    picture, panels = plot.figure(1, len(options.classes) + 1, size=(2.8, 3.2))

    steps = stats.norm.ppf(np.linspace(0.05, 0.95, 10))
    z = np.stack(np.meshgrid(steps, steps[::-1]), axis=-1).reshape(-1, 2)
    for axes, digit in zip(panels, options.classes, strict=False):
        draw(axes, np.reshape(m1m2.decode(flat, z, digit), (10, 10, -1)), extent=(0, 1, 0, 1))
        axes.set(title=f"Styles of {digit}", xlabel="First latent, quantile")
        axes.set(xticks=[0.05, 0.5, 0.95], yticks=[0.05, 0.5, 0.95])
    panels[0].set_ylabel("Second latent, quantile")

    x = data.x_test[:10]
    styles = m1m2.encode(full, x)
    analogies = np.stack([x, *(m1m2.decode(full, styles, digit) for digit in range(10))], axis=1)
    draw(panels[-1], analogies, extent=(-1.5, 9.5, 0, 10))
    panels[-1].axvline(-0.5, color=plot.COLORS[1], linewidth=1)
    panels[-1].set(title="Test images, in each class", xlabel="Class", yticks=[])
    panels[-1].set_xticks(range(-1, 10), ["x", *range(10)])

    # Judged by the model's own classifier, so this shows only that the two halves agree.
    judged = m1m2.predict(full, analogies[:, 1:].reshape(100, -1))
    numbers = {
        "test_error": few.error(m1m2.predict(full, data.x_test), data.y_test),
        "analogies_misread": few.error(judged, np.tile(np.arange(10), 10)),
    }
    options.write("kingma_styles", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
