"""Anomaly detection on ADBench sets, beside Isolation Forest and a BIC-chosen mixture.

Each method trains on the same half of the normal rows, and scores the other half and every anomaly.
The sets are the files adbench/*.npz in the folder that UJAX_DATA names. --quick uses scikit-learn's
breast cancer table.
"""

from dataclasses import dataclass

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler

import _common
import _own_data
from ujax import anomaly, plot
from ujax.data import folder

METHODS = ("ujax", "Isolation Forest", "BIC mixture")


@dataclass
class Options(_own_data.Options):
    splits: int = 5
    """How many random halves to average over."""


def load(quick: bool) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    if quick:
        x, benign = load_breast_cancer(return_X_y=True)
        return {"breast cancer": (x[::8, :4], 1 - benign[::8])}
    files = {path.stem.split("_", 1)[-1]: np.load(path) for path in folder().glob("adbench/*.npz")}
    if not files:
        raise FileNotFoundError(f"{folder()} has no adbench/*.npz. Set UJAX_DATA, or pass --quick.")
    return {name: (files[name]["X"], files[name]["y"]) for name in sorted(files, key=str.lower)}


def peers(train: np.ndarray, test: np.ndarray, seed: int) -> list[np.ndarray]:
    scaler = StandardScaler().fit(train)
    train, test = scaler.transform(train), scaler.transform(test)
    mixtures = [GaussianMixture(k, random_state=seed).fit(train) for k in range(1, 9)]
    forest = IsolationForest(random_state=seed).fit(train)
    mixture = min(mixtures, key=lambda model: model.bic(train))
    return [-model.score_samples(test) for model in (forest, mixture)]


def main(options: Options) -> None:
    if options.own_data:
        return _own_data.run(options, "anomalies")
    sets, numbers = load(options.quick), {}
    picture, axes = plot.figure(len(sets) // 4 + 1, 4, size=(2.6, 2.5))
    for ax, (name, (x, y)) in zip(axes.flat, sets.items(), strict=False):
        areas, alarms = [], []
        for seed in range(options.seed, options.seed + (1 if options.quick else options.splits)):
            normal = np.random.default_rng(seed).permutation(np.flatnonzero(y == 0))
            chosen = normal[: len(normal) // 2]
            train, test, truth = x[chosen], np.delete(x, chosen, axis=0), np.delete(y, chosen)
            state, _ = anomaly.fit(jax.random.key(seed), train)
            scores = [np.asarray(anomaly.score(state, test)), *peers(train, test, seed)]
            areas.append([roc_auc_score(truth, score) for score in scores])
            alarms.append(np.mean(scores[0][truth == 0] > float(state.threshold)))
        numbers[name] = dict(zip(METHODS, np.mean(areas, 0), strict=True))
        for method, score, style in zip(METHODS, scores, ("-", "--", ":"), strict=True):
            label = f"{method} {numbers[name][method]:.3f}"
            ax.plot(*roc_curve(truth, score)[:2], style, label=label)
        ax.set(xlabel="false alarm rate", ylabel="detection rate", title=name)
        ax.legend(loc="lower right", fontsize=8)
        numbers[name]["false alarms"] = np.mean(alarms)
        print(name, ", ".join(f"{k} {v:.3f}" for k, v in numbers[name].items()), flush=True)

    numbers["mean"] = {m: np.mean([numbers[name][m] for name in sets]) for m in METHODS}
    for ax in axes.flat[len(sets) :]:
        ax.axis("off")
    means = "".join(f"\n{method}: {area:.3f}" for method, area in numbers["mean"].items())
    note = f"Curves: the last split\nLegends: mean AUROC\n\nMean over the sets{means}"
    axes.flat[len(sets)].text(0.1, 0.5, note, va="center")
    options.write("anomaly_roc", picture, numbers)


if __name__ == "__main__":
    _common.run(main)
