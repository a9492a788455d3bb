"""scikit-learn estimators over the rules. Each keeps its rule's state as ``state_``."""

from ujax.core.extras import needs

with needs("sklearn"):
    from ujax.sklearn.competitive import (
        LVQ,
        CompetitiveLearning,
        KMeans,
        SelfOrganizingMap,
        VectorQuantizer,
    )
    from ujax.sklearn.experts import ExpertsClassifier, ExpertsRegressor
    from ujax.sklearn.generative import VAE, M1M2Classifier, M2Classifier
    from ujax.sklearn.hebbian import Oja, Sanger
    from ujax.sklearn.mixture import AnomalyDetector, GaussianMixture

__all__ = [
    "LVQ",
    "VAE",
    "AnomalyDetector",
    "CompetitiveLearning",
    "ExpertsClassifier",
    "ExpertsRegressor",
    "GaussianMixture",
    "KMeans",
    "M1M2Classifier",
    "M2Classifier",
    "Oja",
    "Sanger",
    "SelfOrganizingMap",
    "VectorQuantizer",
]
