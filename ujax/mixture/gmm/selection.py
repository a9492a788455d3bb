"""Choose k and the covariance, by an information criterion or the likelihood of held-out rows."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ujax.core import cells, cores, fitting, selection, validation
from ujax.core.selection import Selection
from ujax.core.source import Source
from ujax.core.validation import Data
from ujax.mixture.gmm import covariance as shapes
from ujax.mixture.gmm.covariance import Covariance
from ujax.mixture.gmm.fitting import fit
from ujax.mixture.gmm.partitions import Blur
from ujax.mixture.gmm.readouts import log_prob, parameter_count
from ujax.mixture.gmm.start import starts
from ujax.mixture.gmm.state import State

Method = Literal["bic", "aic", "cv"]


@fitting.entry(fit, without=("active", "checkpoint", "y"))
def select_k(
    key: Array,
    x: Data,
    ks: Iterable[int],
    *,
    covariance: Covariance | Sequence[Covariance] = "full",
    method: Method = "bic",
    weight: Any = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> Selection[State]:
    """Choose k among ``ks``, and the ``covariance`` among several if you pass a list.

    ``method`` is "bic", "aic" or "cv" (five-fold held-out likelihood). Higher scores are better,
    so they are -BIC, -AIC or the mean log-likelihood. ``curves`` has them for each covariance, and
    ``scores`` has the best for each k. No variance is scored as less than half of a column's
    squared resolution, or a spike on a flag or a rating would always win.
    """
    method = "cv" if method == "held_out" else method  # type: ignore[comparison-overlap]
    validation.choice("method", method, Method)
    key = validation.key(key)
    data = validation.dataset(x, weight=weight, missing=True, mesh=mesh)
    tried = selection.candidates(ks, data, key)
    kinds = [covariance] if isinstance(covariance, str) else list(covariance)
    if not kinds:
        raise ValueError("covariance must hold at least one choice.")
    for kind in kinds:
        validation.choice("covariance", kind, Covariance)
    models = [(kind, k) for kind in kinds for k in tried]
    blur = starts(key, data.replace(y=None), 1, 1, "diag").blur

    def fit_each(rows: Source) -> list[State]:
        def masked(model: tuple[Covariance, int]) -> State:  # One compile serves many k.
            kind, k = model
            room = min(max(16, 1 << (k - 1).bit_length()), tried[-1])
            return fit(key, rows, room, active=k, covariance=kind, **options)[0]

        return cores.results(masked, models) if rows.mesh is None else list(map(masked, models))

    states = fit_each(data)
    sizes = np.array([parameter_count(state) for state in states])
    weights = np.ones(len(data)) if data.weight is None else data.weight.astype(float)
    if method == "cv":
        values = np.empty((len(models), len(data)))
        for train, test in selection.folds(key, data):
            selection.check_enough_rows(tried[-1], len(train))
            fits = fit_each(data.subset(train))
            values[:, test] = [_log_prob(state, blur, data.subset(test)) for state in fits]
        best, scores = _simplest(values, weights / weights.sum(), sizes)
    else:
        likelihoods = np.array([weights @ _log_prob(state, blur, data) for state in states])
        scores = 2 * likelihoods - sizes * (np.log(data.mass) if method == "bic" else 2)
        best = int(scores.argmax())
    k, table = models[best][1], scores.reshape(len(kinds), -1)
    state = cells.placed(jax.device_get(states[best]).first(k))
    return selection.chosen(k, state, tried, table.max(0), dict(zip(kinds, table, strict=True)))


def _log_prob(state: State, blur: Blur, data: Source) -> np.ndarray:
    """Each row's log-density, with no credit for a spike on a flag or a rating."""
    state, kind = jax.device_get(state), state.covariance
    ignored = blur.ignored() * (kind != "spherical")
    wide = shapes.widen(kind, shapes.widened_by(kind, state.covariances, ignored), state.features)
    raised = shapes.narrow(kind, _at_least(wide.astype(float), 2 * blur.rounding, kind))
    values = log_prob(state.replace(covariances=raised.astype(state.dtype)), data)
    unpaid = np.log(2 * np.pi * ignored[ignored > 0]).sum() / 2
    return data.joined(np.asarray(values)).astype(float) + unpaid


def _at_least(wide: np.ndarray, floor: np.ndarray, kind: Covariance) -> np.ndarray:
    if wide.ndim == 2:
        return np.maximum(wide, floor.min() if kind == "spherical" else floor)
    unit = np.sqrt(np.outer(floor, floor), dtype=float)
    # Rounding hides a matrix's small eigenvalues, but not the large ones of its inverse.
    inverses, vectors = np.linalg.eigh(np.linalg.inv(wide / unit))
    return wide + unit * (vectors * (1 - 1 / inverses.clip(1))[:, None] @ vectors.mT)


def _simplest(values: np.ndarray, share: np.ndarray, sizes: np.ndarray) -> tuple[int, np.ndarray]:
    """The smallest model within a standard error of the best, and every model's mean.

    Held-out likelihood is nearly level beyond the true k, so the very highest would be a lottery.
    """
    values = values.clip(-1e30)
    means = values @ share
    lack = values[means.argmax()] - values
    error = np.sqrt((lack - (lack @ share)[:, None]) ** 2 @ share**2)
    return int(np.where(lack @ share <= error, sizes, np.inf).argmin()), means
