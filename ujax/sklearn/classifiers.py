"""Between the caller's labels and the rules' classes, which count from 0 with -1 for none."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import check_consistent_length
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import assert_all_finite, column_or_1d

from ujax.core import frames, targets
from ujax.core.batch import check_lengths
from ujax.sklearn.base import Online


@dataclass(eq=False, repr=False)
class Classifier(ClassifierMixin, Online):
    _takes_unlabelled: ClassVar[bool] = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Learn to give ``y`` from ``X``, afresh."""
        with self._undone_on_error():
            labels, known = self._labels(y)
            if len(known) and not known.any():
                raise ValueError("Input y contains NaN, or no label, in every row. Label some.")
            self._set_classes(labels)
            return super().fit(X, y, sample_weight)

    def partial_fit(  # type: ignore[override]
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Take one pass over ``X``. The first call needs ``classes``, all that the stream holds."""
        with self._undone_on_error():
            given = None if classes is None else self._labels(classes)[0]
            if not self.__sklearn_is_fitted__():
                if given is None:
                    raise ValueError("classes must be passed on the first call to partial_fit.")
                self._set_classes(given)
            elif given is not None and not np.array_equal(unique_labels(given), self.classes_):
                raise ValueError(f"classes must stay {self.classes_}. To change them, call fit.")
            return super().partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's label."""
        classes = self._read(self._rule.predict, self._rows(X))
        return self.classes_[classes]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the labelled rows."""
        predicted, (labels, known) = self.predict(X), self._labels(y)
        check_consistent_length(predicted, known, sample_weight)
        if not known.any():
            raise ValueError("y has no labelled rows to score. Stratify the folds by y.")
        weight = None if sample_weight is None else np.asarray(sample_weight)[known]
        return accuracy_score(labels, predicted[known], sample_weight=weight)

    def _options(self, *names: str) -> dict[str, Any]:
        return super()._options(*names) | {"y": None}  # It comes in the batch.

    def _set_classes(self, labels: np.ndarray) -> None:
        self.classes_ = np.unique(labels)
        if (count := len(self.classes_)) < 2:
            raise ValueError(f"y has {count} class, but needs two or more. Label a row of each.")

    def _labels(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """The labels that ``y`` holds, and the mask of the rows that have one."""
        is_whole = frames.holds_integers(y)
        is_masked = np.ma.getmaskarray(y).ravel() if np.ma.isMaskedArray(y) else False
        if isinstance(y, list) and any(isinstance(label, str) for label in y):
            y = np.array(y, object)  # Or NumPy would turn a NaN among them into text.
        y = column_or_1d(np.asarray(y), warn=True)
        known = ~(_missing(y) | is_masked)
        if self._takes_unlabelled:
            if y.dtype.kind == "u":
                targets.read(y[known])  # Refuses a -1 that has wrapped round.
            known &= ~(
                np.isin(y.astype(str), ["-1", "-1.0", ""]) if y.dtype.kind in "OU" else y == -1
            )
        labels = y[known]
        if y.dtype == object and not any(isinstance(label, str) for label in labels):
            labels = np.array(labels.tolist())
        if is_whole and labels.dtype.kind == "f":  # NumPy sees integers with gaps as floats.
            labels = labels.astype(int)
        if len(labels):
            assert_all_finite(labels, input_name="y")
            check_classification_targets(labels)
        return labels, known

    def _targets(self, y: Any, rows: int, weight: np.ndarray | None, first: bool) -> np.ndarray:
        labels, known = self._labels(y)
        check_lengths(rows, known, None)
        for label in labels[~np.isin(labels, self.classes_)][:1]:
            raise ValueError(f"y holds {label}, which is not among the classes {self.classes_}.")
        classes = np.full(len(known), -1, np.int32)
        classes[known] = np.searchsorted(self.classes_, labels)
        return classes


def _missing(y: np.ndarray) -> np.ndarray:
    """Where ``y`` is NaN, None or NA. The word "None" is a label like any other."""
    if y.dtype != object:
        return y != y
    is_word = np.array([isinstance(label, str) for label in y], bool)
    return ~is_word & np.isin(y.astype(str), ["nan", "None", "<NA>"])
