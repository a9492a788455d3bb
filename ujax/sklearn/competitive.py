"""Estimators that learn prototypes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from ujax.competitive import lvq, som, vq, wta
from ujax.core import cells, validation
from ujax.core.batch import Batch
from ujax.numerics import sequential
from ujax.sklearn.base import Iterative, Online, with_hyper
from ujax.sklearn.classifiers import Classifier
from ujax.sklearn.prototypes import Clusterer, Prototypes


@dataclass(eq=False, repr=False)
class CompetitiveLearning(Clusterer, Online):
    """`ujax.wta`: the nearest prototype moves toward each row. ``init`` is its ``start``."""

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    leak: Any = 0.0
    conscience: Any = 0.0
    reserve: int = 0
    vigilance: float | None = None
    batch_size: int = 32

    _rule: ClassVar[Any] = wta
    _renamed: ClassVar = {"n_clusters": "k", "init": "start"}

    def _fit(self, data: Batch) -> tuple[Any, Any]:
        start = self._start(self.init, data, self._count("n_clusters", data))
        return wta.fit(self._key(), data, **self._options() | {"start": start})

    def _resume(self, state: Any, data: Batch) -> Any:
        return self._online(wta.update, self._steadied(state), data, self.batch_size)


@dataclass(eq=False, repr=False)
class SelfOrganizingMap(Prototypes):
    """`ujax.som`: the batch map, or the online rule if there is a ``learning_rate``.

    Unit i lies at ``divmod(i, columns)`` on the grid. A row of nothing but NaN has the label -1.
    """

    grid: int | tuple[int, ...] = (10, 10)
    _: KW_ONLY
    lattice: str = "rectangular"
    periodic: bool = False
    neighborhood: str = "gaussian"
    sigma: Any = None
    learning_rate: Any = None
    epochs: int | None = None
    init: Any = "pca"

    _rule: ClassVar[Any] = som
    _takes_missing = True
    _renamed: ClassVar = {"init": "start"}

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Learn from ``X``, and give each row's unit."""
        return self.fit(X, y, sample_weight).labels_

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean distance from a row to its unit."""
        x = self._rows(X)
        return -float(som.quantization_error(self.state_, x))

    def topographic_error(self, X: Any) -> float:
        """The share of rows whose best two units do not touch."""
        x = self._rows(X)
        return float(som.topographic_error(self.state_, x))

    def _fit(self, data: Batch) -> tuple[Any, Any]:
        start = self._start(self.init, data, int(np.prod(self.grid)))
        return som.fit(self._key(), data, **self._options() | {"start": start})

    def _resume(self, state: Any, data: Batch) -> Any:
        if state.hyper.learning_rate is None:
            state = with_hyper(state, memory=1)
            return self._pass(som.update, state, data, unit=self._first_weight)
        return self._pass(som.update_by_row, state, data, sequential.BLOCK, self._mean_weight)

    def _describe(self, data: Batch) -> None:
        self.labels_ = self._read(som.predict, data.x)


@dataclass(eq=False, repr=False)
class VectorQuantizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Iterative):
    """`ujax.vq`: each of ``subspaces`` runs of columns becomes the index of one of its codes."""

    n_codes: int = 8
    _: KW_ONLY
    subspaces: int = 1

    _rule: ClassVar[Any] = vq
    _renamed: ClassVar = {"n_codes": "k"}

    @property
    def codebook_(self) -> np.ndarray:
        return self._numpy(self.state_.prototypes) + self.shift_

    @property
    def _n_features_out(self) -> int:
        return self.state_.subspaces

    def transform(self, X: Any) -> np.ndarray:
        """Each row's code in each subspace, in the smallest unsigned integer type."""
        return self._read(vq.compress, self._rows(X))

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that these codes stand for."""
        check_is_fitted(self)
        return self._read(vq.decompress, check_array(X)) + self.shift_

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean squared error of a row."""
        return -float(self._read(vq.distortion, self._rows(X)).mean(dtype=float))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _fit(self, data: Batch) -> tuple[Any, Any]:
        self._count("n_codes", data)
        if validation.size("subspaces", self.subspaces) > (columns := data.x.shape[1]):
            raise ValueError(f"subspaces is {self.subspaces}, but n_features={columns}. Lower it.")
        return super()._fit(data)

    def _resume(self, state: Any, data: Batch) -> Any:
        books = state.codebooks
        hyper = books.hyper.replace(memory=cells.placed(np.ones_like(books.hyper.memory)))
        state = state.replace(codebooks=books.replace(hyper=hyper))
        return self._pass(vq.update, state, data, unit=self._first_weight)


@dataclass(eq=False, repr=False)
class LVQ(Classifier):
    """`ujax.lvq`: a row gets the label of the nearest of ``per_class`` prototypes a class."""

    per_class: int = 4
    _: KW_ONLY
    variant: str = "glvq"
    window: float = 0.3
    epsilon: float = 0.1
    steepness: Any = 10.0

    _rule: ClassVar[Any] = lvq

    @property
    def prototypes_(self) -> np.ndarray:
        return self._numpy(self.state_.prototypes) + self.shift_

    @property
    def prototype_labels_(self) -> np.ndarray:
        return self.classes_[np.asarray(self.state_.labels)]

    def _begin(self, data: Batch) -> Any:
        count = len(self.classes_)
        blank = np.zeros((count * validation.size("per_class", self.per_class), data.x.shape[1]))
        state = self._init(data, start=blank, classes=count)
        none = {name: getattr(state, name)[:0] for name in ("prototypes", "labels", "credit")}
        return self._resume(state.replace(**none), data)

    def _resume(self, state: Any, data: Batch) -> Any:
        """A class gets its prototypes from the first batch that holds it."""
        y = data.y if data.weight is None else np.where(data.weight > 0, data.y, -1)
        for new in np.setdiff1d(y[y >= 0], state.labels):
            rows = np.flatnonzero(y == new)
            rows = rows[np.linspace(0, len(rows) - 1, self.per_class, dtype=int)]
            added = {"prototypes": data.x[rows], "labels": y[rows], "credit": np.zeros(len(rows))}
            for name, values in added.items():
                old = np.asarray(getattr(state, name))
                state = state.replace(**{name: np.concatenate([old, values.astype(old.dtype)])})
        return self._online(lvq.update_by_row, self._steadied(state), data, sequential.BLOCK)
