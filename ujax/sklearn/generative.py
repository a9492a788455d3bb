"""Estimators that are variational autoencoders."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import check_is_fitted

from ujax.core import cells, validation
from ujax.core.batch import Batch, Update
from ujax.generative import m1m2, m2, vae
from ujax.sklearn.base import Online, with_hyper
from ujax.sklearn.classifiers import Classifier


@dataclass(eq=False, repr=False)
class _Autoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Online):
    n_components: int | None = None
    _: KW_ONLY
    hidden: int | tuple[int, ...] | None = None
    likelihood: str = "auto"
    beta: Any = None
    weight_decay: float | None = None
    batch_size: int = 250

    _renamed: ClassVar = {"n_components": "latent"}
    _steady_rate = 1e-3

    @property
    def _n_features_out(self) -> int:
        return self.state_.latent

    def transform(self, X: Any) -> np.ndarray:
        """The mean of each row's latents."""
        return self._read(self._rule.encode, self._covered(self._rows(X), self.state_))

    def _covered(self, x: np.ndarray, state: Any) -> np.ndarray:
        """The rows, clipped to the range of each column that "auto" took to be Bernoulli.

        The caller never promised that range, and a held-out fold may well leave it.
        """
        columns = getattr(state, "m1", state).likelihood
        binary = np.asarray(columns.binary)
        if self.likelihood != "auto" or not binary.any():
            return x
        low = np.where(binary, columns.shift, -np.inf)
        high = np.where(binary, np.add(columns.shift, columns.scale), np.inf)
        if (x.min(0) >= low).all() and (x.max(0) <= high).all():
            return x
        assert_all_finite(x, input_name="X")
        return np.clip(x, low, high)

    def _shift(self, x: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        return super()._shift(x, weight) * (self.likelihood != "bernoulli")

    def _options(self, *names: str) -> dict[str, Any]:
        if self.n_components is not None:
            validation.size("n_components", self.n_components)
        return super()._options(*names)

    def _online(self, update: Update, state: Any, data: Batch, size: int | None) -> Any:
        return super()._online(update, state, data.replace(x=self._covered(data.x, state)), size)

    def _begin(self, data: Batch) -> Any:
        return self._resume(self._init(data), data)

    def _resume(self, state: Any, data: Batch) -> Any:
        return self._online(self._rule.update, self._steadied(state), data, self.batch_size)


class VAE(_Autoencoder):
    """`ujax.vae`, with ``n_components`` latents."""

    _rule: ClassVar[Any] = vae

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that these latents decode to."""
        check_is_fitted(self)
        return self._read(vae.decode, check_array(X)) + self.shift_

    def score(self, X: Any, y: Any = None) -> float:
        """The mean lower bound on a row's log-likelihood, in nats."""
        return float(self._read(vae.elbo, self._rows(X)).mean(dtype=float))

    def sample(self, n_samples: int = 1) -> np.ndarray:
        """New rows."""
        check_is_fitted(self)
        count = validation.size("n_samples", n_samples)
        return self._numpy(vae.sample(self.state_, self._key(), count)) + self.shift_


@dataclass(eq=False, repr=False, kw_only=True)
class M2Classifier(_Autoencoder, Classifier):
    """`ujax.m2`, which also learns from the rows whose label is -1 or missing."""

    objective: str = "consistency"
    alpha: Any = None

    _rule: ClassVar[Any] = m2
    _takes_unlabelled = True

    def predict(self, X: Any) -> np.ndarray:
        """Each row's label."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each of ``classes_``."""
        return self._probabilities(self._covered(self._rows(X), self.state_))

    def _options(self, *names: str) -> dict[str, Any]:
        return super()._options(*names) | {"classes": len(self.classes_)}

    def _fit(self, data: Batch) -> tuple[Any, Any]:
        self._prior_count: float = int(np.count_nonzero(data.y >= 0))
        return super()._fit(data)

    def _begin(self, data: Batch) -> Any:
        self._prior_count = len(self.classes_)
        # The first batch need hold no label: with a prior given, `init` only checks them.
        blank = Batch(data.x, np.zeros_like(data.y), data.weight)
        return self._resume(self._init(blank, prior=np.ones(len(self.classes_))), data)

    def _resume(self, state: Any, data: Batch) -> Any:
        return self._online(m2.update, self._readied(state, data), data, self.batch_size)

    def _readied(self, state: m2.State, data: Batch) -> m2.State:
        """p(y) follows all the labels so far, since one batch may hold a single class."""
        counts = np.bincount(data.y[data.y >= 0], minlength=len(self.classes_))
        counts = counts + self._prior_count * np.asarray(state.prior, float)
        self._prior_count = counts.sum()
        prior = cells.to_device(counts / counts.sum(), state.dtype)
        return with_hyper(self._steadied(state), prior_rate=0).replace(prior=prior)


class M1M2Classifier(M2Classifier):
    """`ujax.m1m2`: `M2Classifier` on the latents of a `VAE`."""

    _rule: ClassVar[Any] = m1m2

    @property
    def _n_features_out(self) -> int:
        return self.state_.m2.latent

    def _resume(self, state: Any, data: Batch) -> Any:
        state = state.replace(m1=self._steadied(state.m1), m2=self._readied(state.m2, data))
        return self._online(m1m2.update, state, data, self.batch_size)
