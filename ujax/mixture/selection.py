"""Compare mixtures by an information criterion, or by the likelihood of held-out rows."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array

from ujax.core.batch import Batch

Method = Literal["bic", "aic", "held_out"]

_FOLDS = 5


class Selection(NamedTuple):
    k: int
    covariance: str
    state: Any  # The chosen mixture, fitted to all the rows.
    ks: np.ndarray
    scores: dict[str, np.ndarray]  # For each type of covariance, one a k. Lower is better.


def held_out(
    key: Array, data: Batch, fit: Callable[[Batch], Any], log_prob: Callable[[Any, Any], Array]
) -> np.ndarray:
    """Each row's negative log-likelihood under the fit that left its fold out."""
    rows, n = jax.device_get(data), len(data.x)
    if n < _FOLDS:
        raise ValueError(f"x has {n} rows, too few for {_FOLDS} folds. Use method='bic'.")
    order = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(n)
    losses = np.empty(n)
    for fold in np.array_split(order, _FOLDS):
        # Equally long training sets share one compiled program.
        others = order[~np.isin(order, fold)][: n * (_FOLDS - 1) // _FOLDS]
        state = fit(jax.tree.map(lambda leaf, at=others: leaf[at], rows))
        losses[fold] = -np.asarray(log_prob(state, rows.x[fold]))
    return losses


def simplest(losses: np.ndarray, weight: Any, sizes: Sequence[int]) -> tuple[int, np.ndarray]:
    """The smallest model within a standard error of the best, and every model's mean loss.

    Held-out loss is nearly level beyond the true k, so the very lowest would be a lottery.
    """
    share = np.ones(losses.shape[1]) if weight is None else np.asarray(weight, float)
    share = share / share.sum()
    means = losses @ share
    excess = losses - losses[means.argmin()]
    error = np.sqrt((excess - (excess @ share)[:, None]) ** 2 @ share**2)
    return int(np.where(excess @ share <= error, sizes, np.inf).argmin()), means
