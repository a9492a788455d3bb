"""Remove penguins' measurements at random: can a mixture fill them in, and still find the species?

--quick uses the irises.
"""

from dataclasses import dataclass

import jax
import numpy as np
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import _common
import _own_data
import _tables
from ujax import gmm, plot


@dataclass
class Options(_own_data.Options):
    share: float = 0.2
    """The share of cells to remove."""
    masks: int = 20
    """How many times to remove them."""


def main(options: Options) -> None:
    if options.own_data:
        return _own_data.run(options, "fill")
    x, species = (
        load_iris(return_X_y=True) if options.quick else _tables.read("penguins", [2, 3, 4, 5])
    )
    measured = ~np.isnan(x).any(1)
    x, species, rng = x[measured], species[measured], np.random.default_rng(options.seed)
    speed = {"restarts": 1, "start": "sample"} if options.quick else {}
    agreement, errors = [], []
    for mask in range(2 if options.quick else options.masks):
        holes = rng.random(x.shape) < options.share
        masked = np.where(holes, np.nan, x)
        state, _ = gmm.fit(jax.random.key(options.seed + mask), masked, 3, **speed)
        agreement.append(adjusted_rand_score(species, np.asarray(gmm.predict(state, masked))))
        fills = np.asarray(gmm.impute(state, masked)), np.nanmean(masked, axis=0)
        errors.append([np.sqrt(np.mean(((fill - x) / x.std(0))[holes] ** 2)) for fill in fills])

    picture, (cells, error, found) = plot.figure(1, 3)
    true, filled = (((values - x.mean(0)) / x.std(0))[holes] for values in (x, fills[0]))
    cells.axline((0, 0), slope=1, color="0.7")
    cells.scatter(true, filled, s=8, linewidths=0)
    cells.set(xlabel="true value, standardised", ylabel="imputed value", title="One mask's cells")
    error.boxplot(np.array(errors), tick_labels=["mixture", "column means"])
    error.set(ylim=0, ylabel="RMS error, standard deviations", title="Imputation, over the masks")
    found.hist(agreement, 10, color="0.7")
    found.axvline(np.median(agreement), color=plot.COLORS[1])
    found.set(xlabel="adjusted Rand index", ylabel="masks", title="Species found, and the median")
    found.locator_params(axis="y", integer=True)
    numbers = dict(zip(("mixture_error", "column_mean_error"), np.mean(errors, 0), strict=True))
    numbers |= {"median_ari": np.median(agreement), "ari": agreement}
    options.write("missing_values", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
