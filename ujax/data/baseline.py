"""Whether unlabelled rows help a classifier, judged on labels that it is not shown."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from ujax.data.gaps import standard
from ujax.numerics import scales

_FOLDS = 3
_ENOUGH = 200  # Held-out labels, after which no more folds are tried.


def compare(
    z: np.ndarray, y: np.ndarray, learn: Callable[[np.ndarray], np.ndarray]
) -> dict[str, float]:
    """Held-out accuracies of ``learn``, from labels to predictions, and of the labels alone."""
    known = np.random.default_rng(0).permutation(np.flatnonzero(y >= 0))
    known = known[np.argsort(y[known], kind="stable")]
    known = known[np.bincount(y[known])[y[known]] > 1]  # A class's only label is never hidden.
    right = np.zeros((0, 2), bool)
    for hidden in (known[fold::_FOLDS] for fold in range(_FOLDS)):
        if len(hidden) and len(right) < _ENOUGH:
            shown = y.copy()
            shown[hidden] = -1
            alone = _logistic(np.asarray(z[shown >= 0]), shown[shown >= 0], np.asarray(z[hidden]))
            right = np.vstack([right, np.c_[learn(shown)[hidden], alone] == y[hidden, None]])
    if not len(right):
        return {}
    ours, theirs = right.mean(0).tolist()
    return {"held_out_labels": len(right), "held_out_accuracy": ours, "labels_alone": theirs}


def _logistic(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The classes of ``new`` by logistic regression on standardised columns, with a unit ridge."""
    center, scale = scales.centre_and_scale(x)
    x, new = (np.c_[standard(rows, center, scale), np.ones(len(rows))] for rows in (x, new))
    classes, y = np.unique(y, return_inverse=True)
    truth, shape = np.eye(len(classes))[y], (x.shape[1], len(classes))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        log_p, ridged = special.log_softmax(x @ weights, axis=1), weights.copy()
        ridged[-1] = 0
        slope = x.T @ (np.exp(log_p) - truth) + ridged
        return np.sum(ridged**2) / 2 - np.sum(truth * log_p), slope.ravel()

    found = optimize.minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B")
    return classes[(new @ found.x.reshape(shape)).argmax(1)]
