"""What the semi-supervised experiments share: label splits, baselines and resumable runs."""

import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

import ujax
from ujax import vae
from ujax.data import Images

QUICK = {"epochs": 40, "hidden": 32}


def digits() -> Images:
    """scikit-learn's 8 by 8 digits, shuffled: 1,300 to train and 497 to test."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = np.float32(x[order] / 16), y[order]
    return Images(x[:1300], y[:1300], x[1300:], y[1300:])


def held_out(data: Images) -> Images:
    """The training rows alone, with their last sixth standing in for the test rows."""
    cut = len(data.x_train) * 5 // 6
    return Images(data.x_train[:cut], data.y_train[:cut], data.x_train[cut:], data.y_train[cut:])


def hide(y: np.ndarray, labels: int, seed: int, *, evenly: bool = True) -> np.ndarray:
    """``y`` with all but ``labels`` rows unlabelled: as many a class, or one a class and the rest
    as they come."""
    order = np.random.default_rng(seed).permutation(len(y))
    classes = np.unique(y)
    each = labels // len(classes) if evenly else 1
    kept = np.concatenate([order[y[order] == c][:each] for c in classes])
    if not evenly:
        kept = np.concatenate([kept, order[~np.isin(order, kept)][: labels - len(kept)]])
    hidden = np.full(len(y), -1)
    hidden[kept] = y[kept]
    return hidden


def error(predicted: Any, truth: np.ndarray) -> float:
    """In per cent."""
    return round(100 * float(np.mean(np.asarray(predicted) != truth)), 2)


def labels_only(data: Images, y: np.ndarray, m1: vae.State) -> dict[str, float]:
    """The errors of three classifiers that see just the labelled rows, scaled as M1 scales them."""
    x, x_test = (np.asarray(m1.likelihood.values(x)) for x in (data.x_train[y >= 0], data.x_test))
    models = {
        "logistic": LogisticRegression(max_iter=500),
        "svm": SVC(C=10),
        "mlp": MLPClassifier(learning_rate_init=3e-3, random_state=0),
    }
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = {name: model.fit(x, y[y >= 0]) for name, model in models.items()}
    return {name: error(model.predict(x_test), data.y_test) for name, model in fitted.items()}


def trained(path: Path, fit: Callable[..., Any], seed: int, *args: Any, **options: Any) -> Any:
    """The state saved at ``path``, after running or resuming ``fit`` if it isn't there yet."""
    saved, checkpoint = path.with_suffix(".safetensors"), path.with_suffix(".checkpoint")
    if not saved.exists():
        state, _ = fit(jax.random.key(seed), *args, checkpoint=checkpoint, **options)
        ujax.save(saved, state)
        checkpoint.unlink()
    return ujax.load(saved)


def record(path: Path, run: Callable[..., dict[str, Any]], *args: Any) -> None:
    """Write ``run(*args)`` to ``path`` as JSON, with its CPU time, unless an earlier run has."""
    path = path.with_suffix(".json")
    if not path.exists():
        began = time.process_time()
        text = json.dumps(run(*args) | {"cpu_seconds": round(time.process_time() - began)})
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n", encoding="utf-8")
        print(path.stem, text, flush=True)


def records(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(path.read_text(encoding="utf-8")) for path in sorted(folder.glob("*.json"))]
