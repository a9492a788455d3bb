"""Estimators that learn principal axes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from ujax.core import validation
from ujax.core.batch import Batch
from ujax.hebbian import oja, projection, sanger
from ujax.sklearn.base import Iterative


@dataclass(eq=False, repr=False)
class _Axes(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Iterative):
    n_components: int | None = None
    _: KW_ONLY
    whiten: bool = False
    tol: float | None = None

    @property
    def components_(self) -> np.ndarray:
        return self._numpy(self.state_.components)

    @property
    def mean_(self) -> np.ndarray:
        return self._numpy(self.state_.mean) + self.shift_

    @property
    def explained_variance_(self) -> np.ndarray:
        return self._numpy(projection.explained_variance(self.state_))

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        return self._numpy(projection.explained_variance_ratio(self.state_))

    @property
    def n_components_(self) -> int:
        return self.state_.k

    _n_features_out = n_components_

    def transform(self, X: Any) -> np.ndarray:
        """Each row's coordinates along the components."""
        return self._read(projection.encode, self._rows(X))

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that have these coordinates."""
        check_is_fitted(self)
        return self._read(projection.decode, check_array(X)) + self.shift_

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean squared error of a row that is rebuilt from its coordinates."""
        return -float(self._read(projection.reconstruction_error, self._rows(X)).mean(dtype=float))

    def _fit(self, data: Batch) -> tuple[Any, Any]:
        columns = data.x.shape[1]
        k = validation.size(
            "n_components", columns if self.n_components is None else self.n_components
        )
        if k > columns:
            raise ValueError(f"n_components is {k}, but n_features={columns}. Lower it.")
        return self._rule.fit(self._key(), data, k, **self._options("whiten", "tol"))


class Sanger(_Axes):
    """`ujax.sanger`: the first ``n_components`` principal components, by default all, in order."""

    _rule: ClassVar[Any] = sanger


class Oja(_Axes):
    """`ujax.oja`: the span of the first ``n_components`` principal components, in no set basis."""

    _rule: ClassVar[Any] = oja
