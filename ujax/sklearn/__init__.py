"""scikit-learn estimators over the rules. Each keeps its rule's state as ``state_``."""

import importlib
from typing import TYPE_CHECKING, Any

from ujax.core.extras import needs

with needs("sklearn"):
    import sklearn as _sklearn  # noqa: F401

if TYPE_CHECKING:
    from ujax.sklearn.anomaly import AnomalyDetector as AnomalyDetector
    from ujax.sklearn.competitive import LVQ as LVQ
    from ujax.sklearn.competitive import CompetitiveLearning as CompetitiveLearning
    from ujax.sklearn.competitive import SelfOrganizingMap as SelfOrganizingMap
    from ujax.sklearn.competitive import VectorQuantizer as VectorQuantizer
    from ujax.sklearn.experts import ExpertsClassifier as ExpertsClassifier
    from ujax.sklearn.experts import ExpertsRegressor as ExpertsRegressor
    from ujax.sklearn.generative import VAE as VAE
    from ujax.sklearn.generative import M1M2Classifier as M1M2Classifier
    from ujax.sklearn.generative import M2Classifier as M2Classifier
    from ujax.sklearn.hebbian import Oja as Oja
    from ujax.sklearn.hebbian import Sanger as Sanger
    from ujax.sklearn.kmeans import KMeans as KMeans
    from ujax.sklearn.mixture import GaussianMixture as GaussianMixture

# Each loads on first use, so that k-means need not wait for Flax or NumPyro.
_MODULES = {
    "AnomalyDetector": "anomaly",
    "CompetitiveLearning": "competitive",
    "ExpertsClassifier": "experts",
    "ExpertsRegressor": "experts",
    "GaussianMixture": "mixture",
    "KMeans": "kmeans",
    "LVQ": "competitive",
    "M1M2Classifier": "generative",
    "M2Classifier": "generative",
    "Oja": "hebbian",
    "Sanger": "hebbian",
    "SelfOrganizingMap": "competitive",
    "VAE": "generative",
    "VectorQuantizer": "competitive",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ujax.sklearn' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ujax.sklearn.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
