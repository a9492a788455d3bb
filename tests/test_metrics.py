import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score

from ujax import metrics


def test_silhouette_equals_scikit_learns(rng):
    labels = np.append(rng.choice(["a", "b", "c"], 2000), "alone")
    x = rng.normal(size=(2001, 3)) + 2.0 * (labels == "a")[:, None]
    assert metrics.silhouette(x + 100, labels) == pytest.approx(
        silhouette_score(x, labels), abs=1e-5
    )
    assert metrics.silhouette(x[:9], np.zeros(9)) == 0


def test_centroid_index_counts_missed_clusters():
    true = [[0], [10], [20]]
    assert metrics.centroid_index([[21], [1], [9]], true) == 0
    assert metrics.centroid_index([[-1], [1], [14]], true) == 1


def test_adjusted_rand_index_equals_scikit_learns(rng):
    first = rng.integers(4, size=300)
    for second in (first * 2, np.where(rng.random(300) < 0.5, first, 9), np.arange(300)):
        expected = adjusted_rand_score(first, second)
        assert metrics.adjusted_rand_index(first, second) == pytest.approx(expected)
