"""Anomaly detection on ADBench sets, beside Isolation Forest and the distance to five neighbours.

Each method trains on the same half of the normal rows, and scores the other half and every anomaly.
It then trains on all the rows, outliers included, and scores those. The sets are the files
adbench/*.npz in the folder that UJAX_DATA names. --quick uses scikit-learn's breast cancer table.
"""

from dataclasses import dataclass

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import _common
import _own_data
from ujax import anomaly, plot
from ujax.data import folder

METHODS = {"ujax": "-", "Isolation Forest": "--", "5 neighbours": ":"}
# The sets on which the score's settings were chosen.
TUNING = (
    *("annthyroid", "breastw", "cardio", "glass", "Ionosphere", "magic.gamma", "mammography"),
    *("satimage-2", "shuttle"),
)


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


def compare(train: np.ndarray, test: np.ndarray, seed: int) -> tuple[list[np.ndarray], float]:
    """Each method's scores of ``test``, and ujax's threshold."""
    state, _ = anomaly.fit(jax.random.key(seed), train)
    scaler = StandardScaler().fit(train)
    neighbours = NearestNeighbors(n_neighbors=5, algorithm="brute").fit(scaler.transform(train))
    # Asked about its own rows, it leaves each one out of its neighbours.
    distances = neighbours.kneighbors(None if test is train else scaler.transform(test))[0]
    isolation = -IsolationForest(random_state=seed).fit(train).score_samples(test)
    scores = [np.asarray(anomaly.score(state, test)), isolation, distances.mean(1)]
    return scores, float(state.threshold)


def main(options: Options) -> None:
    if options.own_data:
        return _own_data.run(options, "anomalies")
    sets, numbers = load(options.quick), {}
    picture, axes = plot.figure(len(sets) // 6 + 1, 6, size=(2.6, 2.5))
    for ax, (name, (x, y)) in zip(axes.flat, sets.items(), strict=False):
        areas, alarms = [], []
        for seed in range(options.seed, options.seed + (1 if options.quick else options.splits)):
            normal = np.random.default_rng(seed).permutation(np.flatnonzero(y == 0))
            chosen = normal[: len(normal) // 2]
            train, test, truth = x[chosen], np.delete(x, chosen, axis=0), np.delete(y, chosen)
            scores, threshold = compare(train, test, seed)
            areas.append([roc_auc_score(truth, score) for score in scores])
            alarms.append(np.mean(scores[0][truth == 0] > threshold))
        for method, score, area in zip(METHODS, scores, np.mean(areas, 0), strict=True):
            ax.plot(*roc_curve(truth, score)[:2], METHODS[method], label=f"{method} {area:.3f}")
        ax.set(xlabel="false alarm rate", ylabel="detection rate", title=name)
        ax.legend(loc="lower right", fontsize=8)
        on_all = [roc_auc_score(y, score) for score in compare(x, x, options.seed)[0]]
        numbers[name] = [*np.mean(areas, 0), *on_all, np.mean(alarms)]
        print(f"| {name} |", *(f"{value:.3f} |" for value in numbers[name]), flush=True)

    for part, is_tuning in (("tuning", True), ("held-back", False)):
        if rows := [numbers[name] for name in sets if (name in TUNING) == is_tuning]:
            numbers[part] = np.mean(rows, 0)
            print(f"| Mean of {part} sets |", *(f"{value:.3f} |" for value in numbers[part]))
    for ax in axes.flat[len(sets) :]:
        ax.axis("off")
    note = "Trained on normal rows\nCurves: the last split\nLegends: mean AUROC"
    axes.flat[len(sets)].text(0.1, 0.5, note, va="center")
    columns = [f"{method}, {rows} rows" for rows in ("normal", "all") for method in METHODS]
    options.write("anomaly_roc", picture, {"columns": [*columns, "false alarms"], **numbers})


if __name__ == "__main__":
    _common.run(main)
