"""Compare mixtures by an information criterion, or by the likelihood of held-out rows."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jax import Array

from ujax.core import validation
from ujax.core.batch import Batch
from ujax.core.sampling import FOLDS, folds

Method = Literal["bic", "aic", "held_out"]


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
    n = len(data.x)
    if n < FOLDS:
        raise ValueError(f"x has {n} rows, too few for {FOLDS} folds. Use method='bic'.")
    losses = np.empty(n)
    for train, test in folds(key, n):
        losses[test] = -np.asarray(
            log_prob(fit(validation.part(data, train)), np.asarray(data.x)[test])
        )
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
