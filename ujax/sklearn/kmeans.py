"""The estimator that stands in for scikit-learn's k-means."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ujax.competitive import kmeans
from ujax.core import fitting, validation
from ujax.core.batch import Batch
from ujax.sklearn.prototypes import Clusterer

_RANDOM_STARTS = 10  # scikit-learn's n_init="auto", for starts that may well be poor.


@dataclass(eq=False, repr=False)
class KMeans(Clusterer):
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
    _takes_sparse = True
    _renamed: ClassVar = {"max_iter": "max_steps"}

    @property
    def n_iter_(self) -> int:
        return int(self.history_.steps)

    def _fit(self, data: Batch) -> tuple[Any, Any]:
        k, init = self._count("n_clusters", data), self.init
        validation.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        validation.size("max_iter", self.max_iter)
        if isinstance(init, str):
            validation.choice("init", init, ("k-means++", "random"))
        key, restarts, rows = self._key(), self._restarts(), validation.dataset(data)
        options = self._options("max_iter", "tol", "relocate")

        def fit(key: Any, start: Any, restarts: int = 1) -> tuple[Any, Any]:
            start = self._start(start, data, k)
            return kmeans.fit(
                key, rows, k, start=start, restarts=restarts, stop="centres", **options
            )

        with warnings.catch_warnings():  # `_learn` gives this in scikit-learn's category.
            warnings.filterwarnings("ignore", "x has fewer distinct rows")
            if not callable(init):
                return fit(key, init, restarts)
            x = data.x + self.shift_ if self.shift_.any() else data.x
            rng = check_random_state(self.random_state)
            fits = (fit(key, init(x, k, random_state=rng)) for key in fitting.keys(key, restarts))
            return fitting.best(fits, lambda fit: float(kmeans.inertia(fit[0], rows)))

    def _restarts(self) -> int:
        is_named = isinstance(self.init, str)
        if self.n_init == "auto":
            relocates = is_named if self.relocate is None else self.relocate
            is_random = callable(self.init) or (is_named and self.init == "random")
            return _RANDOM_STARTS if is_random and not relocates else 1
        if validation.size("n_init", self.n_init) > 1 and not (is_named or callable(self.init)):
            message = "Explicit initial center position passed: performing only one init."
            warnings.warn(message, RuntimeWarning, stacklevel=5)
            return 1
        return int(self.n_init)

    def _learn(self, X: Any, y: Any, sample_weight: Any) -> Self:
        super()._learn(X, y, sample_weight)
        if (found := np.count_nonzero(np.bincount(self.labels_))) < self.n_clusters:
            message = (
                f"Number of distinct clusters ({found}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self
