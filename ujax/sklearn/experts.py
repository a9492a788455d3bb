"""Estimators that are mixtures of experts."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_array, check_consistent_length

from ujax.core import cells, targets, validation
from ujax.core.batch import Batch, check_lengths
from ujax.mixture import experts
from ujax.sklearn import shifts
from ujax.sklearn.base import Online
from ujax.sklearn.classifiers import Classifier


@dataclass(eq=False, repr=False)
class _Experts(Online):
    n_experts: int = 4
    _: KW_ONLY
    hidden: int | tuple[int, ...] = ()
    objective: str = "competitive"
    weight_decay: float = 0.0
    batch_size: int = 128
    n_init: int = 3

    _rule: ClassVar[Any] = experts
    _renamed: ClassVar = {"n_experts": "k", "n_init": "restarts"}

    def gating(self, X: Any) -> np.ndarray:
        """Each expert's share of each row."""
        return self._read(experts.gating, self._rows(X))

    def _options(self, *names: str) -> dict[str, Any]:
        for name in self._renamed:
            validation.size(name, getattr(self, name))
        return super()._options(*names) | {"y": None}

    def _begin(self, data: Batch) -> Any:
        return self._resume(self._init(data), data)

    def _resume(self, state: Any, data: Batch) -> Any:
        return self._online(experts.update, self._steadied(state), data, self.batch_size)


class ExpertsClassifier(_Experts, Classifier):
    """`ujax.experts` for classes: linear experts by default, under a gate that picks one."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each of ``classes_``."""
        return self._probabilities(self._rows(X))

    def _options(self, *names: str) -> dict[str, Any]:
        return super()._options(*names) | {"classes": len(self.classes_)}


class ExpertsRegressor(RegressorMixin, _Experts):
    """`ujax.experts` for one or several targets: by default a piecewise linear function."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Learn to give ``y`` from ``X``, afresh."""
        return super().fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's expected target."""
        return self._read(experts.predict, self._rows(X)) + self.target_shift_

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have a target."""
        predicted, y = self.predict(X), self._floats(y)
        check_consistent_length(predicted, y, sample_weight)
        known = targets.is_known(y)
        weight = None if sample_weight is None else np.asarray(sample_weight)[known]
        return r2_score(y[known], predicted[known], sample_weight=weight)

    def _floats(self, y: Any) -> np.ndarray:
        """The targets, with NaN where they are masked or missing."""
        options = {"dtype": (np.float64, np.float32), "ensure_all_finite": "allow-nan"}
        return check_array(cells.numbers("y", y), ensure_2d=False, input_name="y", **options)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Any, rows: int, weight: np.ndarray | None, first: bool) -> np.ndarray:
        y = self._floats(y)
        if first and np.isnan(y).all():
            raise ValueError("Input y contains NaN in every row. Give some rows a target.")
        check_lengths(rows, y, None)
        columns = y.reshape(len(y), -1)
        if first:
            self.target_shift_ = shifts.choose(columns, weight).reshape(y.shape[1:])
        elif y.shape[1:] != self.target_shift_.shape:
            raise ValueError(f"y has shape {y.shape}. Pass the same columns as the first time.")
        return shifts.subtract(y, self.target_shift_)
