"""The estimator that finds strange rows."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from ujax.core.batch import Batch
from ujax.mixture import anomaly
from ujax.sklearn.base import Adapter


@dataclass(eq=False, repr=False)
class AnomalyDetector(OutlierMixin, Adapter):
    """`ujax.anomaly`, with scikit-learn's signs: outliers are -1, and score lowest.

    `predict` flags the share ``contamination`` of fresh rows like the training rows. `fit_predict`
    judges the training rows themselves, each by mixtures that never saw it.
    """

    contamination: float | str = 0.05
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
