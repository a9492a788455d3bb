"""Units that have seen only the digits 0 to 4 find new ones of those classes more familiar."""

import jax
import numpy as np
from sklearn.metrics import roc_auc_score

import _common
import ujax
from _common import Options
from _hebbian import digits
from ujax import oja, plot


def main(options: Options) -> None:
    x, y = digits()
    train, test, seen = x[::2][y[::2] < 5], x[1::2], y[1::2] < 5
    rows = np.vstack([train.mean(0), test])
    sizes = [1, 16] if options.quick else [1, 2, 4, 8, 16, 32]

    def scores(active):
        state, _ = oja.fit(jax.random.key(options.seed), train, max(sizes), active=active)
        return oja.familiarity(state, rows), (oja.encode(state, rows) ** 2).sum(1)

    familiar, raw = map(np.asarray, ujax.sweep(scores, active=sizes))

    picture, (*histograms, curve) = plot.figure(1, 3)
    for ax, k in zip(histograms, (1, 16), strict=True):
        of_mean, *score = familiar[sizes.index(k)]
        for label, chosen in {"seen classes": seen, "unseen classes": ~seen}.items():
            ax.hist(np.array(score)[chosen], np.linspace(0, 1, 41), alpha=0.6, label=label)
        ax.axvline(of_mean, color="k", ls="--", lw=0.8, label="the average pattern")
        ax.set(xlabel="familiarity", ylabel="held-out digits", title=f"k = {k}")
    histograms[0].margins(y=0.35)
    histograms[0].legend(loc="upper left", fontsize=8)

    numbers = {"k": sizes}
    for name, table in {"familiarity": familiar, "raw output |y|²": raw}.items():
        auroc = [roc_auc_score(seen, score[1:]) for score in table]
        beaten = np.mean(table[:, :1] > table[:, 1:], axis=1)
        curve.plot(sizes, auroc, marker="o", label=name)
        numbers[name] = {"auroc": auroc, "share_of_rows_below_the_average_pattern": beaten}
    curve.set(xscale="log", xlabel="units", ylabel="AUROC, seen against unseen")
    curve.set_xticks(sizes, sizes)
    curve.minorticks_off()
    curve.legend()
    options.write("familiarity", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
