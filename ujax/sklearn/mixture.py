"""The estimator that stands in for scikit-learn's Gaussian mixture."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ujax.core import cells, fitting, validation
from ujax.core.batch import Batch
from ujax.core.history import History
from ujax.core.loops import converge, train
from ujax.core.source import Source
from ujax.mixture import gmm
from ujax.mixture.gmm import covariance
from ujax.mixture.gmm.steps import lean_update
from ujax.sklearn.base import Iterative, with_hyper

_STARTS = {
    "kmeans": "k-means",
    "k-means++": "k-means++",
    "random": "sample",
    "random_from_data": "sample",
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
        return -float(self.state_.loss) if self.state_.step else -np.inf

    @property
    def lower_bounds_(self) -> list[float]:
        return (-np.asarray(self.history_.loss)[: self.n_iter_]).tolist()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture to ``X``: afresh, or with ``warm_start`` from the last fit."""
        if self.warm_start and self.__sklearn_is_fitted__():
            with self._undone_on_error():
                data = self._training_data(X, y, sample_weight, first=False)
                self.state_, self.history_ = self._go_on(validation.dataset(data, missing=True))
        else:
            super().fit(X, y, sample_weight)
        if not self.converged_ and self.max_iter:
            message = "Best performing initialization did not converge. Raise max_iter or tol."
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
        k, key = self._count("n_components", data), self._key()
        validation.choice("init_params", self.init_params, _STARTS)
        restarts, options = validation.size("n_init", self.n_init), self._shape_options()
        rows = validation.dataset(data, missing=True, mesh=self._loop()["mesh"])
        start: Any = _STARTS[self.init_params]
        if self.means_init is not None:  # Nothing is then left to chance.
            start = self._given("means_init", self.means_init, (k, rows.features)) - self.shift_
            restarts = 1
        given = self.weights_init, self.means_init, self.precisions_init
        is_default = self.init_params == "kmeans" and all(each is None for each in given)

        def fit(key: Any) -> tuple[Any, Any]:
            if is_default and self.max_iter:
                return self._to_the_end(*gmm.fit(key, rows, k, **options, **self._loop()), rows)
            state = gmm.init(key, rows, k, start=start, **options)
            return self._converge(self._with_given_shapes(state), rows)

        return fitting.best(map(fit, fitting.keys(key, restarts)), lambda fit: float(fit[0].loss))

    def _go_on(self, rows: Source) -> tuple[Any, Any]:
        """From the last fit's parameters, under today's arguments."""
        state, options = self.state_, self._shape_options()
        if (self.n_components, self.covariance_type) != (len(state.means), state.covariance):
            raise ValueError("warm_start needs the last fit's n_components and covariance_type.")
        means = np.asarray(state.means)
        few = (
            rows if len(rows) >= len(means) else rows.part(np.resize(range(len(rows)), len(means)))
        )
        hyper = gmm.init(self._key(), few, len(means), start=means, **options).hyper
        return self._converge(state.replace(hyper=hyper), rows)

    def _converge(self, state: gmm.State, rows: Source) -> tuple[Any, Any]:
        if not self._loop()["max_steps"]:
            none: Any = np.zeros(0, state.dtype)
            return state, History(gmm.Info(none, none, none), None, np.int32(0), np.False_)  # type: ignore[arg-type]
        state = with_hyper(state, memory=0, window=0)
        return self._to_the_end(
            *converge(lean_update(rows.has_nan), state, rows, **self._loop()), rows
        )

    def _to_the_end(self, state: gmm.State, history: History, rows: Source) -> tuple[Any, Any]:
        """With ``tol=0``, the steps that are left once float32 shows no change in the loss."""
        if self.tol > 0:
            return state, history
        done, info = int(history.steps), jax.device_get(history.info)
        if left := self.max_iter - done:
            update, options = lean_update(rows.has_nan), self._loop_options()
            state, rest = train(update, state, rows, epochs=left, batch_size=None, **options)
            info = jax.tree.map(lambda a, b: np.concatenate([a[:done], b]), info, rest.info)
        return state, history.replace(info=info, steps=np.int32(self.max_iter), converged=np.False_)

    def _shape_options(self) -> dict[str, Any]:
        validation.choice("covariance_type", self.covariance_type, covariance.Covariance)
        options: dict[str, Any] = {"covariance": self.covariance_type}
        if self.reg_covar is not None:
            options |= {"ridge": validation.scalar("reg_covar", self.reg_covar), "floor": 0.0}
        return options

    def _loop(self) -> dict[str, Any]:
        steps = validation.size("max_iter", self.max_iter, low=0)
        return self._loop_options() | {
            "tol": validation.scalar("tol", self.tol),
            "max_steps": steps,
        }

    def _with_given_shapes(self, state: gmm.State) -> gmm.State:
        if self.weights_init is not None:
            weights = self._given("weights_init", self.weights_init, state.weights.shape)
            if weights.min() < 0 or not np.isclose(weights.sum(), 1):
                raise ValueError("weights_init must be at least 0, and sum to 1.")
            state = state.replace(weights=cells.to_device(weights, state.dtype))
        if self.precisions_init is not None:
            given = self._given("precisions_init", self.precisions_init, state.covariances.shape)
            is_matrix = state.covariance in ("full", "tied")
            is_skew = is_matrix and not np.allclose(given, given.mT)
            if is_skew or (np.linalg.eigvalsh(given) if is_matrix else given).min() <= 0:
                raise ValueError("precisions_init must be symmetric and positive definite.")
            covariances = _inverse(state.covariance, given)
            state = state.replace(covariances=cells.to_device(covariances, state.dtype))
        return state


def _inverse(kind: str, stored: np.ndarray) -> np.ndarray:
    return np.linalg.inv(stored) if kind in ("full", "tied") else 1 / stored
