"""A pytest plugin that runs scikit-learn's own tests on our `KMeans` and `GaussianMixture`.

Each test that may fail is listed with its cause. docs/sklearn.md tells users of the real ones.
"""

import inspect
import re

import pytest
from sklearn import cluster, mixture

from ujax.sklearn import GaussianMixture, KMeans

EXPECTED_FAILURES = {
    "It needs a private name.": """
        gaussian_mixture_aic_bic gaussian_mixture_all_init_does_not_estimate_gaussian_parameters
        gaussian_mixture_n_parameters gaussian_mixture_precisions_init
        kmeans_blas_limited_in_openmp_loop kmeans_tol_scaled_by_mean_feature_variance
        kmeans_init_auto_with_initial_centroids n_init_auto sample_weight_init sample_weight_zero
    """,
    "It needs the wording of a message or a log.": """
        check_means check_precisions check_weights gaussian_mixture_fit_convergence_warning
        kmeans_verbose mixture_n_components_greater_than_n_samples_error sample wrong_params
    """,
    "Sums are float32.": "kmeans_init_fitted_centers monotonic_likelihood weighted_vs_repeated",
    "Relocation leaves Lloyd's steps nothing to gain.": "score_max_iter",
    "The same clusters are numbered otherwise.": "kmeans_empty_cluster_relocated",
    "`algorithm` changes nothing.": "warning_elkan_1_cluster",
    "The default start is nearer the end than k-means is.": "gaussian_mixture_precisions_init_diag",
    "A collapsed component is no error.": "regularisation",
}

cluster.KMeans, mixture.GaussianMixture = KMeans, GaussianMixture


def pytest_collection_modifyitems(items):
    items[:] = filter(_uses_ours, items)
    for item in items:
        for reason, names in EXPECTED_FAILURES.items():
            if item.originalname.removeprefix("test_") in names.split():
                item.add_marker(pytest.mark.xfail(reason=reason))


def _uses_ours(item):
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    classes = [each if isinstance(each, type) else type(each) for each in given]
    estimators = [each for each in classes if hasattr(each, "fit")]
    if estimators:
        return any(each in (KMeans, GaussianMixture) for each in estimators)
    return re.search(r"\b(KMeans|GaussianMixture)\(", inspect.getsource(item.function))
