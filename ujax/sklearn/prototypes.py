"""What the estimators that match a row to its nearest prototype share."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from ujax.core import cells, limits, validation
from ujax.core.batch import Batch
from ujax.core.readouts import rowwise
from ujax.numerics.nearest import nearest
from ujax.sklearn.base import Iterative


@rowwise()
def _match(state: Any, x: Any) -> Any:
    """Each row's winner and squared distance, in one pass."""
    return nearest(x, state.prototypes)[:2]


class Prototypes(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Iterative):
    @property
    def cluster_centers_(self) -> np.ndarray:
        return self._numpy(self.state_.prototypes) + self.shift_

    @cluster_centers_.setter
    def cluster_centers_(self, centres: Any) -> None:
        centres = self._given("cluster_centers_", centres, self.state_.prototypes.shape)
        prototypes = cells.to_device(centres - self.shift_, self.state_.dtype)
        self.state_: Any = self.state_.replace(prototypes=prototypes)

    @property
    def _n_features_out(self) -> int:
        return len(self.state_.prototypes)

    def predict(self, X: Any) -> np.ndarray:
        """The index of each row's nearest prototype."""
        return self._read(self._rule.predict, self._rows(X))

    def transform(self, X: Any) -> np.ndarray:
        """Each row's distance to each prototype."""
        # These take as long to import as a small fit takes.
        from sklearn.metrics.pairwise import euclidean_distances, nan_euclidean_distances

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


class Clusterer(ClusterMixin, Prototypes):
    def predict(self, X: Any) -> np.ndarray:
        """The index of each row's nearest centre."""
        return self._read(_match, self._rows(X))[0]  # `fit` has compiled this already.

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia: the weighted sum of squared distances to the nearest centres."""
        return -self._assign(self._rows(X), sample_weight)[1]

    def _describe(self, data: Batch) -> None:
        self.labels_, self.inertia_ = self._assign(data.x, data.weight)

    def _assign(self, x: np.ndarray, weight: Any) -> tuple[np.ndarray, float]:
        labels, errors = self._read(_match, x)
        weight = 1 if weight is None else validation.weights(weight, len(x))
        return labels, float(np.sum(weight * errors, dtype=float))
