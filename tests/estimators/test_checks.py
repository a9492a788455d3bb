"""scikit-learn's own checks."""

import jax
import pytest
from sklearn.utils.estimator_checks import check_estimator

import ujax.sklearn as estimators

SMALL = {"hidden": 16, "epochs": 60, "learning_rate": 0.03}
ESTIMATORS = [
    estimators.KMeans(),
    estimators.CompetitiveLearning(),
    estimators.SelfOrganizingMap(grid=(3, 3)),
    estimators.VectorQuantizer(),
    estimators.LVQ(),
    estimators.Oja(),
    estimators.Sanger(),
    estimators.GaussianMixture(),
    estimators.AnomalyDetector(),
    estimators.ExpertsClassifier(epochs=60, n_init=1),
    estimators.ExpertsRegressor(epochs=60, n_init=1),
    estimators.VAE(**SMALL),
    estimators.M2Classifier(**SMALL),
    estimators.M1M2Classifier(**SMALL),
]


def expected_failures(estimator):
    if isinstance(estimator, estimators.AnomalyDetector):
        reason = "The threshold keeps the rate on fresh rows, and so may flag one row fewer."
        return {"check_outliers_train": reason, "check_outliers_fit_predict": reason}
    if isinstance(estimator, estimators.GaussianMixture):
        return {}
    reason = "Starts and mini-batches are random draws, which differ when rows are repeated."
    if isinstance(estimator, estimators.Oja | estimators.Sanger):
        reason = "The check has fewer rows than columns, so the last components are arbitrary."
    failures = {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }
    if isinstance(estimator, estimators.M2Classifier):
        failures["check_classifiers_classes"] = "-1 marks an unlabelled row, so it is no class."
    return failures


def test_every_estimator_is_checked():
    assert sorted(type(one).__name__ for one in ESTIMATORS) == sorted(estimators.__all__)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda one: type(one).__name__)
def test_check_estimator(estimator):
    expected = expected_failures(estimator)
    results = check_estimator(estimator, expected_failed_checks=expected, on_fail=None)
    jax.clear_caches()  # A process has only so many memory maps for compiled code.
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert failed == {}
