"""Estimators that learn a density."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import DensityMixin, OutlierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ujax.core import validation
from ujax.core.batch import Batch
from ujax.core.loops import converge
from ujax.mixture import anomaly, covariance, gmm
from ujax.sklearn import padding
from ujax.sklearn.base import Adapter, Iterative, with_hyper

_STARTS = {
    "kmeans": "k-means",
    "k-means++": "k-means++",
    "random": "random",
    "random_from_data": "random",
}


@dataclass(eq=False, repr=False)
class GaussianMixture(DensityMixin, Iterative):
    """`ujax.gmm`, with the arguments and attributes of `sklearn.mixture.GaussianMixture`.

    ``reg_covar`` is None by default, which keeps variances above a floor that scales with each
    column. A number is added to the diagonals instead, as in scikit-learn.
    """

    n_components: int = 1
    _: KW_ONLY
    covariance_type: str = "full"
    tol: float = 1e-3
    reg_covar: float | None = None
    max_iter: int = 100
    n_init: int = 1
    init_params: str = "kmeans"
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    warm_start: bool = False
    verbose_interval: int = 10

    _rule: ClassVar[Any] = gmm
    _takes_missing = True

    @property
    def weights_(self) -> np.ndarray:
        weights = self._numpy(self.state_.weights)
        return weights / weights.sum()

    @property
    def means_(self) -> np.ndarray:
        return self._numpy(self.state_.means) + self.shift_

    @property
    def covariances_(self) -> np.ndarray:
        return self._numpy(self.state_.covariances)

    @property
    def precisions_(self) -> np.ndarray:
        covariances = np.asarray(self.state_.covariances, float)
        return self._numpy(_inverse(self.state_.covariance, covariances))

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        covariances = np.asarray(self.state_.covariances, float)
        if self.state_.covariance in ("diag", "spherical"):
            return self._numpy(covariances**-0.5)
        return self._numpy(np.triu(np.linalg.inv(np.linalg.cholesky(covariances)).mT))

    @property
    def converged_(self) -> bool:
        return bool(self.history_.converged)

    @property
    def n_iter_(self) -> int:
        return int(self.history_.steps)

    @property
    def lower_bound_(self) -> float:
        return -float(self.state_.loss)

    @property
    def lower_bounds_(self) -> list[float]:
        return (-np.asarray(self.history_.loss)[: self.n_iter_]).tolist()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture to ``X``: afresh, or with ``warm_start`` from the last fit."""
        if self.warm_start and self.__sklearn_is_fitted__():
            data = self._training_data(X, y, sample_weight, first=False)
            self.state_, self.history_ = self._converge(self.state_, data)
        else:
            super().fit(X, y, sample_weight)
        if not self.converged_:
            message = "The best fit did not converge. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit the mixture to ``X``, and give each row's likeliest component."""
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest component."""
        return self._read(gmm.predict, self._rows(X)).astype(np.intp)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each component's probability given each row."""
        return self._probabilities(self._rows(X))

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-density."""
        return self._read(gmm.log_prob, self._rows(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density."""
        return float(np.average(self.score_samples(X).astype(float), weights=sample_weight))

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion. Lower is better."""
        x = self._rows(X)
        return float(gmm.bic(self.state_, x))

    def aic(self, X: Any) -> float:
        """Akaike's information criterion. Lower is better."""
        x = self._rows(X)
        return float(gmm.aic(self.state_, x))

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """New rows, and the component that made each."""
        check_is_fitted(self)
        rng, state = check_random_state(self.random_state), self.state_
        weights = np.asarray(state.weights, float)
        counts = rng.multinomial(validation.size("n_samples", n_samples), weights / weights.sum())
        wide: Any = covariance.widen(state.covariance, state.covariances, state.features)
        wide = np.broadcast_to(np.asarray(wide, float), (len(counts), *wide.shape[1:]))
        rows = []
        for count, mean, spread in zip(counts, self.means_, wide, strict=True):
            z = rng.standard_normal((count, state.features))
            rows.append(
                mean + (z * spread**0.5 if spread.ndim == 1 else z @ np.linalg.cholesky(spread).T)
            )
        return self._numpy(np.concatenate(rows)), np.repeat(np.arange(len(counts)), counts)

    def _fit(self, data: Batch) -> tuple[Any, Any]:
        k, columns = self._count("n_components", data), data.x.shape[1]
        validation.choice("covariance_type", self.covariance_type, covariance.Covariance)
        validation.choice("init_params", self.init_params, _STARTS)
        restarts = validation.size("n_init", self.n_init)
        options: dict[str, Any] = {"covariance": self.covariance_type}
        if self.reg_covar is not None:
            validation.number("reg_covar", self.reg_covar)
            options |= {"ridge": self.reg_covar, "floor": 0.0}
        start: Any = _STARTS[self.init_params]
        if self.means_init is not None:
            start = self._given("means_init", self.means_init, (k, columns)) - self.shift_

        if self.weights_init is not None or self.precisions_init is not None:
            state = gmm.init(self._key(), self._padded(data, k)[0], k, start=start, **options)
            return self._converge(self._with_given_shapes(state), data)
        data, units = self._padded(data, k)
        if self.means_init is not None:
            start, restarts = np.resize(start, (units, columns)), 1
        options |= {"active": k, "start": start, "restarts": restarts}
        state, history = gmm.fit(self._key(), data, units, **options, **self._loop())
        return jax.device_put(jax.device_get(state).first(k)), history

    def _converge(self, state: gmm.State, data: Batch) -> tuple[Any, Any]:
        data, _ = self._padded(data, len(state.means))
        return converge(gmm.update, with_hyper(state, memory=0, window=0), data, **self._loop())

    def _loop(self) -> dict[str, Any]:
        return self._options("tol") | {"max_steps": validation.size("max_iter", self.max_iter)}

    def _padded(self, data: Batch, k: int) -> tuple[Batch, int]:
        has_matrices = self.covariance_type in ("full", "tied")
        return padding.for_full_batches(data, k, data.x.shape[1] if has_matrices else 1)

    def _with_given_shapes(self, state: gmm.State) -> gmm.State:
        if self.weights_init is not None:
            weights = self._given("weights_init", self.weights_init, state.weights.shape)
            if weights.min() < 0 or not np.isclose(weights.sum(), 1):
                raise ValueError("weights_init must be at least 0, and sum to 1.")
            state = state.replace(weights=validation.to_device(weights, state.dtype))
        if self.precisions_init is not None:
            given = self._given("precisions_init", self.precisions_init, state.covariances.shape)
            is_matrix = state.covariance in ("full", "tied")
            if (np.linalg.eigvalsh(given) if is_matrix else given).min() <= 0:
                raise ValueError("precisions_init must be positive definite.")
            covariances = _inverse(state.covariance, given)
            state = state.replace(covariances=validation.to_device(covariances, state.dtype))
        return state


