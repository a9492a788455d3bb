"""Estimators that learn prototypes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.metrics.pairwise import euclidean_distances, nan_euclidean_distances
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from ujax.competitive import kmeans, lvq, som, vq, wta
from ujax.core import limits, validation
from ujax.core.batch import Batch
from ujax.core.readouts import rowwise
from ujax.numerics.nearest import nearest
from ujax.sklearn import padding
from ujax.sklearn.base import Iterative, Online
from ujax.sklearn.classifiers import Classifier

_ROWS_A_CALL = 256  # Of the rules that learn a row at a time.


@rowwise()
def _match(state: Any, x: Any) -> Any:
    """Each row's winner and squared distance, in one pass."""
    return nearest(x, state.prototypes)[:2]


class _Prototypes(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Iterative):
    @property
    def cluster_centers_(self) -> np.ndarray:
        return self._numpy(self.state_.prototypes) + self.shift_

    @property
    def _n_features_out(self) -> int:
        return len(self.state_.prototypes)

    def predict(self, X: Any) -> np.ndarray:
        """The index of each row's nearest prototype."""
        return self._read(self._rule.predict, self._rows(X))

    def transform(self, X: Any) -> np.ndarray:
        """Each row's distance to each prototype."""
        x, prototypes = self._rows(X), np.asarray(self.state_.prototypes)
        limits.check(f"The distances of {len(x):,} rows", len(x) * len(prototypes), np.float64)
        if self._takes_missing:  # Unlike the other, this one does not widen float32 by itself.
            distances = nan_euclidean_distances(x, prototypes.astype(float))
        else:
            distances = euclidean_distances(x, prototypes)
        return distances.astype(self.shift_.dtype, copy=False)

    def _start(self, init: Any, data: Batch, k: int) -> Any:
        """A rule's ``start``, from a name or from an array in the caller's units."""
        if isinstance(init, str):
            return init
        return self._given("init", init, (k, data.x.shape[1])) - self.shift_


class _Clusterer(ClusterMixin, _Prototypes):
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia: the weighted sum of squared distances to the nearest centres."""
        return -self._assign(self._rows(X), sample_weight)[1]

    def _describe(self, data: Batch) -> None:
        self.labels_, self.inertia_ = self._assign(data.x, data.weight)

    def _assign(self, x: np.ndarray, weight: Any) -> tuple[np.ndarray, float]:
        labels, errors = self._read(_match, x)
        weight = 1 if weight is None else validation.weights(weight, len(x))
        return labels, float(np.sum(weight * errors, dtype=float))


@dataclass(eq=False, repr=False)
class KMeans(_Clusterer):
    """`ujax.kmeans`, with the arguments and attributes of `sklearn.cluster.KMeans`.

    Unless ``init`` gives the centres, they are also relocated out of local minima; ``relocate``
    overrides that. ``algorithm`` and ``copy_x`` change nothing, and ``X`` is never written to.
    """

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    relocate: bool | None = None
    copy_x: bool = True
    algorithm: str = "lloyd"

    _rule: ClassVar[Any] = kmeans
    _renamed: ClassVar = {"max_iter": "max_steps"}

    @property
    def n_iter_(self) -> int:
        return int(self.history_.steps)

    def _fit(self, data: Batch) -> tuple[Any, Any]:
        k, init = self._count("n_clusters", data), self.init
        validation.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        validation.size("max_iter", self.max_iter)
        restarts = 1 if self.n_init == "auto" else validation.size("n_init", self.n_init)
        if isinstance(init, str):
            validation.choice("init", init, ("k-means++", "random"))
        elif callable(init):
            x = data.x + self.shift_ if self.shift_.any() else data.x
            init = init(x, k, random_state=check_random_state(self.random_state))
        start = self._start(init, data, k)

        data, units = padding.for_full_batches(data, k)
        if not isinstance(start, str):
            start, restarts = np.resize(start, (units, start.shape[1])), 1
        options = self._options("max_iter", "tol", "relocate")
        options |= {"active": k, "start": start, "restarts": restarts, "stop": "centres"}
        state, history = kmeans.fit(self._key(), data, units, **options)
        kept = jax.tree.map(lambda leaf: np.asarray(leaf)[:k] if leaf.ndim else leaf, state)
        return jax.device_put(kept), history


@dataclass(eq=False, repr=False)
class CompetitiveLearning(_Clusterer, Online):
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
        return self._pass(wta.update, self._steadied(state), data, self.batch_size)


@dataclass(eq=False, repr=False)
class SelfOrganizingMap(_Prototypes):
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
            return super()._resume(state, data)
        return self._pass(som.update_by_row, state, data, _ROWS_A_CALL)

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
        hyper = books.hyper.replace(memory=jnp.ones_like(books.hyper.memory))
        return self._pass(vq.update, state.replace(codebooks=books.replace(hyper=hyper)), data)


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
        return self._pass(lvq.update_by_row, self._steadied(state), data, _ROWS_A_CALL)