def _inverse(kind: str, stored: np.ndarray) -> np.ndarray:
    return np.linalg.inv(stored) if kind in ("full", "tied") else 1 / stored


@dataclass(eq=False, repr=False)
class AnomalyDetector(OutlierMixin, Adapter):
    """`ujax.anomaly`, with scikit-learn's signs: outliers are -1, and score lowest.

    `predict` flags the share ``contamination`` of fresh rows like the training rows. `fit_predict`
    judges the training rows themselves, each by mixtures that never saw it.
    """

    contamination: float = 0.05
    _: KW_ONLY
    ridge: float | None = None

    _rule: ClassVar[Any] = anomaly
    _takes_missing = True

    @property
    def offset_(self) -> float:
        return -float(self.state_.threshold)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what is normal from ``X``."""
        return self._learn(X, y, None)

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Learn from ``X``, and give -1 for its outliers and 1 for the rest."""
        return np.where(self.fit(X).history_.outliers, -1, 1)

    def score_samples(self, X: Any) -> np.ndarray:
        """How normal each row is."""
        return -self._read(anomaly.score, self._rows(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """`score_samples` less ``offset_``, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for outliers, and 1 for the rest."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _fit(self, data: Batch) -> tuple[Any, Any]:
        if len(data.x) == 1:
            raise ValueError("X has 1 sample, which shows nothing of what is normal. Add rows.")
        return super()._fit(data)
